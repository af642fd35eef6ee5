"""The embedded engine: SQLite, a vector file, posting blocks in memory, and numba kernels."""
