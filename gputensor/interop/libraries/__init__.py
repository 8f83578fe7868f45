"""Introducing TensorBuffer to the libraries that have to be told of it. None of them is imported for this.

Each `for_*` module imports its library and registers with it. It is loaded as soon as both that library
and gputensor have been imported, in either order.
"""
