"""How cases are declared and found, and their operands made."""

import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

import gputensor as gt
from gputensor.checks import cases

_IMPORTS_SCIPY = re.compile(r"^(from|import) .*\bscipy\b", re.MULTILINE)


class Case(NamedTuple):
    name: str
    function: Callable
    operands: tuple
    kernels: dict[str, list[str]]
    tolerance: float
    #: NumPy's way to the answer, if `function` is not that itself.
    reference: Callable | None
    #: The shapes that Oclgrind must not optimise. It mishandles vectors of truth values, which only its
    #: optimiser makes: `(v > 0) & 1` gives 255 in release 21.10.
    unoptimised: str


#: The cases of each module in `cases/` that has been imported.
_declared: dict[str, list[Case]] = {}


def load(with_scipy: bool) -> list[Case]:
    """The cases of the modules that need SciPy, if that is installed, or else those of all the others."""
    if with_scipy and not find_spec("scipy"):
        return []
    found = []
    for module in pkgutil.iter_modules(cases.__path__, f"{cases.__name__}."):
        loader: Any = find_spec(module.name).loader  # type: ignore[union-attr]
        if bool(_IMPORTS_SCIPY.search(loader.get_source(module.name))) == with_scipy:
            found += _declared.get(importlib.import_module(module.name).__name__, [])
    return found


def _declaring_module() -> str:
    """The module that is being imported."""
    frame: Any = inspect.currentframe()
    while frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return str(frame.f_globals["__name__"])


def case(
    name: str,
    function: Callable,
    *operands: Any,
    tolerance: float = 0.0,
    reference: Callable | None = None,
    unoptimised: str = "",
    both: str | None = None,
    **kernels: str,
) -> None:
    kernels |= {"cpu": both, "gpu": both} if both else {}
    lists = {shape: [each.strip() for each in text.split(",")] for shape, text in kernels.items()}
    declared = Case(name, function, operands, lists, tolerance, reference, unoptimised)
    _declared.setdefault(_declaring_module(), []).append(declared)


def hosted(name: str, function: Callable, *operands: Any, **options: Any) -> None:
    """A case of a function that NumPy lacks. The host device, which runs NumPy, gives the answer."""

    def reference(*arrays: np.ndarray) -> Any:
        found = function(*map(gt.asarray, arrays))
        return tuple(map(np.asarray, found)) if isinstance(found, tuple) else np.asarray(found)

    case(name, function, *operands, reference=reference, **options)


def put(array: Any, device: Any = None) -> Any:
    """An ndarray on a device with the very same strides, gaps and all. Anything else passes through."""
    if isinstance(array, (list, tuple)):
        return type(array)(put(item, device) for item in array)
    if not isinstance(array, np.ndarray):
        return array
    if array.size == 0 or array.flags.c_contiguous:
        return gt.asarray(array, device=device)
    strides = tuple(stride // array.itemsize for stride in array.strides)
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, strides, strict=True)]
    first = -sum(reach for reach in reaches if reach < 0)
    memory = np.full(sum(map(abs, reaches)) + 1, 77).astype(array.dtype)
    np.ndarray(array.shape, array.dtype, memory, first * array.itemsize, array.strides)[...] = array
    whole = gt.asarray(memory, device=device)
    return whole._derive(whole._view.strided(array.shape, strides, first))


def sample(shape: Any, dtype: Any = np.float32, seed: int = 0) -> np.ndarray:
    """Reproducible values of a moderate size, of both signs where the dtype has them."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        return np.asarray(rng.integers(0 if dtype.kind == "u" else -100, 100, shape), dtype)
    values = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype.kind == "c" else 0)
    return np.asarray(values, dtype)


def of(dtype: Any, *shape: int, seed: int = 0) -> np.ndarray:
    return sample(shape, dtype, seed + sum(shape))


def whole(dtype: Any, *shape: int) -> np.ndarray:
    """Small whole numbers, whose sums are exact in any order, and which tie often."""
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def below(limit: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(limit).integers(0, limit, shape)
