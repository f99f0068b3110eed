"""A rule to a file. The docstring of each is what `--explain` prints."""
