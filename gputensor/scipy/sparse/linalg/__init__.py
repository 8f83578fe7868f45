"""`scipy.sparse.linalg`. `LinearOperator`, `cg`, `bicgstab`, `gmres`, `lsqr` and `eigsh` are ours.

A solver keeps its vectors on the device. It reads back a few numbers in each iteration, with which the host
decides whether to stop, by SciPy's own rules.
"""

import typing as _typing

import scipy.sparse.linalg as _scipy

from gputensor.scipy.sparse._bridge import mirror_with_matrices as _mirror
from gputensor.scipy.sparse.linalg import _lanczos, _least_squares, _operators, _systems  # noqa: F401

if _typing.TYPE_CHECKING:
    from scipy.sparse.linalg import *  # noqa: F403

_mirror(__name__, _scipy)
aslinearoperator = _operators.aslinearoperator
