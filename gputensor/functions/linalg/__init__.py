"""Products of arrays, and `np.linalg`."""
