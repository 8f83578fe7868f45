"""Benchmarks: `python -m benchmarks.kernels --help`, and likewise for the other modules here."""
