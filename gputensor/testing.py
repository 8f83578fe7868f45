"""`numpy.testing`, with assertions that see a TensorBuffer as the array that it stands for.

NumPy's own accept one, except for the two that are replaced here, which look for an ndarray.
"""

import numpy.testing
from numpy.testing import *  # noqa: F403

from gputensor.namespace.exports import complete
from gputensor.namespace.wrapping import lowering

assert_equal = lowering(numpy.testing.assert_equal, __name__)
assert_almost_equal = lowering(numpy.testing.assert_almost_equal, __name__)

complete(__name__, numpy.testing)
