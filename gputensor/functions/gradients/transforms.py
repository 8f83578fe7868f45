"""`grad` and `value_and_grad`: the gradient of a function, as a function."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gputensor.core.errors import GradientError
from gputensor.functions.gradients.backward import flow, seed_for
from gputensor.functions.gradients.sums import private_copy, zeros
from gputensor.functions.operands import own
from gputensor.lazy import record
from gputensor.tape import watch
from gputensor.tape.mode import enabled, setting
from gputensor.tape.steps import Step, ancestors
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
    from gputensor.functions.conversion import asarray  # the chapters import this package

    if isinstance(value, TensorBuffer):
        source = value
    else:
        source = asarray(float(value) if type(value) is int else value, requires_grad=False)
    if source.dtype.kind not in "fc":
        raise TypeError(f"a gradient is taken with respect to floating or complex values, not {source.dtype}")
    variable = own(record.copy(source._view))._named_after(source)
    variable.requires_grad = True
    return variable._frozen() if np.isscalar(value) else variable


def _check_output(output: Any) -> None:
    if not isinstance(output, TensorBuffer):
        raise GradientError(
            f"the function returned a {type(output).__name__}, which has no gradient. Compute its result "
            "with NumPy's functions, not with float(), item() or the math module."
        )
    if output.size != 1 or output.dtype.kind != "f":
        raise TypeError(
            f"the function must return one real number, but returned {output.dtype} of shape {output.shape}"
        )


def _gradients(output: TensorBuffer, inputs: set[Step]) -> tuple[dict[Step, TensorBuffer], bool]:
    """The gradients of the inputs that the output depends on, and whether anything else in it is tracked."""
    if not output.requires_grad:
        return {}, False
    root = watch.edge_of(output._view)
    steps = ancestors(root.step)
    is_nested = enabled.get() and any(step.name is None and step not in inputs for step in steps)
    between: dict[Step, None] = {}
    for step in steps:
        if step in inputs or any(edge.step in between for edge in step.edges.values()):
            between[step] = None
    with setting(enabled, is_nested):
        flowing = flow(root, seed_for(output, None), between)
        return {step: private_copy(step, g.total()) for step, g in flowing if step in inputs}, is_nested


def value_and_grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that returns `f`'s result, one real number, and its gradient. See `grad`."""
    numbers = (argnums,) if isinstance(argnums, int) else tuple(argnums)

    @functools.wraps(f)
    def evaluated(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise TypeError(f"argnums is {argnums}, but only {len(args)} positional arguments were given")
        given, inputs = list(args), set()
        for number in {number % len(args) for number in numbers}:
            given[number] = _mapped(_variable, args[number])

        def starting_step(variable: TensorBuffer) -> Any:
            inputs.add(step := watch.step_of(variable._view.storage))
            return step

        steps = [_mapped(starting_step, given[number]) for number in numbers]
        with setting(enabled, True):
            output = f(*given, **kwargs)
        _check_output(output)
        found, is_nested = _gradients(output, inputs)  # type: ignore[arg-type]

        def gradient_of(step: Step) -> TensorBuffer:
            gradient = found[step] if step in found else zeros(step)
            return gradient if gradient.ndim else gradient._frozen()

        gradients = _mapped(gradient_of, tuple(steps))
        return output if is_nested else output.detach(), gradients[0] if isinstance(
            argnums, int
        ) else gradients

    return evaluated


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that returns the gradient of `f`, whose result is one real number.

    It is taken with respect to the positional arguments `argnums`: each an array or a number, or lists,
    tuples and dicts of them. No `.grad` changes. Calls nest, for second derivatives.
    """
    both = value_and_grad(f, argnums)
    return functools.wraps(f)(lambda *args, **kwargs: both(*args, **kwargs)[1])
