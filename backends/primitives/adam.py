"""One step of Adam, for many parameters at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gputensor.backends.base import Backend, Primitive
from gputensor.engine.storage import View

#: A parameter, its mean and mean square, which begin their storages, and its gradient: views of one dtype
#: and one gapless, forward layout, which is not empty. Last, its place in the tables of sizes and scales.
Update = tuple[View, View, View, View, int]


class Settings(NamedTuple):
    first_beta: float
    second_beta: float
    eps: float
    decay: float
    #: Whether the decay is taken from the parameter, and not added to the gradient.
    is_decoupled: bool

    def constants(self, dtype: np.dtype) -> list[np.generic]:
        """The weights of the old and the new in each moment, then `eps` and the decay."""
        first, second = self.first_beta, self.second_beta
        return [*map(dtype.type, (first, 1 - first, second, 1 - second, self.eps, self.decay))]


@Primitive
def adam(backend: Backend, updates: Sequence[Update], tables: Sequence[View], settings: Settings) -> None:
    """Update parameters of one dtype, and their moments.

    `tables` are whole storages: each parameter's size of step and scale of root mean square, and the rate.
    """
    dtype = updates[0][0].dtype
    keep_mean, take_mean, keep_square, take_square, eps, decay = np.array(settings.constants(dtype))
    sizes, scales, rate = (table.array().astype(dtype) for table in tables)
    for *views, number in updates:
        p, mean, square, g = map(View.array, views)  # type: ignore[arg-type]
        if decay and not settings.is_decoupled:
            g = g + decay * p
        mean[...] = keep_mean * mean + take_mean * g
        square[...] = keep_square * square + take_square * g * g
        if decay and settings.is_decoupled:
            p *= 1 - rate[0] * decay
        p -= sizes[number] * mean / (np.sqrt(square) * scales[number] + eps)
