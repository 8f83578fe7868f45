"""Watching storages: recording a step for each operation on a tracked one, and keeping saved values safe."""

cimport cython
from cpython.contextvars cimport get_value

from gputensor.engine.dtypes cimport COMPLEX128, COMPLEX64, FLOAT32, FLOAT64, ITEM_SIZES, is_inexact
from gputensor.engine.graph cimport copy
from gputensor.engine.handle cimport Handle, view_of
from gputensor.engine.lock cimport engine_lock
from gputensor.engine.overlap cimport coincide
from gputensor.engine.placement cimport borrow
from gputensor.engine.steps cimport new_edge, new_step, place_of, released, same_place
from gputensor.engine.storage cimport IN_CALL, LENT, SHARED, covers_storage, flat_view
from gputensor.engine.trace cimport spoil_trace

import weakref

from numpy import ndarray

from gputensor.core.dtypes import is_supported
from gputensor.core.errors import GradientError, NoGradient
from gputensor.core.gradient_mode import enabled, no_grad
from gputensor.core.rules import IDENTITY, OPERAND_NAMES, PARTIALS, REDUCTIONS
from gputensor.engine.constants import saved_copy
from gputensor.engine.graph import whole_table
from gputensor.engine.steps import nothing

cdef object reference = weakref.ref, is_enabled = enabled
cdef tuple NAMES = tuple(OPERAND_NAMES)
cdef dict FOLD_NAMES = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


cdef inline bint is_power_of_two(Py_ssize_t n) noexcept:
    return n and not n & (n - 1)


@cython.final
cdef class Watch(Watcher):
    """The `Watcher` of a storage that is tracked, or that holds saved values.

    - `began_as_input`: whether it is an input, or was one until a tracked write.
    - `is_argument`: whether `gt.grad` made it, to stand for an argument of the function it differentiates.
    - `spent`: for an input, each `backward` that has come here, with the step's serial. None until one has.
    """

    cpdef bint is_tracked(self) except -1:
        cdef TensorStorage storage
        if self.step is not None:
            return get_value(is_enabled)
        while self.saved and self.saved[-1]() is None:
            self.saved.pop()
        if not self.saved and (storage := self.storage()) is not None and storage.tape is self:
            storage.tape = None
        return False

    def refuse(self, what):
        """Raise if it is tracked: its values are going where no gradient can follow."""
        if self.is_tracked():
            raise NoGradient(what)

    cdef owned_by(self, object tensor, View view):
        cdef Step step = self.step
        if step is not None and same_place(step.place, view) and step.owner() is None:
            step.name_after(tensor)

    cpdef preserve(self):
        """Copy the values that are saved for gradients, since the storage may change unseen."""
        cdef Step step = self.step
        cdef Saved saved
        cdef dict copies = {}
        with engine_lock:
            if step is not None and (saved := self.result_of(step)) is not None:
                step.result = _constant(saved)  # it is about to leave the storage, so this makes no cycle
            for each in list(self.saved):
                if (saved := each()) is not None and saved.view is not released:
                    if (place := place_of(saved.view)) not in copies:
                        with no_grad():
                            copies[place] = copy(saved.view)
                    saved.replace(copies[place])
            self.saved = []

    cpdef before_write(self):
        if self.spent or self.saved or (self.step is not None and (<Step>self.step).needs_result):
            with engine_lock:
                for spent, serial in self.spent or ():
                    spent.release_after(serial)
                if self.spent:
                    self.spent.clear()
                self.preserve()

    def spend(self, latest, Step step not None):
        """Note the steps that `backward` is going through, to release them when this input is updated."""
        if self.spent is None:
            self.spent = []
        if is_power_of_two(len(self.spent)):  # now and then, so that many live graphs take no quadratic time
            steps = latest.steps
            self.spent = [(old, serial) for old, serial in self.spent if old is latest or old.steps - steps]
        self.spent.append((latest, step.serial))

    cdef Saved result_of(self, Step step):
        cdef Saved saved = step.result()
        if saved is None and step.needs_result:
            saved = save(step.place.within(self.storage()))
            step.result = reference(saved)
        return saved

    cdef applied(self, object loop, tuple operands, View result):
        cdef int place
        cdef list places = [place for place in range(len(operands)) if is_tracked(operands[place])]
        if places and not is_inexact(result.code):
            for place in places:  # a comparison or a rounding has no gradient, but bits would lose theirs
                check_dtype(operands[place])
        elif places:
            if (partials := PARTIALS.get(loop.op)) is None:
                raise NoGradient(loop.op.name)
            rules = [((NAMES[place],), partials[place]) for place in places]
            step = note(loop.op.name, result, dict(zip(NAMES, operands)), rules)
            step.values["dtypes"] = dict(zip(NAMES, loop.inputs))

    cdef reduced(self, object reduction, View source, tuple axes, object divisor, View result):
        if self.is_tracked() and not is_inexact(result.code):
            check_dtype(source)
        elif self.is_tracked():
            key = reduction.op if reduction.kind == "fold" else reduction.kind
            name = key if isinstance(key, str) else FOLD_NAMES.get(key.name, f"{key.name}.reduce")
            if key not in REDUCTIONS:
                raise NoGradient(name)
            values = {"x": source, "axes": axes, "divisor": divisor}
            step = note(name, result, values, [(("x",), REDUCTIONS[key])])
            step.values["dtypes"] = {"x": reduction.operand}
            step.rule_shape = tuple([1 if axis in axes else n for axis, n in enumerate(source.shape)])

    cdef gathered(self, View table, View distances, View result):
        if self.is_tracked():
            values = {"table": whole_table(table), "distances": distances, "first": table.offset}
            note("gather", result, values, [(("table",), REDUCTIONS["gather"])])

    cdef storing(self, View target, object value):
        cdef Watch watch = <Watch>target.storage.tape
        cdef Step step = None
        if not target.layout.size:
            return
        if type(value) is View and (<View>value).code == target.code and coincide(target, value):
            return
        if is_tracked(value):
            check_dtype(value)
        cdef bint from_tracked = is_tracked(value) and is_inexact(target.code)
        cdef bint is_recorded = from_tracked or is_tracked(target)
        cdef bint is_computed = watch is not None and watch.step is not None and watch.step.name is not None
        if is_recorded and not (from_tracked or is_computed):
            if covers_storage(target, ITEM_SIZES[target.code]):
                return watch.refill(target)
        if watch is not None and watch.spent is not None and (is_recorded or is_computed):
            raise GradientError(
                "an input is being updated after backward(), but this write to it, or an earlier one, was "
                "tracked as part of the graph. Initialise and update inputs under `with gt.no_grad():`."
            )
        if is_recorded:
            step = write_step(target, value, from_tracked)
        if watch is not None:
            watch.before_write()
        if step is not None:
            watch_of(target.storage).step = step

    cdef refill(self, View target):
        """New data for the whole of an input makes a new input: the old values have no part in its uses."""
        self.before_write()
        cdef Step old = self.step, new = new_step(None, old.place.within(target.storage))
        self.step = new
        if (owner := old.owner()) is not None:
            new.name_after(owner)


