"""Recipes: repeating what a function did for operands like these, without running the function.

A function that composes primitives spends its time on its arguments: checking them, and working out axes,
dtypes and views. That follows from the layouts and dtypes of its arrays and from its other arguments. So:

1. Those make a key. There is none unless every array is on a device, and untracked.
2. The second call with a key is traced (see `trace`). Each view in its steps and in its result is described
   by the operand or the earlier result whose storage it lies in, and its offset from that.
3. Later calls take the same steps on their own operands. Each step asks the router as usual.

A function may be marked `@repeatable` if nothing else decides what it does. The implementations of NumPy's
functions are, and so are the bodies and rules of differentiable ones. One that is marked as one that `tracks`
has recipes for tracked operands too: each step is then taken with gradients on or off, as it was.
"""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.math cimport copysign

from gputensor.engine.dtypes cimport ITEM_SIZES, UNSUPPORTED, scalar_code, scalar_data
from gputensor.engine.graph cimport apply_on, shape_of
from gputensor.engine.handle cimport BORROWED, INLINE, Handle, is_ours, owning, stored_view
from gputensor.engine.layout cimport Layout, as_shape_layout
from gputensor.engine.liveness cimport claim
from gputensor.engine.route cimport choose
from gputensor.engine.settings cimport settings, wants_float_errors
from gputensor.engine.storage cimport TensorStorage, View, is_tracked, new_storage, new_view, recordings
from gputensor.engine.trace cimport is_tracing, tracer

import functools
import weakref
from types import FunctionType

import numpy as np

from gputensor.core.device import Device
from gputensor.core.gradient_mode import enabled
from gputensor.core.operation import Loop, Op
from gputensor.core.reduction import Reduction
from gputensor.engine import graph, hooks

cdef enum:
    # A function has this many recipes at most. Past that it starts afresh.
    MAX_RECIPES = 4096
    # A call with more arrays than this, or a trace with more steps, is not worth keeping.
    MAX_OPERANDS = 32
    MAX_STEPS = 256
    # A trace may be spoiled by chance, as when an operand goes to the host. After this many, it is no chance.
    MAX_TRIES = 3

# The arguments that are equal only if they mean the same, given their type.
cdef frozenset CONSTANTS = frozenset(
    {int, bool, str, bytes, type(None), type(...), type, FunctionType}
    | {Layout, Loop, Op, Reduction, Device, np.ufunc}
    | {type(np._NoValue), *[type(np.dtype(letter)) for letter in "?bhilqBHILQefdFD"]}
)
cdef object TRACKED = object(), is_enabled = enabled
# The steps of the trace that is being made. They must keep no memory alive, so in their views each storage is
# replaced by its *token*, an empty one that only tells it from the others.
cdef list noted_steps = []
cdef object tokens = weakref.WeakKeyDictionary()


cdef bint describe(object value, list key, list arrays, list views, bint tracks) except -1:
    """Add an argument to a key, and its arrays to the operands.

    Returns False if a key cannot stand for it.
    """
    cdef View view, other
    cdef Py_ssize_t place
    cdef int code, marks = -1
    kind = type(value)
    if value is None or kind is str or kind is Layout:  # nothing else in a key equals these
        key.append(value)
        return True
    if is_ours(value):
        marks = (<Handle>value).marks
        if marks & INLINE:
            return False
        view = stored_view(<Handle>value)
    elif kind is View:
        view = <View>value
    else:
        key.append(kind)
        if isinstance(value, tuple) or kind is list:
            key.append(len(value))
            for item in value:
                if len(key) > 16 * MAX_OPERANDS or not describe(item, key, arrays, views, tracks):
                    return False
        elif kind is slice:
            return describe((value.start, value.stop, value.step), key, arrays, views, tracks)
        elif kind is float:
            key += (value, copysign(1, value))
            return value == value
        elif kind is Device:  # whose own hash is slow
            key.append(id(value))
        elif kind in CONSTANTS:
            key.append(value)
            return kind is not FunctionType or value.__closure__ is None
        elif (code := scalar_code(value)) != UNSUPPORTED:
            key.append(scalar_data(value)[: ITEM_SIZES[code]])
        else:
            return False
        return True
    if view.storage.backend is None:
        return False
    if is_tracked(view.storage):
        if not tracks:
            return False
        key.append(TRACKED)
    if not view.layout.size or len(views) == MAX_OPERANDS:
        return False
    for place, other in enumerate(views):
        if other.storage is view.storage:
            distance = view.offset * ITEM_SIZES[view.code] - other.offset * ITEM_SIZES[other.code]
            key += (place, distance, arrays[place] is value)
            break
    is_whole = not view.offset and view.layout.size == view.storage.size
    key.append(marks * 1024 | view.code << 5 | view.storage.code << 1 | is_whole)
    key.append(view.layout)
    key.append(view.storage.backend)
    arrays.append(value)
    views.append(view)
    return True


