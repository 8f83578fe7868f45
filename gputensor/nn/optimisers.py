"""Optimisers. Their state is on the device and changes in place, so a replayed step advances it."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gputensor.backends.primitives.adam import Settings, Update, adam
from gputensor.core.dtypes import FLOAT16, FLOAT32, INT64, DType, real_dtype
from gputensor.core.gradient_mode import no_grad
from gputensor.dispatch.operands import home_of, own
from gputensor.dispatch.results import check_writeable
from gputensor.engine import graph, recording
from gputensor.engine.aliases import Order
from gputensor.engine.overlap import overlaps
from gputensor.engine.placement import may_move_to
from gputensor.engine.recipes import repeatable
from gputensor.engine.route import route
from gputensor.engine.storage import HOST_DEVICE, View
from gputensor.engine.work import Work
from gputensor.engine.write import store, store_together
from gputensor.nn.arguments import compute_together, number, working, working_dtype
from gputensor.replay.capture import hold_on_host
from gputensor.tensor.buffer import TensorBuffer

Parameters = Iterable[TensorBuffer] | Mapping[Any, TensorBuffer]


def _listed(params: Parameters, kinds: str) -> list[TensorBuffer]:
    if isinstance(params, (TensorBuffer, np.ndarray)):
        raise TypeError("params must be a list or a dict of arrays; for a single array, pass [x]")
    found = list(params.values() if isinstance(params, Mapping) else params)
    if not found:
        raise ValueError("params is empty")
    for p in found:
        if not isinstance(p, TensorBuffer) or p.dtype.kind not in kinds:
            what = f"an array of {p.dtype}" if isinstance(p, TensorBuffer) else f"of type {type(p).__name__}"
            raise TypeError(f"a parameter is {what}; make one with gt.asarray(floats, requires_grad=True)")
        if p.creator is not None:
            raise ValueError(
                f"a parameter is the result of {p.creator.name}, not an input. Make it with "
                "gt.asarray(values, requires_grad=True), and change it only under gt.no_grad()."
            )
        check_writeable(p, "a parameter")
    pairs = itertools.combinations([p._view for p in found], 2)
    if len({p._view.storage for p in found}) < len(found) and any(itertools.starmap(overlaps, pairs)):
        raise ValueError("a parameter, or a part of one, appears twice in params")
    return found


def _update(rule: Callable[..., Sequence[Any]], arrays: Sequence[TensorBuffer], *others: Any) -> None:
    """Overwrite the arrays with `rule(*arrays, *others)`, in one launch."""
    store_together([each._view for each in arrays], [each._view for each in rule(*arrays, *others)])


class Optimiser(ABC):
    """What the optimisers share: the parameters, and a learning rate that lives beside them."""

    def __init__(self, params: Parameters, kinds: str, lr: Any, weight_decay: float) -> None:
        recording.refuse(
            "the making of an optimiser, since each run would reset it", "Make it before the block."
        )
        #: The arrays that it updates.
        self.params = _listed(params, kinds)
        self._decay = number("weight_decay", weight_decay)
        self._dtype = np.result_type(FLOAT32, *{real_dtype(p.dtype) for p in self.params})
        self._home = home_of(*self.params)
        self._rate = self._zeros((1,), self._dtype)
        self.lr = lr

    def _zeros(self, shape: tuple[int, ...], dtype: DType, order: Order = None) -> Any:
        zeros = own(graph.fill(dtype.type(0), shape, self._home, order))
        compute_together(zeros)
        return zeros

    def _state(self, p: TensorBuffer) -> TensorBuffer:
        """Zeros to go with a parameter."""
        return self._zeros(p.shape or (1,), working_dtype(p.dtype), p._view.layout.order)

    @property
    def lr(self) -> Any:
        """The learning rate. Setting it writes to the device, so it takes effect in later replays too.

        It may be set to a 0-d TensorBuffer, such as a schedule that is worked out inside a recorded block.
        """
        return self._rate[0] if self._given_rate is None else self._given_rate

    @lr.setter
    def lr(self, value: Any) -> None:
        if isinstance(value, TensorBuffer) and not value.ndim and value.dtype.kind == "f":
            self._rate[...], self._given_rate = value.detach(), None
        else:
            self._rate[...] = self._given_rate = number("lr", value)

    def zero_grad(self) -> None:
        """Clear the gradient of every parameter."""
        for p in self.params:
            p.grad = None

    def step(self) -> None:
        """Update each parameter in place. One whose `.grad` is None is left alone, and so is its state."""
        with no_grad():
            gradients = {k: g for k, p in enumerate(self.params) if (g := p.grad) is not None}
            self._step(
                {
                    k: (p if (p := self.params[k]).ndim else p[None], working(g) if g.dtype == FLOAT16 else g)
                    for k, g in gradients.items()
                }
            )

    @abstractmethod
    def _step(self, chosen: dict[int, tuple[TensorBuffer, TensorBuffer]]) -> None:
        """Update these parameters, which have at least one axis, given their numbers and gradients."""

    def _decayed(self, g: Any, p: TensorBuffer) -> Any:
        return g + self._decay * working(p) if self._decay else g


class SGD(Optimiser):
    """Stochastic gradient descent, on a list or a dict of arrays.

    With `g = grad + weight_decay * p`, a step is `v = momentum * v + g`, then `p -= lr * v`, or with
    `nesterov`, `p -= lr * (g + momentum * v)`.
    """

    def __init__(
        self,
        params: Parameters,
        lr: Any = 1e-3,
        momentum: float = 0,
        *,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(params, "fc", lr, weight_decay)
        self._momentum, self._nesterov = number("momentum", momentum), nesterov
        if nesterov and not momentum:
            raise ValueError("nesterov needs a momentum above 0")
        self._velocities = [[self._state(p)] if momentum else [] for p in self.params]

    def _plain(self, p: Any, g: Any) -> Sequence[Any]:
        return (p - self._rate * self._decayed(g, p),)

    def _with_momentum(self, p: Any, velocity: Any, g: Any) -> Sequence[Any]:
        g = self._decayed(g, p)
        velocity = self._momentum * velocity + g
        return p - self._rate * (g + self._momentum * velocity if self._nesterov else velocity), velocity

    def _step(self, chosen: dict[int, tuple[TensorBuffer, TensorBuffer]]) -> None:
        for k, (p, g) in chosen.items():
            _update(self._with_momentum if self._momentum else self._plain, (p, *self._velocities[k]), g)


def _counted(
    steps: Any, _sizes: Any, _scales: Any, increments: Any, rate: Any, *betas: float
) -> Sequence[Any]:
    """Count a step of Adam, and work out what undoes each moment's bias towards zero."""
    steps = steps + increments
    age = np.maximum(steps, 1).astype(rate.dtype)
    first, second = (-np.expm1(age * (math.log(beta) if beta else -math.inf)) for beta in betas)
    return steps, rate / first, 1 / np.sqrt(second)


