"""`polyval` and its relatives evaluate each column of coefficients at every point only for an ndarray.

Given any other array, they would pair the columns with the points.
"""

from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial

from gputensor.interop.libraries.converting import count_as_ndarrays

for _module in (chebyshev, hermite, hermite_e, laguerre, legendre, polynomial):
    count_as_ndarrays(_module)
