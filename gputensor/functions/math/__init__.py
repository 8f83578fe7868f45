"""Elementwise functions that are not ufuncs, reductions, running sums and calculus."""
