"""A stream of random bits, and the basic variates that every distribution is made of."""

import math
from functools import partial
from typing import Any, Self

import numpy as np

from gputensor.core.device import Device, DeviceLike, requested
from gputensor.core.dtypes import FLOAT64, INT64, UINT64, DType
from gputensor.core.operation import Op
from gputensor.core.rounding import ceil_div
from gputensor.dispatch.operands import Out, apply, as_tensor, home_of, own, scalar_if_0d
from gputensor.dispatch.results import write
from gputensor.engine import evaluate, graph, recording
from gputensor.engine.aliases import Shape
from gputensor.engine.layout import broadcast_shapes
from gputensor.engine.lock import lock
from gputensor.engine.recording import recordings
from gputensor.engine.storage import HOST_DEVICE, View
from gputensor.functions.indexing.masks import device_positions
from gputensor.functions.manipulation.positional import reshaped
from gputensor.functions.random import philox, samplers
from gputensor.replay import redraws
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.formats import as_shape

#: A parameter of a distribution: a NumPy scalar, or an array that broadcasts to the draw's shape.
Parameter = Any

_NAME = "Philox4x32-10"


def shape_of(size: Any) -> Shape:
    """A `size` argument as a shape. None has no axes."""
    return () if size is None else as_shape(size)


def computed(result: TensorBuffer) -> TensorBuffer:
    """Compute variates now, so that no later kernel works them out again."""
    with lock:
        evaluate.compute(result._view.storage)
    return result


class Stream:
    """A `DeviceGenerator`'s `bit_generator`: a key, and the counter of the next unused block of 128 bits."""

    def __init__(self, seed: Any = None, device: DeviceLike = None) -> None:
        self._device = None if device is None else requested(device)
        self._restart(seed)

    def _restart(self, seed: Any) -> None:
        """Go to the start of a seed's stream. In a recorded block each run does so too, unless it is None."""
        self.seed_seq = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
        key = int(self.seed_seq.generate_state(1, np.uint64)[0])
        if seed is None:
            self._go_to(key, 0)
        else:
            redraws.repeat(partial(self._go_to, key, 0))

    def _go_to(self, key: int, counter: int) -> None:
        self._key, self._counter = key, counter

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_device": self._device and str(self._device)}

    @property
    def state(self) -> dict[str, Any]:
        """All that the next numbers depend on. Assign it to go back to this point."""
        return {"bit_generator": _NAME, "state": {"key": self._key, "counter": self._counter}}

    @state.setter
    def state(self, value: dict[str, Any]) -> None:
        if not isinstance(value, dict) or value.get("bit_generator") != _NAME:
            raise ValueError(f"state must be the `state` of a {_NAME} bit generator")
        key, counter = int(value["state"]["key"]), int(value["state"]["counter"])
        if key >> 64 or counter >> 128:
            raise ValueError("the key must be an unsigned 64-bit integer, and the counter a 128-bit one")
        redraws.repeat(partial(self._go_to, key, counter))

    def spawn(self, n_children: int) -> list[Self]:
        """Independent streams."""
        return [type(self)(seed, self._device) for seed in self.seed_seq.spawn(n_children)]

    def random_raw(self, size: Any = None) -> Any:
        """The stream's next 64-bit words. Each call starts at a new block."""
        draw = self._draw(size)
        return draw.finish(draw.below(np.uint64(0)))

    def _draw(self, size: Any, *parameters: Any) -> "Draw":
        """A draw of `size` variates, or of one for each parameter, on the parameters' device."""
        shapes = [each.shape for each in parameters if each.ndim]
        shape = broadcast_shapes(*shapes) if size is None else as_shape(size)
        if size is not None and broadcast_shapes(shape, *shapes) != shape:
            raise ValueError(f"Output size {shape} is not compatible with parameters of shapes {shapes}")
        return Draw(self, shape, self._home(*parameters), scalar=size is None)

    def _home(self, *operands: Any) -> Device | None:
        home = home_of(*(each for each in operands if isinstance(each, TensorBuffer)))
        return requested(self._device) if home is HOST_DEVICE else home

    def _reserve(self, count: int) -> tuple[int, int, int]:
        """Take blocks. Returns the halves of the first one's counter, and the key."""
        with lock:
            high, low = divmod(self._counter, 1 << 64)
            self._counter = (self._counter + count) % (1 << 128)
        return low, high, self._key


