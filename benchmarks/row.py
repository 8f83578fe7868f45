"""What a benchmark row is, and the data that rows run on."""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

Body = Callable[..., Any]


@dataclass
class Row:
    """One piece of work. `inputs(n)` makes its arguments, about `n` elements; ndarrays among them are placed.

    `body(xp, *arguments)` is plain NumPy code, which serves every library: `xp` is `numpy` (for gputensor
    too), `cupy`, `torch` or `jax.numpy`. `special` gives a library its own body, or None if it has no way.
    """

    name: str
    inputs: Callable[[int], tuple[Any, ...]]
    body: Body
    special: dict[str, Body | None] = field(default_factory=dict)
    #: Bounds max|got - want| / max|want| for each result.
    rtol: float = 1e-5
    #: A peer that is timed, but whose own result is too inexact to check ours against. If no other
    #: peer can run the row, NumPy or SciPy checks it.
    inexact: str | None = None
    #: Whether libraries may give its vectors other signs, so that only magnitudes are checked.
    has_free_signs: bool = False


@cache
def _noise(count: int, dtype: str) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(count, dtype=np.dtype(dtype))


def normal(shape: int | tuple[int, ...], dtype: Any = "float32", skip: int = 0) -> np.ndarray:
    """Normal samples, cut from one shared stream. Give a second operand another `skip`, up to 4,096."""
    dtype, size = np.dtype(dtype), math.prod(np.atleast_1d(shape).tolist())
    parts = 2 if dtype.kind == "c" else 1
    count = (1 << (size * parts - 1).bit_length()) + 4096
    return _noise(count, f"f{dtype.itemsize // parts}")[skip : skip + size * parts].view(dtype).reshape(shape)


def side(n: int, rank: int = 2) -> int:
    """The side of a square or cube of about `n` elements, as a multiple of 64."""
    return max(round(n ** (1 / rank) / 64), 1) * 64


class _Modules:
    """A package whose modules are imported as they are named."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, importlib.import_module(f"{self._name}.{name}"))
        return vars(self)[name]


@cache
def scipy_of(xp: Any) -> Any:
    """What stands for SciPy beside `xp`, as in `scipy_of(xp).ndimage`. For ndarrays, ours is SciPy's own."""
    return _Modules("cupyx.scipy" if xp.__name__ == "cupy" else "gputensor.scipy")


#: The `special` of a row that calls SciPy, which only CuPy among a GPU's peers has.
ONLY_CUPY: dict[str, Body | None] = {"torch": None, "jax": None}
