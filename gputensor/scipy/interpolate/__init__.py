"""`scipy.interpolate`. SciPy builds the interpolators, and calling one on a large array runs on the device.

Each call is a search for intervals, and a formula of gathers.
"""

import typing as _typing

import scipy.interpolate as _scipy

from gputensor.scipy._mirroring import mirror as _mirror
from gputensor.scipy.interpolate import _curves, _grids, _splines  # noqa: F401

if _typing.TYPE_CHECKING:
    from scipy.interpolate import *  # noqa: F403

_mirror(__name__, _scipy)
