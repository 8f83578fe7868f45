"""`scipy.sparse.csgraph`: SciPy's own functions, which take our matrices as recorded fallbacks."""

import typing as _typing

import scipy.sparse.csgraph as _scipy

from gputensor.scipy.sparse._bridge import mirror_with_matrices as _mirror

if _typing.TYPE_CHECKING:
    from scipy.sparse.csgraph import *  # noqa: F403

_mirror(__name__, _scipy)
