"""`unstructured_to_structured` returns a view where it can. As a fallback, it would view a download."""

from typing import Any

from numpy.lib import recfunctions

from gputensor.dispatch.registry import implements
from gputensor.interop.libraries.converting import lent


@implements(recfunctions.unstructured_to_structured, on_host=False)
def unstructured_to_structured(arr: Any, *args: Any, **kwargs: Any) -> Any:
    """The last axis as the fields of records, which are NumPy's own, over the array's memory."""
    return recfunctions.unstructured_to_structured(lent(arr), *args, **kwargs)
