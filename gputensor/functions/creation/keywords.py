"""The keywords that every creation function takes beyond NumPy's own.

    @creation(np.identity)
    def identity(n, dtype=None, **extras: Unpack[Extras]):
        to = Destination(**extras)
        return to.finish(own(...something on to.home...))

A new keyword goes in `Extras` and `Destination`, and nowhere else. `creation` itself takes `requires_grad`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypedDict, cast

from gputensor.core.config import config
from gputensor.core.device import DeviceLike
from gputensor.core.gradient_mode import enabled, internal, no_grad, setting
from gputensor.dispatch import array_likes
from gputensor.dispatch.builtin import binding_like
from gputensor.dispatch.operands import own
from gputensor.dispatch.registry import F, implements
from gputensor.engine import graph
from gputensor.engine.tape import is_whole
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.formats import AxisLayout, MemoryFormat


class Extras(TypedDict, total=False):
    #: Where the array lives. By default that is with `like`, or with the array that it is made from.
    device: DeviceLike
    like: Any
    label: str | None
    #: What its axes mean. It moves no data.
    layout: AxisLayout | None
    #: How its axes are stored. It overrides `order`.
    memory_format: MemoryFormat | None
    #: Whether its gradient is tracked. By default that of its source is, or else `config.requires_grad` says.
    requires_grad: bool | None


def tracking(function: F) -> F:
    """Give a function that makes an array the keyword `requires_grad`, and let it take `array_likes`."""

    @functools.wraps(function)
    def create(*args: Any, **kwargs: Any) -> Any:
        try:
            if not (config.requires_grad or "requires_grad" in kwargs):
                return function(*args, **kwargs)
            with setting(internal, True):
                made = function(*args, **kwargs)
        except ValueError as error:
            if (arguments := array_likes.mended(error, args, kwargs)) is None:
                raise
        else:
            return _with_tracking(made, kwargs.get("requires_grad"), (*args, *kwargs.values()))
        return create(*arguments[0], **arguments[1])

    return cast(F, create)


def _with_tracking(made: Any, wanted: bool | None, given: tuple[Any, ...]) -> Any:
    is_floating = isinstance(made, TensorBuffer) and made.dtype.kind in "fc"
    if not is_floating:
        if wanted:
            kind = getattr(made, "dtype", type(made).__name__)
            raise TypeError(f"requires_grad needs a floating or complex array, not {kind}; give a dtype")
        return made
    view = made._view
    is_new = not any(isinstance(each, TensorBuffer) and each._view.storage is view.storage for each in given)
    if wanted is None:
        by_default = config.requires_grad and is_new and enabled.get() and not internal.get()
        wanted = by_default or made.requires_grad
    if bool(wanted) == made.requires_grad:
        return made
    if not (wanted and is_new and is_whole(view)):
        with no_grad():
            made = own(graph.copy(view))._named_after(made)
    made.requires_grad = wanted
    return made


def creation(*keys: Any) -> Callable[[F], F]:
    """Register a function that takes `**extras`, and spell those out in the signature that `help` shows."""

    def register(function: F) -> F:
        function = tracking(function)
        signature = inspect.signature(function)
        named = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        others = [
            each for each in signature.parameters.values() if each not in named and each.name != "extras"
        ]
        extras = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in Extras.__annotations__.items()
        ]
        function.__signature__ = signature.replace(parameters=[*named, *extras, *others])  # type: ignore[attr-defined]
        implements(*keys, creates=True)(function)
        return binding_like(keys[0])(function) if keys else function

    return register


def split_extras(keywords: dict[str, Any]) -> Any:
    """Take the extras out of keywords that also hold others."""
    return {name: keywords.pop(name) for name in Extras.__annotations__ if name in keywords}