@cython.final
cdef class Part:
    """A view, given by the `slot` that has its storage, and the bytes from that slot's own first element."""

    cdef Py_ssize_t slot, distance
    cdef object dtype
    cdef int code
    cdef Layout layout
    # For an array: its marks, and its base if it has one, which is an `Argument` or another part.
    cdef bint is_array
    cdef int marks
    cdef object base


@cython.final
cdef class Argument:
    """One of the call's own arrays."""

    cdef Py_ssize_t place


@cython.final
cdef class Sequence:
    """A list or a tuple with views in it."""

    cdef object make
    cdef list items


cdef TensorStorage token_of(TensorStorage storage):
    if storage not in tokens:
        tokens[storage] = token = new_storage(storage.size, storage.dtype, storage.code, None)
        tokens[token] = None
    return tokens[storage] or storage


cdef object with_tokens(object value):
    cdef View view
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))([with_tokens(item) for item in value])
    if type(value) is not View:
        return value
    view = <View>value
    return new_view(token_of(view.storage), view.dtype, view.code, view.layout, view.offset)


def _note_step(function, tuple arguments, result):
    for each in views_in(result):
        if type(each) is not View or (<View>each).storage.backend is None:
            tracer.spoiled = True  # values in host memory can be read and changed unseen
    if not tracer.spoiled:
        noted_steps.append((function, with_tokens(arguments), with_tokens(result), is_enabled.get()))


hooks.note_step = _note_step


class Unrepeatable(Exception):
    """A trace has met something that a recipe cannot describe."""


cdef object template(object value, list arrays, list slots, dict last_uses, Py_ssize_t step):
    """A step's argument or a result, with a description in place of each array and view."""
    cdef Part part
    cdef Argument argument
    cdef Sequence sequence
    cdef View view, slot
    cdef Py_ssize_t place
    if type(value) is FunctionType and value.__closure__:
        raise Unrepeatable
    if isinstance(value, (list, tuple)):
        sequence = Sequence()
        sequence.make = getattr(value, "_make", type(value))
        sequence.items = [template(item, arrays, slots, last_uses, step) for item in value]
        is_constant = all([new is old for new, old in zip(sequence.items, value)])
        return value if is_constant and type(value) is not list else sequence
    if not (is_ours(value) or type(value) is View):
        if not (type(value) in CONSTANTS or isinstance(value, (float, complex, np.generic))):
            raise Unrepeatable  # it might hold an array, or be changed by whoever gets it
        return value
    for place, each in enumerate(arrays):
        if each is value:
            argument = Argument()
            argument.place = place
            return argument
    part, view = Part(), value if type(value) is View else stored_view(value)
    token = token_of(view.storage)
    # From the end, since a step may return its operand, this time, in place of a copy.
    for place in range(len(slots) - 1, -1, -1):
        slot = slots[place]
        if slot.storage is token:
            break
    else:
        raise Unrepeatable
    if view.code != slot.code and ITEM_SIZES[slot.code] % ITEM_SIZES[view.code]:
        raise Unrepeatable  # whether it can be such a view depends on the slot's offset
    last_uses[place] = step
    part.slot, part.dtype, part.code, part.layout = place, view.dtype, view.code, view.layout
    part.distance = view.offset * ITEM_SIZES[view.code] - slot.offset * ITEM_SIZES[slot.code]
    if type(value) is not View:
        part.is_array, part.marks = True, (<Handle>value).marks
        if value.label is not None or part.marks & BORROWED:
            raise Unrepeatable
        if (<Handle>value).parent is not None:
            base = arrays[place] if place < len(arrays) else (<Handle>value).parent
            if type(base) is View:
                base = (<Handle>value).parent
            part.base = template(base, arrays, slots, last_uses, step)
    return part


cdef object instance(object value, list arrays, list slots):
    """What a template stands for in this call."""
    cdef Part part
    cdef View view
    cdef Handle array
    if type(value) is Argument:
        return arrays[(<Argument>value).place]
    if type(value) is Sequence:
        items = instances((<Sequence>value).items, arrays, slots)
        return items if (<Sequence>value).make is tuple else (<Sequence>value).make(items)
    if type(value) is not Part:
        return value
    part = <Part>value
    view = slots[part.slot]
    cdef Py_ssize_t offset = (view.offset * ITEM_SIZES[view.code] + part.distance) // ITEM_SIZES[part.code]
    view = new_view(view.storage, part.dtype, part.code, part.layout, offset)
    if not part.is_array:
        return view
    cdef Handle base = instance(part.base, arrays, slots)  # first, so that the tape takes it for the owner
    array = owning(view)
    array.marks, array.parent = part.marks, base if base is None or base.parent is None else base.parent
    return array


cdef tuple instances(list templates, list arrays, list slots):
    cdef Py_ssize_t place
    cdef tuple values = PyTuple_New(len(templates))
    for place in range(len(templates)):
        value = instance(templates[place], arrays, slots)
        Py_INCREF(value)
        PyTuple_SET_ITEM(values, place, value)
    return values


