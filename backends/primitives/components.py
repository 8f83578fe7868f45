"""The connected components of a mask."""

from typing import Any

from numpy.typing import NDArray

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View

#: The most elements that a mask may have, so that 32 bits can count them with room to spare.
MOST_ELEMENTS = (1 << 31) - (1 << 16)


@Primitive
def components(backend: Backend, mask: Formula, structure: NDArray[Any], labels: View, total: View) -> None:
    """Number the components of a bool formula from 1, in the C order of their first elements.

    The mask has axes, and is not empty. `structure` says which neighbours touch: it is bool and symmetric,
    and each of its axes has length 3. `labels` is new and int32, and gets 0 for the background. `total`, a
    new int32 with no axes, gets the number of components.
    """
    from scipy.ndimage import label

    total.array()[...] = label(evaluate(mask), structure, labels.array())
