"""NumPy's functions on TensorBuffers, a package for each chapter of its reference.

A module registers its functions as it is imported. `everything` imports them all.
"""
