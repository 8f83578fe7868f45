"""Working with others: DLPack, pyopencl, users' kernels, and libraries that must be told of our arrays."""
