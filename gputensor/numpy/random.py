"""`numpy.random`, with NumPy's exact numbers. Kernels make some large draws, and the host the rest."""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from gputensor.engine.marks import Marking, as_drop_in
from gputensor.functions.random import arrays
from gputensor.namespace.exports import complete
from gputensor.namespace.generators import drawing_tensors, legacy_functions, size_place
from gputensor.namespace.wrapping import DropInClass, lowered

if TYPE_CHECKING:
    from numpy.random import *  # noqa: F403
else:

    @drawing_tensors(as_drop_in, __name__)
    class Generator(np.random.Generator, metaclass=DropInClass):
        stands_for = (np.random.Generator,)

        # A pickle opens as NumPy's own generator, which cannot shuffle our rows. A copy need not be one.
        def __deepcopy__(self, memo: dict[int, Any]) -> Any:
            return Generator(copy.deepcopy(self.bit_generator, memo))

    @drawing_tensors(as_drop_in, __name__)
    class RandomState(np.random.RandomState, metaclass=DropInClass):
        stands_for = (np.random.RandomState,)

        def __deepcopy__(self, memo: dict[int, Any]) -> Any:
            made = RandomState(copy.deepcopy(self._bit_generator, memo))
            made.set_state(self.get_state(legacy=False))  # which has the normal number that was drawn ahead
            return made

    def _default_rng(seed: Any = None) -> Any:
        if isinstance(seed, np.random.Generator):
            return seed
        return Generator(np.random.default_rng(lowered(seed)).bit_generator)

    default_rng = Marking(_default_rng, "numpy.random:default_rng")
    seed = Marking(arrays.seed, "numpy.random:seed")
    for _name, _function in legacy_functions().items():
        globals()[_name] = Marking(_function, f"numpy.random:{_name}", True, size_place(_name))
    complete(__name__, np.random)
    __name__ = "numpy.random"  # see the package
