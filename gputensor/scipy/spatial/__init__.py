"""`scipy.spatial`. `distance` is ours, and every other name is SciPy's own."""

import typing as _typing

import scipy.spatial as _scipy

from gputensor.scipy._mirroring import mirror as _mirror
from gputensor.scipy.spatial import distance  # noqa: F401

if _typing.TYPE_CHECKING:
    from scipy.spatial import *  # noqa: F403

_mirror(__name__, _scipy)
