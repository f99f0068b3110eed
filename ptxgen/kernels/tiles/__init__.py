"""Tiles in shared memory and in registers, and the copies between them and global memory."""
