"""The backward pass. Rules are array code, so it fuses, runs on any back end, and can itself be tracked."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gputensor.autograd.algebra import widened
from gputensor.autograd.sums import Sum, fitted, private_copy, zeros
from gputensor.core.errors import GradientError, NoGradient
from gputensor.core.gradient_mode import enabled, internal, no_grad, setting
from gputensor.core.operation import loop_of
from gputensor.core.ops import ADD
from gputensor.core.rules import IDENTITY, Rule, rule_of
from gputensor.core.sizes import CACHE_SIZE
from gputensor.dispatch.operands import as_tensor, own
from gputensor.engine import graph, hooks, tape
from gputensor.engine.backflow import Keeper, apply_rules
from gputensor.engine.recipes import repeatable
from gputensor.engine.recording import recordings
from gputensor.engine.route import least_large_size
from gputensor.engine.steps import Edge, Saved, Spent, Step, ancestors
from gputensor.engine.storage import View
from gputensor.replay import replayed
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.creators import tensor_of

Hook = Callable[[TensorBuffer, TensorBuffer], Any]
_hooks: ContextVar[tuple[Hook, ...]] = ContextVar("backward_hooks", default=())


class _Hooked(AbstractContextManager["_Hooked"]):
    def __init__(self, function: Hook) -> None:
        self._call: Hook = lambda node, gradient: function(node, gradient)  # one function may be added twice
        _hooks.set((*_hooks.get(), self._call))

    def remove(self) -> None:
        _hooks.set(tuple(hook for hook in _hooks.get() if hook is not self._call))

    def __exit__(self, *error: Any) -> None:
        self.remove()


def backward_hook(fn: Hook | None) -> Any:
    """Have this thread's backward passes call `fn(node, gradient)` for each array, from the output back.

    It lasts to the end of a `with` block around the call, or until `remove()` on what it returns.
    None removes every hook.
    """
    if fn is None:
        _hooks.set(())
        return None
    if not callable(fn):
        raise TypeError(f"backward_hook takes a function of a node and its gradient, not {type(fn).__name__}")
    return _Hooked(fn)


def _tracked_copy(view: View, edges: dict[str, Edge], rule: Rule) -> TensorBuffer:
    with no_grad():
        copy = graph.copy(view)
    step = tape.note("copy", copy, {}, [])
    step.edges, step.rules = edges, [((name,), rule) for name in edges]
    return own(copy)


def _loaded(value: Any, edge: Edge | None = None) -> Any:
    """What was saved, as arrays. For a second derivative, it is tracked as it was when it was saved."""
    if type(value) in (list, tuple):
        return type(value)(map(_loaded, value))
    if type(value) is not Saved:
        return value
    view = value.load()
    if enabled.get() and edge is not None:
        return _tracked_copy(view, {"x": edge}, IDENTITY)
    if tape.is_tracked(view):  # but was not then
        with no_grad():
            view = graph.copy(view)
    return own(view)


def _argument(name: str, step: Step, g: TensorBuffer, operand: str) -> Any:
    if name in ("shape", "layout") and name not in step.values:
        layout = step.edges[operand].place.layout
        return layout.shape if name == "shape" else layout
    if name not in ("g", "result"):
        value = _loaded(step.values[name], step.edges.get(name))
        dtype = step.values.get("dtypes", {}).get(name)
        return as_tensor(value, dtype) if isinstance(value, TensorBuffer) else value
    value = g if name == "g" else _loaded(saved := step.result(), Edge(step, step.place, saved))
    if name == "result" and "others" in step.values:
        return value, *_loaded(step.values["others"])
    return value if step.rule_shape is None else value.reshape(step.rule_shape)


def _refusing(step: Step, g: TensorBuffer, gradient: Any) -> Any:
    """A gradient from a rule that holds only once: differentiating it again raises."""

    def refuse() -> None:
        raise NoGradient(f"the gradient of {step.name}")

    edges = {**step.edges, "g": tape.edge_of(g._view)} if g.requires_grad else step.edges
    return None if gradient is None else _tracked_copy(as_tensor(gradient)._view, edges, rule_of(refuse))


def _as_arrays(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_as_arrays, value))
    return own(value) if type(value) is View else value


@lru_cache(CACHE_SIZE)
def _runner(rule: Rule) -> Callable[..., list[Any]]:
    """`_run_rule` for one rule, with recipes of its own."""
    run = partial(_run_rule, rule)
    return run if getattr(rule.function, "__closure__", None) else repeatable(run)


def _run_rule(rule: Rule, values: list[Any], dtypes: Any, shape: Any, wanted: list[Any]) -> list[Any]:
    """A rule's gradients, each `fitted` to its item of `wanted`. It takes views in place of arrays."""
    arguments = _as_arrays(values)
    for place, name in enumerate(rule.names):
        if isinstance(value := arguments[place], TensorBuffer):
            is_reshaped = shape is not None and name in ("g", "result")
            arguments[place] = value.reshape(shape) if is_reshaped else as_tensor(value, dtypes[place])
    returned = rule.function(*map(widened, arguments))
    gradients = returned if len(wanted) > 1 else (returned,)
    return [each and fitted(gradient, *each) for gradient, each in zip(gradients, wanted, strict=True)]


