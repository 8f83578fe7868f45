"""Watching storages: recording a step for each operation on a tracked one, and keeping saved values safe."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from gputensor.core.dtypes import real_dtype
from gputensor.core.errors import GradientError, NoGradient
from gputensor.core.gradient_mode import enabled, no_grad
from gputensor.core.node import Operand
from gputensor.core.operation import Loop
from gputensor.core.overlap import coincide, may_repeat
from gputensor.core.reduction import Reduction
from gputensor.core.rules import IDENTITY, OPERAND_NAMES, PARTIALS, REDUCTIONS, Rule
from gputensor.core.storage import TensorStorage, View, flat_view
from gputensor.lazy import record
from gputensor.lazy.liveness import claim
from gputensor.lazy.loans import is_lent
from gputensor.lazy.pending import lock
from gputensor.tape.constants import saved_copy
from gputensor.tape.steps import RELEASED, Edge, Place, Saved, Spent, Step, nothing

#: Whether any storage has ever been watched. Until then, nobody need look through arguments for one.
has_begun = False


class Watch:
    """The `Watcher` of a storage that is tracked, or that holds saved values."""

    __slots__ = ("began_as_input", "is_argument", "saved", "spent", "step", "storage")

    def __init__(self, storage: TensorStorage) -> None:
        self.storage: Callable[[], Any] = weakref.ref(storage)
        self.step: Step | None = None
        #: Whether it is an input, or was one until a tracked write.
        self.began_as_input = False
        #: Whether `gt.grad` made it, to stand for an argument of the function that it differentiates.
        self.is_argument = False
        self.saved: weakref.WeakSet[Saved] = weakref.WeakSet()
        #: For an input, each `backward` that has come here, with the serial of the step. None until one has.
        self.spent: list[tuple[Spent, int]] | None = None

    def is_tracked(self) -> bool:
        if self.step is not None:
            return enabled.get()
        with lock:
            if self.step is None and not self.saved and self.storage().tape is self:
                self.storage().tape = None
        return False

    def refuse(self, what: str) -> None:
        if self.is_tracked():
            raise NoGradient(what)

    def owned_by(self, tensor: Any) -> None:
        step = self.step
        if step is not None and step.owner() is None and Place.of(tensor._view) == step.place:
            step.name_after(tensor)

    def preserve(self) -> None:
        with lock, no_grad():
            if (step := self.step) is not None and (result := self._result(step)) is not None:
                step.result = lambda: result  # it is about to leave the storage, so this makes no cycle
            copies: dict[Place, View] = {}
            for saved in list(self.saved):
                if saved._view is RELEASED:
                    continue
                if (place := Place.of(saved._view)) not in copies:
                    copies[place] = record.copy(saved._view)
                saved._view = copies[place]
                claim(saved)
            self.saved.clear()

    def before_write(self) -> None:
        with lock:
            if self.spent:
                for spent, serial in self.spent:
                    spent.release_after(serial)
                self.spent.clear()
            if self.saved or (self.step is not None and self.step.needs_result):
                self.preserve()

    def spend(self, latest: Spent, step: Step) -> None:
        """Note the steps that `backward` is going through, to release them when this input is updated."""
        self.spent = self.spent or []
        if len(self.spent).bit_count() == 1:  # now and then, so that many live graphs take no quadratic time
            self.spent = [
                (old, serial) for old, serial in self.spent if old is latest or old.steps - latest.steps
            ]
        self.spent.append((latest, step.serial))

    def _result(self, step: Step) -> Saved | None:
        saved = step.result()
        if saved is None and step.needs_result:
            step.result = weakref.ref(saved := save(step.place.within(self.storage())))
        return saved

    def edge(self, view: View) -> Edge:
        """A use of a view of this tracked storage."""
        assert self.step is not None
        check_dtype(view)
        with lock:
            return Edge(self.step, Place.of(view), self._result(self.step))

    @staticmethod
    def applied(loop: Loop, operands: Sequence[Operand], result: View) -> None:
        places = [place for place, operand in enumerate(operands) if is_tracked(operand)]
        if places and loop.dtype.kind not in "fc":
            for place in places:  # a comparison or a rounding has no gradient, but bits would lose theirs
                check_dtype(operands[place])  # type: ignore[arg-type]
        elif places:
            if loop.op not in PARTIALS:
                raise NoGradient(loop.op.name)
            rules = [((OPERAND_NAMES[place],), PARTIALS[loop.op][place]) for place in places]
            step = note(loop.op.name, result, dict(zip(OPERAND_NAMES, operands, strict=False)), rules)
            step.values["dtypes"] = dict(zip(OPERAND_NAMES, loop.inputs, strict=False))

    def reduced(
        self, reduction: Reduction, source: View, axes: tuple[int, ...], divisor: Any, result: View
    ) -> None:
        if self.is_tracked() and result.dtype.kind not in "fc":
            check_dtype(source)
        elif self.is_tracked():
            key = reduction.op if reduction.kind == "fold" else reduction.kind
            name = key if isinstance(key, str) else _FOLD_NAMES.get(key.name, f"{key.name}.reduce")
            if key not in REDUCTIONS:
                raise NoGradient(name)
            values = {"x": source, "axes": axes, "divisor": divisor}
            step = note(name, result, values, [(("x",), REDUCTIONS[key])])
            step.values["dtypes"] = {"x": reduction.operand}
            step.rule_shape = tuple(1 if axis in axes else n for axis, n in enumerate(source.shape))

    def gathered(self, table: View, distances: View, result: View) -> None:
        if self.is_tracked():
            values = {"table": record.whole_table(table), "distances": distances, "first": table.offset}
            note("gather", result, values, [(("table",), REDUCTIONS["gather"])])

    @staticmethod
    def storing(target: View, value: Operand) -> None:
        storage = target.storage
        if not target.size or (type(value) is View and target.shape == value.shape and _same(target, value)):
            return
        watch: Any = storage.tape
        if is_tracked(value):
            check_dtype(value)  # type: ignore[arg-type]
        from_tracked = is_tracked(value) and target.dtype.kind in "fc"
        is_recorded = from_tracked or is_tracked(target)
        is_computed = watch and watch.step is not None and watch.step.name is not None
        if is_recorded and not (from_tracked or is_computed) and target.covers_storage:
            return watch._refill(target)
        if watch and watch.spent is not None and (is_recorded or is_computed):
            raise GradientError(
                "an input is being updated after backward(), but this write to it, or an earlier one, was "
                "tracked as part of the graph. Initialise and update inputs under `with gt.no_grad():`."
            )
        step = _write_step(target, value, from_tracked) if is_recorded else None
        if watch:
            watch.before_write()
        if step is not None:
            watch_of(storage).step = step

    def _refill(self, target: View) -> None:
        """New data for the whole of an input makes a new input: the old values have no part in its uses."""
        self.before_write()
        old: Any = self.step
        self.step = Step(None, old.place.within(target.storage))
        if (owner := old.owner()) is not None:
            self.step.name_after(owner)


_FOLD_NAMES = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


def _same(a: View, b: View) -> bool:
    return a.dtype == b.dtype and coincide(a, b)


def check_dtype(view: View) -> None:
    """Refuse a view that reads the bits of a tracked storage as other numbers."""
    own = view.storage.dtype
    if view.dtype != own and not (view.dtype.kind in "fc" and real_dtype(view.dtype) == real_dtype(own)):
        raise NoGradient(f"a view of {own} as {view.dtype}")


def _write_step(target: View, value: Any, from_tracked: bool) -> Step:
    check_dtype(target)
    if may_repeat(target.layout):
        raise NoGradient("a write through a view that reaches an element twice")
    storage = target.storage
    before = step_of(storage)
    flat = flat_view(storage)
    whole = before.place.within(storage) if before else target if is_whole(target) else flat
    step = Step("assign", whole)
    step.target = Place.of(target)
    if before is not None:
        if not target.covers_storage:
            step.edges["before"] = edge_of(whole)
        if (owner := before.owner()) is not None:
            step.name_after(owner)
    if from_tracked:
        step.edges["value"] = edge_of(value)
    return step


def watch_of(storage: TensorStorage) -> Watch:
    """Its watcher, made if need be."""
    global has_begun
    with lock:
        if storage.tape is None:
            has_begun = True
            storage.tape = Watch(storage)
            if storage.host is not None:
                storage.host = storage.host[:]  # which ends its mirrors: nothing sees a write through those
        return storage.tape  # type: ignore[return-value]


def step_of(storage: TensorStorage) -> Step | None:
    """What made its values, if their gradient is wanted, even under `no_grad`."""
    return None if storage.tape is None else storage.tape.step


def is_tracked(operand: Any) -> bool:
    """Whether it is a view whose use must be recorded."""
    return type(operand) is View and (watch := operand.storage.tape) is not None and watch.is_tracked()


def edge_of(view: View) -> Edge:
    return watch_of(view.storage).edge(view)


def is_whole(view: View) -> bool:
    """Whether a view can be the `place` of a step."""
    return view.dtype == view.storage.dtype and view.covers_storage and not view.offset


def save(view: View) -> Saved:
    """Keep a view's values as they are now."""
    storage = view.storage
    with lock:
        if storage.shared or (storage.backend is None and (step_of(storage) is None or is_lent(storage))):
            saved = saved_copy(view)  # it can change unseen
        else:
            watch_of(storage).saved.add(saved := Saved(view))
        claim(saved)
    return saved


