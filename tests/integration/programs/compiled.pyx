"""A library in Cython, for test_boundary.py."""

from numpy import ndarray


def double(double[:] values):
    for place in range(len(values)):
        values[place] *= 2


def first_of(make):
    """It calls the user's function with no frame of a library in between."""
    values = make()
    return type(values) is ndarray, values[0]
