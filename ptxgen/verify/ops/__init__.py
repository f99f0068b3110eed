"""The cases of each op, in a module named for it. `cases.py` says what a module provides."""
