"""`scipy.spatial.distance`. `cdist`, `pdist` and `squareform` are ours, and the rest are SciPy's."""

import typing as _typing

import scipy.spatial.distance as _scipy

from gputensor.scipy._mirroring import mirror as _mirror
from gputensor.scipy.spatial import _pairs  # noqa: F401

if _typing.TYPE_CHECKING:
    from scipy.spatial.distance import *  # noqa: F403

_mirror(__name__, _scipy)
