"""Offering one of SciPy's modules as one of ours.

Each function keeps SciPy's signature and documentation. Given none of our arrays, it is SciPy's own.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import gputensor.functions.everything  # noqa: F401
from gputensor.core.errors import NoGradient
from gputensor.core.gradient_mode import internal, setting
from gputensor.dispatch.fallback import fall_back
from gputensor.engine import hosted
from gputensor.engine.calls import is_left_to_numpy
from gputensor.engine.marks import as_drop_in
from gputensor.tensor.buffer import TensorBuffer

#: Takes SciPy's function and a call's arguments by name, with the defaults among them.
Implementation = Callable[[Callable[..., Any], dict[str, Any]], Any]


def _mirrored(name: str, theirs: Callable[..., Any], ours: Implementation | None) -> Callable[..., Any]:
    signature = functools.cache(lambda: inspect.signature(theirs))

    def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if ours is None:
            is_small = is_left_to_numpy(args, kwargs)
            return hosted.run(theirs, args, kwargs) if is_small else fall_back(name, theirs, args, kwargs)
        bound = signature().bind(*args, **kwargs)
        bound.apply_defaults()
        with setting(internal, True):  # so that `config.requires_grad` does not track our temporaries
            return ours(theirs, bound.arguments)

    @functools.wraps(theirs)
    def function(*args: Any, **kwargs: Any) -> Any:
        arrays = [each for each in hosted.arrays_in((args, kwargs)) if isinstance(each, TensorBuffer)]
        if not arrays:
            return theirs(*args, **kwargs)
        try:
            result = run(args, kwargs)
        except NoGradient as lost:
            lost.call = name
            raise
        return as_drop_in(result) if all(each._is_drop_in for each in arrays) else result

    return function


def mirror(module: str, scipy: ModuleType, implementations: Mapping[str, Implementation]) -> None:
    """Give our `module` all of SciPy's names. A function with no implementation is a recorded fallback."""
    names = vars(sys.modules[module])
    for name in scipy.__all__:
        value = getattr(scipy, name)
        if inspect.isfunction(value):
            value = _mirrored(f"{scipy.__name__}.{name}", value, implementations.get(name))
            value.__module__, value.__name__, value.__qualname__ = module, name, name  # for pickle
        names[name] = value
    names["__all__"] = list(scipy.__all__)
