"""`grad` and `value_and_grad`: the gradient of a function, as a function."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gputensor.autograd.backward import flow, seed_for
from gputensor.autograd.sums import Sum, private_copy, zeros
from gputensor.core.errors import GradientError
from gputensor.core.gradient_mode import enabled, setting
from gputensor.dispatch.operands import as_tensor, own
from gputensor.engine import graph, tape
from gputensor.engine.calls import FUNCTIONS
from gputensor.engine.steps import Step, ancestors, next_serial
from gputensor.engine.storage import TensorStorage
from gputensor.tensor import numbers
from gputensor.tensor.buffer import TensorBuffer


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each array in nested lists, tuples and dicts."""
    if isinstance(value, dict):
        return {key: _mapped(function, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))(_mapped(function, item) for item in value)
    return function(value)


def _variable(value: Any) -> TensorBuffer:
    """A tracked copy of an argument, which the function is free to overwrite."""
    if isinstance(value, TensorBuffer):
        source = value
    else:
        asarray = FUNCTIONS[np.asarray].function  # the chapters sit above this package
        source = asarray(float(value) if type(value) is int else value, requires_grad=False)
    if source.dtype.kind not in "fc":
        raise TypeError(f"a gradient is taken with respect to floating or complex values, not {source.dtype}")
    variable = own(graph.copy(source._view))._named_after(source)
    variable.requires_grad = True
    tape.watch_of(variable._view.storage).is_argument = True
    return variable._frozen() if np.isscalar(value) else variable


def _output_of(call: Callable[[], Any]) -> TensorBuffer:
    """The function's result. An untracked one is a constant, unless it may come from `float` or `item`."""
    notes: list[None] = []
    with setting(enabled, True), setting(numbers.taken, notes):
        output = call()
    if notes:
        numbers.note_taken()  # for an enclosing call
        if not getattr(output, "requires_grad", False):
            raise GradientError(
                "the function took a tracked value as a plain number, and returned one that has no gradient. "
                "Compute its result with NumPy's functions, not with float() or item()."
            )
    if isinstance(output, (int, float, np.generic, np.ndarray)):
        output = as_tensor(np.array(output, float if isinstance(output, int) else None))
    if not isinstance(output, TensorBuffer) or output.size != 1 or output.dtype.kind != "f":
        is_array = isinstance(output, TensorBuffer)
        what = f"{output.dtype} of shape {output.shape}" if is_array else f"a {type(output).__name__}"
        raise TypeError(f"the function must return one real number, but returned {what}")
    return output


def _is_outer(step: Step, first: int, private: set[TensorStorage]) -> bool:
    """Whether it is an input whose gradient could be asked for after the call, which began at `first`."""
    if step.name is not None or step.serial < first:
        return step.name is None
    return (owner := step.owner()) is not None and owner._view.storage not in private


def _gradients(
    output: TensorBuffer, inputs: dict[Step, TensorStorage], first: int
) -> tuple[dict[Step, TensorBuffer], bool]:
    """The gradients of the inputs that the output depends on, and whether anything else in it is tracked."""
    if not output.requires_grad:
        return {}, False
    root = tape.edge_of(output._view)
    steps = ancestors(root.step)
    private = {output._view.storage, *inputs.values()}
    is_nested = enabled.get() and any(_is_outer(step, first, private) for step in steps)
    between: dict[Step, None] = {}
    for step in steps:
        if step in inputs or any(edge.step in between for edge in step.edges.values()):
            between[step] = None
    gradients: dict[Step, TensorBuffer] = {}

    def visit(step: Step, total: Sum) -> None:
        if step in inputs:
            gradients[step] = private_copy(step, total.total())

    with setting(enabled, is_nested):
        flow(root, seed_for(output, None), between, visit)
    return gradients, is_nested


def value_and_grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that returns `f`'s result, one real number, and its gradient. See `grad`."""
    places = (argnums,) if isinstance(argnums, int) else tuple(argnums)

    @functools.wraps(f)
    def evaluated(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= number < len(args) for number in places):
            raise TypeError(f"argnums is {argnums}, but only {len(args)} positional arguments were given")
        given, first = list(args), next_serial()
        inputs: dict[Any, TensorStorage] = {}
        for number in {number % len(args) for number in places}:
            given[number] = _mapped(_variable, args[number])

        def starting_step(variable: TensorBuffer) -> Any:
            step = tape.step_of(storage := variable._view.storage)
            inputs[step] = storage
            return step

        steps = [_mapped(starting_step, given[number]) for number in places]
        output = _output_of(lambda: f(*given, **kwargs))
        found, is_nested = _gradients(output, inputs, first)

        def gradient_of(step: Step) -> TensorBuffer:
            gradient = found[step] if step in found else zeros(step)
            return gradient if gradient.ndim else gradient._frozen()

        gradients = _mapped(gradient_of, tuple(steps))
        value = output if is_nested else output.detach()
        return value, gradients[0] if isinstance(argnums, int) else gradients

    return evaluated


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that returns the gradient of `f`, whose result is one real number.

    It is taken with respect to the positional arguments `argnums`: each an array or a number, or lists,
    tuples and dicts of them. No `.grad` changes. Calls nest, for second derivatives.
    """
    both = value_and_grad(f, argnums)
    return functools.wraps(f)(lambda *args, **kwargs: both(*args, **kwargs)[1])
