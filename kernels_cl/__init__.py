"""OpenCL C: one algorithm a file, specialised by defines."""
