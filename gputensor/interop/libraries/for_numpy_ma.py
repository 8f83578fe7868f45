"""`ma.filled` returns an ndarray as it is, but copies any other array. So do the functions that call it."""

import sys

from numpy.ma import filled

from gputensor.interop.libraries.converting import lending

_filled = lending(filled)
# `numpy.ma` is not yet an attribute of `numpy` while it is being imported.
for _name in ("numpy.ma", "numpy.ma.core", "numpy.ma.extras"):
    vars(sys.modules[_name])["filled"] = _filled