class Draw:
    """Makes pending variates of one shape on one device. Each call takes new bits from the stream."""

    #: An array that the variates will meet. If that is on a device they are drawn there, however few.
    beside: View | None = None

    def __init__(self, stream: Stream, shape: Shape, home: Device | None, scalar: bool = False) -> None:
        self.shape, self.home, self._stream, self._scalar = shape, home, stream, scalar

    def finish(self, variates: TensorBuffer, dtype: Any = None, out: Out = None) -> Any:
        """Compute the result of a method: a new array or scalar, or `out`."""
        view = as_tensor(variates, dtype)._view
        if out is not None:
            write(out, view if self.shape else view.strided((), ()))
            return out
        if not self.shape:
            variates = computed(reshaped(view, ()))
            return scalar_if_0d(variates) if self._scalar else variates
        return computed(variates if view is variates._view else own(view))

    def _apply(self, op: Op, dtype: DType, bytes_each: int, *parameters: Parameter) -> TensorBuffer:
        # One variate has an axis until `finish`, so that arithmetic never makes a scalar of it.
        shape = self.shape or (1,)
        if self.beside is None or self.beside.storage.backend is None:
            places = own(graph.positions(shape, self.home))
        else:
            places = own(device_positions(math.prod(shape), self.beside)).reshape(shape)
        reserve = partial(self._stream._reserve, ceil_div(places.size * bytes_each, 16))
        active = recordings and recording.current()
        stream = redraws.fed_words(active, self.home, reserve) if active else reserve()
        inputs = *[dtype] * len(parameters), INT64, UINT64, UINT64, UINT64
        with np.errstate(all="ignore"):
            return apply(op, inputs, dtype, *parameters, places, *stream)

    def below(self, span: Parameter) -> TensorBuffer:
        """Integers below a uint32 or uint64 span, or of any value if that is 0."""
        return self._apply(philox.BOUNDED, span.dtype, span.itemsize, span)

    def uniform(self, dtype: DType = FLOAT64) -> TensorBuffer:
        """In [0, 1)."""
        return self._apply(philox.UNIFORM, dtype, dtype.itemsize, np.finfo(dtype).epsneg)

    def inside(self, dtype: DType = FLOAT64) -> Any:
        """In (0, 1)."""
        return np.maximum(self.uniform(dtype), float(np.finfo(dtype).epsneg) / 2)

    def exponential(self, dtype: DType = FLOAT64) -> Any:
        return -np.log(self.inside(dtype))

    def normal(self, scale: Parameter = 1, dtype: DType = FLOAT64) -> TensorBuffer:
        return self._apply(philox.NORMAL, dtype, dtype.itemsize, scale)

    def _raised_gamma(self, shape: Parameter) -> TensorBuffer:
        return self._apply(samplers.GAMMA, FLOAT64, 16, shape + (shape < 1))

    def _lowering(self, shape: Parameter) -> Any:
        """The logarithm of the factor that takes a gamma variate from `shape + 1` to a `shape` below 1."""
        return np.where(shape < 1, -self.exponential() / shape, 0)

    def gamma(self, shape: Parameter) -> TensorBuffer:
        raised = self._raised_gamma(shape)
        return raised if np.isscalar(shape) and shape >= 1 else raised * np.exp(self._lowering(shape))  # type: ignore[operator]

    def log_gamma(self, shape: Parameter) -> Any:
        """The logarithms of gamma variates, which for a tiny shape would themselves underflow."""
        return np.log(self._raised_gamma(shape)) + self._lowering(shape)

    def chisquare(self, freedom: Parameter, centre: Parameter = None) -> TensorBuffer:
        extra = 0 if centre is None else self.poisson(centre / 2)
        return 2 * self.gamma(freedom / 2 + extra)

    def poisson(self, mean: Parameter) -> TensorBuffer:
        """Counts, as floats."""
        return self._apply(samplers.POISSON, FLOAT64, 16, mean)

    def binomial(self, n: Parameter, p: Parameter) -> Any:
        """Counts, as integers."""
        rarer = self._apply(samplers.BINOMIAL, FLOAT64, 16, n, np.minimum(p, 1 - p)).astype(INT64)
        return np.where(p > 0.5, n - rarer, rarer)