def saving(value: Any) -> Any:
    """A value, or nested lists and tuples of them, with each view saved."""
    if type(value) in (list, tuple):
        return type(value)(map(saving, value))
    return save(value) if type(value) is View else value


def note(
    name: str, result: View, values: dict[str, Any], rules: Sequence[tuple[tuple[str, ...], Rule]]
) -> Step:
    """Track a new storage, made from `values`. Each rule gives the gradients of those listed with it."""
    step = Step(name, result)
    step.rules = list(rules)
    for operands, rule in rules:
        step.edges.update((each, edge_of(values[each])) for each in operands if is_tracked(values[each]))
        for wanted in rule.names:
            if wanted in values and wanted not in step.values:
                step.values[wanted] = saving(values[wanted])
        step.needs_result |= "result" in rule.names
    with lock:
        watch_of(result.storage).step = step
    return step


def follow(name: str, result: View, source: View) -> None:
    """Give a new storage the gradient of the view that it is a copy of."""
    if is_tracked(source):
        note(name, result, {"x": source}, [(("x",), IDENTITY)])


def make_input(whole: View) -> None:
    """Start tracking a storage."""
    with lock:
        watch = watch_of(whole.storage)
        watch.step, watch.began_as_input = Step(None, whole), True


def forget(storage: TensorStorage) -> None:
    """Stop tracking a storage."""
    watch = watch_of(storage)
    if watch.step is not None:
        watch.step.owner = nothing
    watch.step, watch.spent, watch.began_as_input = None, None, False
