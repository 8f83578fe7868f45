"""Mends the few functions of NumPy's own that reach neither protocol, and mistake any array but an ndarray.

This loads with our side of those protocols, and so before the first TensorBuffer is made.
"""

from numpy._core import records
from numpy.matrixlib import defmatrix

from gputensor.interop.importlib_bootstrap import follow
from gputensor.interop.libraries.converting import count_as_ndarrays

# `rec.array(x, copy=False)` would copy.
count_as_ndarrays(records)
# `bmat` would return None for an array, and take the arrays of a flat list for rows of blocks.
count_as_ndarrays(defmatrix)
follow(
    {
        "numpy.lib.recfunctions": f"{__name__}_recfunctions",
        "numpy.ma": f"{__name__}_ma",
        "numpy.polynomial": f"{__name__}_polynomial",
    }
)
