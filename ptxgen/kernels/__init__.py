"""Parts of kernels that belong to no one op: tiles, pipelines, epilogue steps, and what cost models share."""
