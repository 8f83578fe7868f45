"""Finding the rare calls whose answer in SciPy is an accident of its algorithm.

For example, the median of a window that has a NaN depends on the order in which SciPy compares the elements.
A kernel cannot copy that, but a program that was written for SciPy must still print the same. So for the
drop-in's arrays, `_mirroring.py` first asks the function's `quirks`, and leaves the call to SciPy if one says
yes. Most of them read the input and wait for the device, which is why other arrays are not checked.

Each takes the arguments that the call was given, by name, in the order of SciPy's signature.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputensor.autograd.algebra import untracked
from gputensor.dispatch.operands import as_tensor

Arguments = dict[str, Any]
Quirk = Callable[[Arguments], bool]


def is_finite(*arrays: Any) -> bool:
    """Whether these arrays have no NaN and no infinity. It waits for the device if they have floats."""
    return all(each.dtype.kind not in "fc" or np.isfinite(untracked(each)).all() for each in arrays)


def first_array(given: Arguments) -> Any:
    """The image or the signal, for a function that takes it first."""
    return as_tensor(next(iter(given.values())))


def has_nan(given: Arguments) -> bool:
    """Whether a filter that compares elements would meet a NaN."""
    image, cval = first_array(given), given.get("cval", 0)
    heights = given.get("structure")
    if heights is not None and not is_finite(as_tensor(heights)):  # an infinity may cancel another
        return bool(np.isnan(heights).any()) or is_not_finite(given)
    return bool(np.isnan(cval) or (image.dtype.kind == "f" and np.isnan(image).any()))


def is_not_finite(given: Arguments) -> bool:
    """Whether the first argument, or the constant beyond its ends, has a NaN or an infinity."""
    return not (np.isfinite(given.get("cval", 0)) and is_finite(first_array(given)))


def is_complex_and_not_finite(*names: str) -> Quirk:
    """SciPy makes real operands complex, so a NaN in one part spreads to the other. We filter each part."""

    def quirk(given: Arguments) -> bool:
        arrays = [as_tensor(given[name]) for name in names]
        return any(each.dtype.kind == "c" for each in arrays) and not is_finite(*arrays)

    return quirk
