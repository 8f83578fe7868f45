"""`numpy.lib.stride_tricks`. On a TensorBuffer `as_strided` gives a true view, and checks its bounds."""

from numpy.lib.stride_tricks import sliding_window_view

from gputensor.functions.manipulation.views import as_strided
from gputensor.namespace.pickle_names import publish

__all__ = ["as_strided", "sliding_window_view"]

publish(__name__, ["as_strided"])
