"""Plumbing that knows nothing of kernels: files, YAML documents, worker processes."""
