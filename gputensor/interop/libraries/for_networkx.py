"""`Graph(matrix)` takes an ndarray for an adjacency matrix, but any other array for a list of edges."""

from networkx import convert

from gputensor.interop.libraries.converting import count_as_ndarrays

count_as_ndarrays(convert)
