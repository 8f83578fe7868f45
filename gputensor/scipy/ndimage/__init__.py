"""`scipy.ndimage`. What the modules of this package implement is ours, and the rest is SciPy's own."""

import typing as _typing

import scipy.ndimage as _scipy

from gputensor.scipy._mirroring import mirror as _mirror
from gputensor.scipy.ndimage import (  # noqa: F401
    _binary,
    _derivatives,
    _distances,
    _grey,
    _interpolation,
    _labels,
    _linear,
    _measurements,
    _ranks,
)

if _typing.TYPE_CHECKING:
    from scipy.ndimage import *  # noqa: F403

_mirror(__name__, _scipy)
