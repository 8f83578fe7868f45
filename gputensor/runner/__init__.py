"""Giving our namespace to code that imports NumPy: `python -m gputensor` and `%load_ext gputensor`."""
