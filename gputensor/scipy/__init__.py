"""SciPy's modules, for our arrays. `linalg` is ours, and every other name is SciPy's own."""

import importlib as _importlib
import typing as _typing

try:
    import scipy as _scipy
except ImportError as _error:
    raise ImportError('gputensor.scipy needs SciPy. Install it, as with: pip install ".[scipy]"') from _error

_OURS = (
    "fft",
    "interpolate",
    "linalg",
    "ndimage",
    "signal",
    "sparse",
    "spatial",
)


def __getattr__(name: str) -> _typing.Any:
    return _importlib.import_module(f"{__name__}.{name}") if name in _OURS else getattr(_scipy, name)


def __dir__() -> list[str]:
    return dir(_scipy)
