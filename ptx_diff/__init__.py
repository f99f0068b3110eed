"""Compares the PTX that two commits emit for a wide set of specs, which proves a refactoring harmless."""
