"""ptxgen turns a YAML kernel spec into PTX, verifies it and tunes it."""

__version__ = "0.1.0"
