"""`scipy.sparse`. The CSR, CSC and COO classes are ours. Everything else is SciPy's, and takes our matrices.

`_matrix` and `_building` have the methods that the formats share, and `_compressed` and `_coordinates` the
rest. They are made of `_products`, `_entries` and `_indices`. Whatever those cannot do, or would do more
slowly, `_bridge` hands to SciPy.
"""

import typing as _typing

import scipy.sparse as _scipy

from gputensor.scipy.sparse import _classes, csgraph, linalg  # noqa: F401
from gputensor.scipy.sparse._bridge import mirror_with_matrices as _mirror

if _typing.TYPE_CHECKING:
    from scipy.sparse import *  # noqa: F403

_mirror(__name__, _scipy)