def _constant(value):
    return lambda: value


cdef inline int real_code(int code) noexcept:
    return FLOAT32 if code == COMPLEX64 else FLOAT64 if code == COMPLEX128 else code


cpdef check_dtype(View view):
    """Refuse a view that reads the bits of a tracked storage as other numbers."""
    cdef int own = view.storage.code
    if view.code != own and not (is_inexact(view.code) and real_code(view.code) == real_code(own)):
        raise NoGradient(f"a view of {view.storage.dtype} as {view.dtype}")


cdef Step write_step(View target, object value, bint from_tracked):
    check_dtype(target)
    if target.layout.repeats:
        raise NoGradient("a write through a view that reaches an element twice")
    cdef TensorStorage storage = target.storage
    cdef Step before = step_of(storage)
    if before is not None:
        everything = before.place.within(storage)
    else:
        everything = target if is_whole(target) else flat_view(storage)
    cdef Step step = new_step("assign", everything)
    step.target = place_of(target)
    if before is not None:
        if not covers_storage(target, ITEM_SIZES[target.code]):
            step.edges["before"] = edge_of(everything)
        if (owner := before.owner()) is not None:
            step.name_after(owner)
    if from_tracked:
        step.edges["value"] = edge_of(value)
    return step


cpdef Watch watch_of(TensorStorage storage):
    """Its watcher, made if need be."""
    cdef Watch watch
    if storage.tape is None:
        watch = Watch.__new__(Watch)
        watch.storage, watch.saved = reference(storage), []
        if storage.tape is None:  # making it may have collected garbage, and so let another thread run
            storage.tape = watch
    return <Watch>storage.tape


cpdef Step step_of(TensorStorage storage):
    """What made its values, if their gradient is wanted, even under `no_grad`."""
    return None if storage.tape is None else storage.tape.step


cpdef bint is_tracked(object operand) except -1:
    """Whether it is a view whose use must be recorded."""
    if type(operand) is not View:
        return False
    cdef Watcher watch = (<View>operand).storage.tape
    return watch is not None and watch.is_tracked()


