"""Running a primitive's launcher without its Python, by a plan that is made from what it once launched.

A launcher that only launches kernels does the same whenever its views, formulas and constants are alike. So:

1. Those make a key, with the views' offsets, and which of them share a buffer.
2. During the second call with a key, the queue notes each launch. A buffer in it is one of the views', or
   scratch that is back in the pool afterwards. Any other, a transfer or a wait means no plan. Scratch buffers
   that are never in use together become one.
3. Later calls run that plan on their own buffers.
"""

cimport cython

from gputensor.engine.dtypes cimport ITEM_SIZES, UNSUPPORTED, scalar_code, scalar_data
from gputensor.engine.formula cimport Formula, is_wide
from gputensor.engine.plan cimport Plan
from gputensor.engine.queue cimport Queue
from gputensor.engine.storage cimport Backend, View, recordings

from gputensor.engine.plan import Launch, Slot

cdef enum:
    # Past this many keys a launcher starts afresh.
    MAX_PLANS = 4096


cdef int describe(object value, list key, list views) except -1:
    cdef Py_ssize_t first = 0
    cdef View view
    cdef int code
    if type(value) is View:
        view = <View>value
        views.append(view)
        while (<View>views[first]).storage.mem is not view.storage.mem:
            first += 1
        key.append(view.layout)
        key.append(view.offset)
        key.append(first << 5 | view.code << 1 | is_wide(view))
    elif type(value) is Formula:
        key.append((<Formula>value).structure)
        describe((<Formula>value).leaves, key, views)
        describe((<Formula>value).scalars, key, views)
    elif type(value) is list or isinstance(value, tuple):
        key.append(len(value))
        for item in value:
            describe(item, key, views)
    elif (code := scalar_code(value)) != UNSUPPORTED:
        key.append(scalar_data(value)[: ITEM_SIZES[code]])
    else:
        key.append(value.hex() if type(value) is float else value)
    return 0


cdef Py_ssize_t take_place(list scratch, list free, Py_ssize_t nbytes) except -1:
    """A place among a plan's scratch buffers: of those that are `free`, the nearest in size, or a new one."""
    if not free:
        free.append(len(scratch))
        scratch.append(0)
    place = min([(abs(scratch[each] - nbytes), each) for each in free])[1]
    free.remove(place)
    scratch[place] = max(scratch[place], nbytes)
    return place


cdef object plan_of(Backend backend, list launches, list views):
    """The plan that repeats these launches, or False."""
    cdef dict slots = {id(view.storage.mem): Slot.target_buffer(place) for place, view in enumerate(views)}
    cdef dict last_uses = {id(value): launch for launch in launches for value in launch[3]}, places = {}
    cdef list scratch = [], free = [], bound = []
    for launch in launches:
        kernel, groups, group_size, values = launch
        for value in values:
            if id(value) not in slots and hasattr(value, "int_ptr"):
                if not (nbytes := backend.pool.idle_size(value)):
                    return False
                places[id(value)] = take_place(scratch, free, nbytes)
                slots[id(value)] = Slot.scratch(places[id(value)])
        arguments = [value if value is None else slots.get(id(value), value) for value in values]
        bound.append(Launch(kernel, groups, group_size, *arguments))
        free += [places.pop(each) for each in list(places) if last_uses[each] is launch]
    return Plan(backend, bound, scratch)


@cython.final
cdef class planned:
    """Marks a launcher that returns nothing, and whose arguments alone decide what it launches.

    A call needs the lock.
    """

    cdef object launcher
    cdef dict plans

    def __init__(self, launcher):
        self.launcher, self.plans = launcher, {}

    def __call__(self, Backend backend not None, *args):
        cdef Queue commands = backend.commands
        cdef list key = [backend], views = [], launches = []
        if recordings or commands.noted is not None:
            return self.launcher(backend, *args)
        describe(args, key, views)
        frozen = tuple(key)
        known = self.plans.get(frozen)
        if type(known) is Plan:
            (<Plan>known).execute((), views)
        elif known is True:
            commands.noted = launches
            try:
                self.launcher(backend, *args)
                is_whole = commands.noted is launches
            finally:
                commands.noted = None
            self.plans[frozen] = is_whole and plan_of(backend, launches, views)
        else:
            if len(self.plans) >= MAX_PLANS:
                self.plans.clear()
            self.plans.setdefault(frozen, True)
            self.launcher(backend, *args)