@cython.final
cdef class Elementwise:
    """The commonest step, with all but its operands worked out."""

    cdef object loop, order, home
    cdef Layout shape

    def __init__(self, loop, tuple operands not None, shape, order, home):
        self.loop, self.order, self.home = loop, order, home
        self.shape = shape_of(operands) if shape is None else as_shape_layout(shape)

    cdef View take(self, tuple operands):
        backend = choose(operands, self.shape.size, self.home, self.loop if self.shape.size else None, None)
        return apply_on(backend, self.loop, operands, self.shape, self.order, self.home)


cdef inline tuple views_in(object result):
    return () if result is None else result if type(result) is tuple else (result,)


@cython.final
cdef class Recipe:
    """For each step: its function, the template of its arguments, the slots that it is the last to use, and
    whether gradients are on."""

    cdef list steps
    cdef object result

    def __init__(self, list noted, result, list arrays, list views):
        cdef list slots = with_tokens(views), steps = []
        cdef dict last_uses = {}
        for number, (function, arguments, made, is_on) in enumerate(noted):
            if function is graph.elementwise:
                function, arguments = Elementwise(*arguments), arguments[1]
            templates = [template(each, arrays, slots, last_uses, number) for each in arguments]
            steps.append((function, templates, [], is_on))
            for each in views_in(made):
                last_uses[len(slots)] = number + 1
                slots.append(each)
        self.result = template(result, arrays, slots, last_uses, len(noted))
        if len(noted) > MAX_STEPS or isinstance(result, np.generic):
            raise Unrepeatable
        for slot, number in last_uses.items():
            if slot >= len(views) and number < len(noted):
                steps[number][2].append(slot)
        self.steps = steps

    cdef object follow(self, list arrays, list slots, bint tracks):
        # A result is held until its last use, so that a write before then does not change it.
        cdef Py_ssize_t place, operands = len(slots)
        cdef list templates, finished
        cdef View view
        was_on = is_on = is_enabled.get() if tracks else None
        try:
            for function, templates, finished, wanted in self.steps:
                if tracks and wanted is not is_on:
                    is_enabled.set(is_on := wanted)
                arguments = instances(templates, arrays, slots)
                for place in finished:
                    (<View>slots[place]).storage.let_go()
                    slots[place] = None
                if type(function) is Elementwise:
                    made = (<Elementwise>function).take(arguments)
                else:
                    made = function(*arguments)
                for view in views_in(made):
                    view.storage.hold()
                    slots.append(view)
                    claim(view.storage)
            arguments = made = view = None
            return instance(self.result, arrays, slots)
        finally:
            if is_on is not was_on:
                is_enabled.set(was_on)
            for view in slots[operands:]:
                if view is not None:
                    view.storage.let_go()


cdef class Repeatable:
    """A function, and by each key its recipe, or how often it has been called with no recipe to show."""

    cdef object function
    cdef dict recipes
    cdef bint tracks
    cdef dict __dict__

    def __init__(self, function, bint tracks=False):
        self.function, self.recipes, self.tracks = function, {}, tracks
        functools.update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        cdef list key = [settings.min_device_size, settings.numpy_scalars + settings.marked_numpy_scalars]
        cdef list arrays = [], views = []
        cdef bint has_key = not (recordings or is_tracing() or settings.requires_grad or wants_float_errors())
        for value in args:
            has_key = has_key and describe(value, key, arrays, views, self.tracks)
        for name, value in kwargs.items():
            key.append(name)
            has_key = has_key and describe(value, key, arrays, views, self.tracks)
        if not (has_key and views):
            return self.function(*args, **kwargs)
        if self.tracks:
            key.append(is_enabled.get())
        frozen = tuple(key)
        known = self.recipes.get(frozen, 0)
        if type(known) is Recipe:
            result = (<Recipe>known).follow(arrays, views, self.tracks)
        elif known > MAX_TRIES or tracer.thread:
            return self.function(*args, **kwargs)
        else:
            if len(self.recipes) >= MAX_RECIPES:
                self.recipes.clear()
            self.recipes[frozen] = known + 1
            if not known:  # a key that comes only once is not worth a trace
                return self.function(*args, **kwargs)
            result = self.trace(frozen, args, kwargs, arrays, views)
        return result

    cdef object trace(self, tuple key, tuple args, dict kwargs, list arrays, list views):
        tracer.thread, tracer.paused, tracer.spoiled = PyThread_get_thread_ident(), False, False
        try:
            result = self.function(*args, **kwargs)
            if not tracer.spoiled:
                try:
                    self.recipes[key] = Recipe(noted_steps, result, arrays, views)
                except Unrepeatable:
                    pass
        finally:
            noted_steps.clear()
            tokens.clear()
            tracer.thread = 0
        return result

    def __reduce__(self):
        return self.__qualname__

    def count_recipes(self):
        return sum([type(each) is Recipe for each in self.recipes.values()])


repeatable = Repeatable