_apply_rules = partial(apply_rules, _runner)


def _apply_tracked_rules(step: Step, g: TensorBuffer, sums: dict[Step, Sum]) -> None:
    """Pass a gradient that will itself be differentiated on to a step's operands."""
    for operands, rule in step.rules:
        wanted = [name for name in operands if name in step.edges and step.edges[name].step in sums]
        if not wanted:
            continue
        with setting(enabled, not rule.once):
            returned = rule.function(*(widened(_argument(name, step, g, wanted[0])) for name in rule.names))
        for name, gradient in zip(operands, returned if len(operands) > 1 else (returned,), strict=True):
            if name in wanted:
                if rule.once:
                    gradient = _refusing(step, g, gradient)
                sums[step.edges[name].step].add(step.edges[name].place, gradient)


def _undo_write(step: Step, total: Sum, sums: dict[Step, Sum]) -> None:
    """The value gets the gradient of where it went, and what was there before gets the rest."""
    assert step.target is not None
    value, before = (
        edge if edge and edge.step in sums else None for edge in map(step.edges.get, ("value", "before"))
    )
    part = total.part(step.target)
    written = own(graph.copy(part._view)) if value and before else part
    if before:
        part[...] = 0
        sums[before.step].take(total)
    if value:
        sums[value.step].add(value.place, written)


def flow(root: Edge, seed: TensorBuffer, steps: Collection[Step], visit: Callable[[Step, Sum], None]) -> None:
    """Visit each of these steps, which are given oldest first, with its finished gradient, newest first."""
    sums = dict(zip(steps, map(Sum, steps), strict=True))
    pass_on: Callable[..., None] = _apply_tracked_rules if enabled.get() else _apply_rules
    users_hooks, users_context = _hooks.get(), copy_context()
    with np.errstate(all="ignore"), setting(internal, True):
        if root.step in sums:
            sums[root.step].add(root.place, seed)
        while sums:
            step, total = sums.popitem()
            for hook in users_hooks:
                users_context.run(_call_hook, hook, step, total)
            visit(step, total)
            if step.target is not None:
                _undo_write(step, total, sums)
            elif step.rules:
                pass_on(step, total.total(), sums)


@no_grad()
def _call_hook(hook: Hook, step: Step, total: Sum) -> None:
    if hook in _hooks.get():  # else it has removed itself
        hook(tensor_of(step), private_copy(step, total.total()))


def seed_for(output: TensorBuffer, gradient: Any) -> TensorBuffer:
    """The gradient of the output itself: a copy of what was given, or ones."""
    backend = output._view.storage.backend
    if gradient is None and output.size == 1 and backend is not None and backend.patience:
        # It is made beside the output, since a rule has no recipe for an operand in host memory.
        first = graph.positions((least_large_size() or 1,), backend.device).strided(
            output.shape, output.element_strides
        )
        loop = loop_of(ADD, (output.dtype,) * 2, output.dtype)
        return own(graph.elementwise(loop, (first, output.dtype.type(1))))
    if gradient is None:
        return own(graph.fill(output.dtype.type(1), output.shape, output._view.storage.home))
    seed = as_tensor(gradient)
    if seed.shape not in (output.shape, ()):
        raise ValueError(f"the gradient must have the output's shape {output.shape}, not {seed.shape}")
    if seed.dtype.kind == "c" and output.dtype.kind != "c":
        raise TypeError(f"the gradient of a {output.dtype} output cannot be complex")
    return own(graph.copy(seed._view, output.dtype, home=output._view.storage.home))


def _keep(owner: Any, step: Step, g: TensorBuffer, may_take: bool) -> None:
    """Add a step's gradient to the `grad` of its array, which `may_take` its memory if it has none."""
    if recordings:
        replayed.before_adding(owner)
    if owner._grad is not None:
        np.add(owner._grad, g, out=owner._grad)
    else:
        owner._grad = own(g._view) if may_take else private_copy(step, g)


def _backward(output: TensorBuffer, gradient: Any, retain_graph: bool) -> None:
    if not output.requires_grad:
        raise GradientError(
            "backward() needs a tracked array. Make its inputs with requires_grad=True, and compute it "
            "outside gt.no_grad(), in a floating dtype."
        )
    root = tape.edge_of(output._view)
    steps = ancestors(root.step)
    for step in steps:  # before any gradient changes
        step.check_saved()
    replayed.before_backward(steps)
    keeper = Keeper(steps, Spent(() if retain_graph else steps), _keep)
    with no_grad():
        flow(root, seed_for(output, gradient), steps, keeper)
    replayed.after_backward()


hooks.backward, hooks.zero_gradient = _backward, zeros
