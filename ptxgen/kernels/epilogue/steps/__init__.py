"""The steps of an epilogue. Each file here is found by itself, and defines one subclass of `Step`."""
