"""`scipy.signal`. What the modules of this package implement is ours, and the rest is SciPy's own."""

import typing as _typing

import scipy.signal as _scipy

from gputensor.scipy._mirroring import mirror as _mirror
from gputensor.scipy.signal import (  # noqa: F401
    _convolution,
    _neighbourhoods,
    _recursive,
    _resampling,
    _short_time,
    _smoothing,
    _spectra,
)

if _typing.TYPE_CHECKING:
    from scipy.signal import *  # noqa: F403

_mirror(__name__, _scipy)
