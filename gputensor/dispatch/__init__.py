"""From a call to its implementation: the registry, operands, and the one way to call NumPy."""
