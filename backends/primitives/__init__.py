"""One module an algorithm: its contract, as the NumPy implementation that the host runs."""
