"""One module for each family of kernels, with a list `ROWS`."""
