"""Writing OpenCL C from a formula's structure."""
