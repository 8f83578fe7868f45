"""NumPy in place of a device's kernels: on copies of the buffers, which go back if they have changed."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gputensor.backends import interpreter
from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import HOST
from gputensor.backends.interpreter import mapped
from gputensor.engine import recording
from gputensor.engine.formula import Formula
from gputensor.engine.plan import run_formula
from gputensor.engine.storage import TensorStorage, View, flat_view, host_storage

R = TypeVar("R")


def _on_copies(backend: Backend, function: Callable[..., R], args: Any) -> R:
    """Call a function with the views and formulas of `args` in host memory, and upload those it returns."""
    recording.refuse(
        f"work that runs on the host because its kernels do not work on {backend.device}",
        "Move it out of the block.",
    )
    copies: dict[TensorStorage, tuple[TensorStorage, NDArray[Any], bytes]] = {}

    def lowered(value: Any) -> Any:
        if isinstance(value, Formula):
            return Formula(value.structure, [lowered(leaf) for leaf in value.leaves], value.scalars)
        if value.storage not in copies:
            # A leaf that stands for positions has no memory.
            memory = np.empty(0) if value.storage.mem is None else backend.copy_out(value.storage)
            copies[value.storage] = host_storage(memory, None), memory, memory.tobytes()
        return View(copies[value.storage][0], value.dtype, value.layout, value.offset)

    def raised(view: View) -> View:
        copy = backend.empty(view.shape, view.dtype)
        backend.upload(copy, view.array().ravel())
        return copy

    with np.errstate(all="ignore"):
        result = function(*mapped(args, lowered))
    for storage, (_, memory, before) in copies.items():
        if memory.tobytes() != before:
            backend.upload(flat_view(storage), memory)
    return mapped(result, raised)  # type: ignore[no-any-return]


def run_primitive(backend: Backend, primitive: Primitive[..., R], args: Any, kwargs: dict[str, Any]) -> R:
    """Run a primitive's reference. What is fused into it is still worked out on the device."""

    def stored(value: Any) -> Any:
        if not isinstance(value, Formula) or value.view is not None:
            return value
        run_formula(backend, value, [view := backend.empty(value.shape, value.dtype)])
        return Formula.of(view)

    def reference(args: Any, named: Any) -> R:
        return primitive.reference(HOST, *args, **dict(named))

    return _on_copies(backend, reference, mapped((args, list(kwargs.items())), stored))


def compute(backend: Backend, formula: Formula, targets: list[View]) -> None:
    """What `run_formula` does, in NumPy."""
    _on_copies(backend, interpreter.compute, (formula, targets))
