"""The numba kernels of the embedded engine. They check no bounds: callers pass arrays that agree."""
