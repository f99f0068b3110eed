"""The Q4_K suite, and the floor that it is measured against."""