_repeated_update = repeatable(_update)


class Adam(Optimiser):
    """Kingma and Ba's "Adam: a method for stochastic optimization" (2015), on a list or a dict of arrays.

    `weight_decay * p` is added to the gradient. With `decoupled_weight_decay` it is instead taken from the
    parameter, times `lr`, which is Loshchilov and Hutter's AdamW.
    """

    def __init__(
        self,
        params: Parameters,
        lr: Any = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(params, "f", lr, weight_decay)
        if np.shape(betas) != (2,):
            raise ValueError(f"betas must be a pair of numbers, not {betas!r}")
        self._betas = [number("each of betas", beta, below=1) for beta in betas]
        self._eps, self._decoupled = number("eps", eps), decoupled_weight_decay
        self._moments = [(self._state(p), self._state(p)) for p in self.params]
        # For each parameter: how many steps it has taken, and what undoes each moment's bias towards zero.
        self._counts = [
            self._zeros((len(self.params),), dtype) for dtype in (INT64, self._dtype, self._dtype)
        ]

    def _step(self, chosen: dict[int, tuple[TensorBuffer, TensorBuffer]]) -> None:
        numbers = range(len(self.params))
        increments = 1 if len(chosen) == len(numbers) else np.isin(numbers, [*chosen])
        _repeated_update(_counted, self._counts, increments, self._rate, *self._betas)
        batches: dict[DType, list[Update]] = {}
        stand_ins: list[tuple[View, Any]] = []
        tables = [each._view for each in (*self._counts[1:], self._rate)]
        backend = route([*tables, *[p._view for p, _ in chosen.values()]])
        home = backend.device
        if home._backend.is_recorded_host:  # reading the moments back from there would raise a deferred error
            hold_on_host(each._view.storage for k in chosen for each in self._moments[k])

        def in_reach(view: View, like: View) -> View:
            """The view, or a copy that the kernel can write to in its place."""
            if view.is_like(like) and (home is HOST_DEVICE or may_move_to(view.storage, backend)):
                return view
            stand_ins.append((view, copy := own(graph.copy(view, like.dtype, like.layout.order, home))))
            return copy._view

        for k, (p, gradient) in chosen.items():
            g, like, square = gradient._view, self._moments[k][0]._view, self._moments[k][1]._view
            if like.size:
                g = g if g.is_like(like) else graph.copy(g, like.dtype, like.layout.order)
                update = in_reach(p._view, like), in_reach(like, like), in_reach(square, like), g, k
                batches.setdefault(like.dtype, []).append(update)
        for batch in batches.values():
            self._move(batch, tables)
        for view, copy in stand_ins:
            store(view, copy._view)

    def _move(self, batch: list[Update], tables: list[View]) -> None:
        """Update parameters of one dtype, and their moments."""
        params, means, squares, gradients, numbers = zip(*batch, strict=True)
        with Work(*params, *means, *squares, *gradients, *tables, writes=params[0]) as work:
            # A loop would otherwise send small parameters to the host, and its next round fetch them.
            work.backend.small_streak = 0
            given, tables = [*map(work.computed, gradients)], [*map(work.computed, tables)]
            targets = map(work.target, params), map(work.target, means), map(work.target, squares)
            settings = Settings(self._betas[0], self._betas[1], self._eps, self._decay, self._decoupled)
            adam(work.backend, [*zip(*targets, given, numbers, strict=True)], tables, settings)
