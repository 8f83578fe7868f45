"""A linear recurrence with constant coefficients along one axis: a recursive filter."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.core.dtypes import DType
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View

#: A kernel keeps the states of a cascade in registers, so one may have no more than this many.
MAX_STATES = 32


class Cascade(NamedTuple):
    """Sections of one order in transposed direct form II, each of which filters the output of the last."""

    #: The bytes of `coefficients`, so that a cascade can be a key.
    data: bytes
    dtype: DType
    sections: int
    order: int
    #: Sections of `sosfilt`, or else the one of `lfilter`. They add a state's terms in different orders.
    is_sos: bool

    @classmethod
    def of(cls, coefficients: NDArray[Any], is_sos: bool) -> "Cascade":
        sections, _, count = coefficients.shape
        return cls(coefficients.tobytes(), coefficients.dtype, sections, count - 1, is_sos)

    @property
    def coefficients(self) -> NDArray[Any]:
        """For each section, its numerator and then its denominator, which starts with 1."""
        return np.frombuffer(self.data, self.dtype).reshape(self.sections, 2, self.order + 1)

    @property
    def states(self) -> int:
        return self.sections * self.order


@Primitive
def recur(
    backend: Backend,
    source: Formula,
    cascade: Cascade,
    axis: int,
    backwards: bool,
    initial: View | None,
    target: View,
    final: View,
) -> None:
    """Filter each line of a source that is not empty, from its last element to its first if `backwards`.

    `initial` has each line's states before its first sample, or is None for zeros, and `final` gets those
    after its last. Their axes are the source's other ones, and then the states. They and the target are
    contiguous, and all have the cascade's dtype, which is real or complex, in single or double precision.
    """
    from scipy import signal  # only `gputensor.scipy` has recursive filters

    step = -1 if backwards else 1
    values, states = np.moveaxis(evaluate(source), axis, -1)[..., ::step], final.array()
    states[...] = 0 if initial is None else initial.array()
    if cascade.is_sos:
        pairs = np.moveaxis(states.reshape(*states.shape[:-1], -1, 2), -2, 0)
        values, pairs[...] = signal.sosfilt(cascade.coefficients.reshape(-1, 6).copy(), values, zi=pairs)
    else:
        values, states[...] = signal.lfilter(*cascade.coefficients[0], values, zi=states)
    np.moveaxis(target.array(), axis, -1)[..., ::step] = values
