"""TensorBuffer: a thin handle on a view, which passes NumPy's calls to the functions above it."""
