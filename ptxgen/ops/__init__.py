"""The built-in ops, a folder to each. Only the registry loads them, and it finds a new folder by itself."""
