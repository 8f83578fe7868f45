"""Optimisers. Their state is on the device and changes in place, so a recorded step advances when replayed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gputensor.core.dtypes import FLOAT32, INT64, DType, real_dtype
from gputensor.functions.creation import zeros, zeros_like
from gputensor.functions.operands import as_tensor, device_of, write
from gputensor.nn.arguments import setting, working, working_dtype
from gputensor.tensor.buffer import TensorBuffer

Parameters = Iterable[TensorBuffer] | Mapping[Any, TensorBuffer]


def _assign(targets: Sequence[TensorBuffer], values: Sequence[Any]) -> None:
    for target, value in zip(targets, values, strict=True):
        write(target, value._view)


class Optimiser(ABC):
    """What the optimisers share: the parameters, and a learning rate that lives beside them."""

    def __init__(self, params: Parameters, lr: Any, weight_decay: float) -> None:
        self.params = list(params.values() if isinstance(params, Mapping) else params)
        self._weight_decay = setting("weight_decay", weight_decay)
        self._dtype = np.result_type(FLOAT32, *{real_dtype(p.dtype) for p in self.params})
        self._rate = self._zeros(1, self._dtype)
        self.lr = lr

    def _zeros(self, length: int, dtype: DType) -> Any:
        return zeros(length, dtype, device=device_of(*self.params))

    @property
    def lr(self) -> Any:
        """The learning rate. Setting it writes to the device, so it takes effect in later replays too."""
        return self._lr

    @lr.setter
    def lr(self, value: Any) -> None:
        self._rate[...] = self._lr = setting("lr", value)

    def zero_grad(self) -> None:
        """Clear the gradient of every parameter."""
        for p in self.params:
            p.zero_grad()  # type: ignore[attr-defined]

    def step(self) -> None:
        """Update, in place, each parameter that has a gradient."""
        import gputensor as gt

        with gt.no_grad():
            self._update({k: p.grad for k, p in enumerate(self.params) if p.grad is not None})

    @abstractmethod
    def _update(self, gradients: dict[int, Any]) -> None: ...


class SGD(Optimiser):
    """Stochastic gradient descent."""

    def __init__(
        self, params: Parameters, lr: Any = 1e-3, momentum: float = 0, *, weight_decay: float = 0
    ) -> None:
        super().__init__(params, lr, weight_decay)
        self._momentum = setting("momentum", momentum)
        self._velocities = [zeros_like(p, working_dtype(p.dtype)) for p in self.params]

    def _update(self, gradients: dict[int, Any]) -> None:
        for k, g in gradients.items():
            p, old = self.params[k], self._velocities[k]
            velocity = self._momentum * old + working(g) + self._weight_decay * p
            _assign((p, old), (p - self._rate.reshape(()) * velocity, velocity))


class Adam(Optimiser):
    """Kingma and Ba, "Adam: a method for stochastic optimization" (2015)."""

    def __init__(
        self,
        params: Parameters,
        lr: Any = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, lr, weight_decay)
        self._betas, self._eps = betas, setting("eps", eps)
        self._moments = [[zeros_like(p, working_dtype(p.dtype)) for _ in betas] for p in self.params]
        self._steps = self._zeros(1, INT64)

    def _update(self, gradients: dict[int, Any]) -> None:
        self._steps += 1
        (b1, b2), t = self._betas, as_tensor(self._steps, self._dtype)
        size, scale = self._rate / -np.expm1(t * math.log(b1)), 1 / np.sqrt(-np.expm1(t * math.log(b2)))
        for k, g in gradients.items():
            p, (m, v) = self.params[k], self._moments[k]
            g = working(g) + self._weight_decay * p
            first, second = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
            change = size.reshape(()) * first / (np.sqrt(second) * scale.reshape(()) + self._eps)
            _assign((p, m, v), (p - change, first, second))