def any_tracked(*values):
    """Whether using any of these arrays or views, or of those in lists and tuples, must be recorded."""
    for value in values:
        if isinstance(value, Handle):
            if (<Handle>value).stored is not None and is_tracked(view_of(value)):
                return True
        elif any_tracked(*value) if type(value) is list or type(value) is tuple else is_tracked(value):
            return True
    return False


cpdef object as_views(object value):
    """A value, or nested lists and tuples of them, with a view in place of each array."""
    if isinstance(value, Handle):
        return view_of(value)
    if type(value) is list or type(value) is tuple:
        return type(value)([as_views(each) for each in value])
    return borrow(value) if isinstance(value, ndarray) and is_supported(value.dtype) else value


cdef object loading(object value):
    """The reverse of `saving`."""
    if type(value) is list or type(value) is tuple:
        return type(value)([loading(each) for each in value])
    return (<Saved>value).load() if isinstance(value, Saved) else value


def tracked_names(dict values not None):
    """The names of the tracked values, whose dtypes it checks."""
    cdef list names = []
    for name, value in values.items():
        if is_tracked(value):
            check_dtype(value)
            names.append(name)
        elif (type(value) is list or type(value) is tuple) and any_tracked(*value):
            names.append(name)
    return tuple(names)


def is_new_whole(View view not None, dict values not None):
    """Whether a result can be the `place` of a step that made it from these values."""
    for value in values.values():
        if type(value) is View and (<View>value).storage is view.storage:
            return False
    return is_whole(view)


cpdef Edge edge_of(View view):
    """A use of a view of a tracked storage."""
    cdef Watch watch = watch_of(view.storage)
    check_dtype(view)
    with engine_lock:
        return new_edge(<Step?>watch.step, place_of(view), watch.result_of(watch.step))


cpdef bint is_whole(View view) except -1:
    """Whether a view can be the `place` of a step."""
    return view.code == view.storage.code and covers_storage(view, ITEM_SIZES[view.code]) and not view.offset


cdef Saved save(View view):
    """Keep a view's values as they are now."""
    cdef TensorStorage storage = view.storage
    cdef Saved saved
    cdef Watch watch
    with engine_lock:
        is_lent = storage.pins[<int>LENT] or storage.pins[<int>IN_CALL]
        if storage.pins[<int>SHARED] or (storage.backend is None and (step_of(storage) is None or is_lent)):
            return saved_copy(view)  # it can change unseen
        saved = Saved(view)
        watch = watch_of(storage)
        if is_power_of_two(len(watch.saved)):
            watch.saved = [each for each in watch.saved if each() is not None]
        watch.saved.append(reference(saved))
    return saved


cpdef object saving(object value):
    """A value, or nested lists and tuples of them, with each view saved."""
    if type(value) is list or type(value) is tuple:
        return type(value)([saving(each) for each in value])
    return save(value) if type(value) is View else value


cpdef Step note(object name, View result, dict values, list rules):
    """Track a new storage, made from `values`. Each rule gives the gradients of those listed with it."""
    cdef Step step = new_step(name, result)
    spoil_trace()
    step.rules = rules
    for operands, rule in rules:
        for each in <tuple>operands:
            if is_tracked(values[each]):
                step.edges[each] = edge_of(values[each])
        for wanted in <tuple>rule.names:
            if wanted in values and wanted not in step.values:
                step.values[wanted] = saving(values[wanted])
            step.needs_result |= wanted == "result"
    watch_of(result.storage).step = step
    return step


def note_call(name, View result not None, tuple names not None, tuple values not None, rules, others):
    """`note`, as a step of a trace. `others` are the call's further results, or None."""
    cdef Step step = note(name, result, dict(zip(names, values)), list(rules))
    if others is not None and step.needs_result:
        step.values["others"] = saving(others)


def follow(name, View result not None, View source not None):
    """Give a new storage the gradient of the view that it is a copy of."""
    if is_tracked(source):
        note(name, result, {"x": source}, [(("x",), IDENTITY)])


def make_input(View whole not None):
    """Start tracking a storage."""
    cdef Watch watch = watch_of(whole.storage)
    watch.step, watch.began_as_input = new_step(None, whole), True


def forget(TensorStorage storage not None):
    """Stop tracking a storage."""
    cdef Watch watch = watch_of(storage)
    if watch.step is not None:
        watch.step.owner = nothing
    watch.step, watch.spent, watch.began_as_input = None, None, False
