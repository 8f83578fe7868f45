"""`scipy.linalg`. The functions in `_gradients.RULES` are ours, and the rest are SciPy's, as fallbacks.

1. `_kernels` takes the calls that kernels do well on any device, and `_blocked` those that they do on a GPU,
   if their values leave SciPy nothing to complain of. `_forms` then lays the results out as SciPy does.
2. Any other call runs SciPy's own function: over the arrays' own memory on a CPU, and as a fallback on a GPU.
   So the dtypes, errors and warnings are SciPy's, and single precision stays single.
3. If an operand is tracked, `_gradients` then gives the results their gradients.
"""

import typing as _typing

import scipy.linalg as _scipy

from gputensor.scipy._mirroring import mirror as _mirror
from gputensor.scipy.linalg import _calls  # noqa: F401

if _typing.TYPE_CHECKING:
    from scipy.linalg import *  # noqa: F403

_mirror(__name__, _scipy)
