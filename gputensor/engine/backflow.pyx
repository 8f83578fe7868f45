"""The loop of a backward pass. `autograd` has the rules, and all that is unusual.

1. Each step that the gradient is wanted for has a `Total`, and the newest that is left is finished.
2. Its rules run, and what each gives is added to the total of the step that its operand came from.
3. `Keeper` binds a finished total to the `grad` of the step's array, if that is alive.
"""

cimport cython

from gputensor.engine.handle cimport WRITEABLE, Handle, extras_of, owning, view_of
from gputensor.engine.layout cimport canonical
from gputensor.engine.lock cimport engine_lock
from gputensor.engine.steps cimport Edge, Place, Step
from gputensor.engine.storage cimport View, recordings
from gputensor.engine.tape cimport Watch, is_whole, loading, watch_of


cdef class Total:
    """The sum so far of a step's gradient: `value`, or None. `autograd.sums.Sum` adds to parts of it.

    `is_private` says that it is laid out as the step's values, and that nothing else holds it.
    """

    cdef readonly Step step
    cdef public object value
    cdef public bint is_private

    def __init__(self, Step step not None):
        self.step = step

    cpdef object total(self):
        return self.writeable() if self.value is None else self.value

    cpdef add_fitted(self, Place place, object g):
        """Add a gradient that is fitted to a view of the step's values. None is zero."""
        cdef Place whole = self.step.place
        if g is None:
            return
        if place.layout is not whole.layout or place.code != whole.code or place.offset != whole.offset:
            self.add_part(place, g)
        elif self.value is None:
            self.value, self.is_private = g, False
        else:
            self.add_whole(g)


cdef object argument(Step step, object name, View gradient, Edge edge):
    """What a rule gets for one of its parameters, with views in place of arrays."""
    if name == "g":
        return gradient
    if name == "result":
        value = loading(step.result())
        return (value, *loading(step.values["others"])) if "others" in step.values else value
    if name in step.values or name not in ("layout", "shape"):
        return loading(step.values[name])
    return edge.place.layout if name == "layout" else edge.place.layout.shape


def apply_rules(runner_of, Step step not None, Handle g not None, dict totals not None):
    """Pass a gradient on, untracked, to those of a step's operands that have totals.

    `runner_of(rule)` takes the values that the rule names, their dtypes in the operation, the step's
    `rule_shape`, and for each operand the dtype, layout and home of its view, or None if it is not wanted.
    """
    cdef list edges, places, values, dtypes
    cdef dict known_dtypes = step.values.get("dtypes")
    cdef View gradient = view_of(g)
    cdef Edge edge, first
    for operands, rule in step.rules:
        edges, places, first = [], [], None
        for name in <tuple?>operands:
            edge = step.edges.get(name)
            edge = edge if edge is not None and edge.step in totals else None
            first = edge if first is None else first
            edges.append(edge)
            places.append(None if edge is None else (edge.place.dtype, edge.place.layout, edge.step.home))
        if first is not None:
            values = [argument(step, name, gradient, first) for name in <tuple?>rule.names]
            dtypes = [None if known_dtypes is None else known_dtypes.get(name) for name in rule.names]
            for edge, found in zip(edges, runner_of(rule)(values, dtypes, step.rule_shape, places)):
                if edge is not None:
                    (<Total?>totals[edge.step]).add_fitted(edge.place, found)


@cython.final
cdef class Keeper:
    """Adds each step's gradient to the `grad` of its array. No two arrays share one.

    It notes `spent` on each input. `keep(owner, step, g, may_take)` does the adding wherever that takes more
    than binding `g`.
    """

    cdef object spent, keep
    cdef set taken
    # An input that was refilled has several steps. This has its oldest in the graph, by the array's id.
    cdef dict first_values

    def __init__(self, list steps not None, spent, keep):
        cdef Step step
        self.spent, self.keep, self.taken = spent, keep, set()
        self.first_values = {id(step.owner()): step for step in reversed(steps) if step.name is None}

    def __call__(self, Step step not None, Total total not None):
        cdef Handle owner = step.owner()
        cdef Watch watch
        if owner is None:
            return
        with engine_lock:
            watch = <Watch>view_of(owner).storage.tape
            if watch is not None:
                if step is (self.first_values.get(id(owner)) if watch.began_as_input else watch.step):
                    self.bind(owner, step, <Handle?>total.total())
            if step.name is None:
                watch_of(view_of(owner).storage).spend(self.spent, step)

    cdef bind(self, Handle owner, Step step, Handle g):
        cdef View view = view_of(g)
        cdef bint may_take = (
            is_whole(view) and canonical(view.layout) is canonical(step.place.layout) and g.marks & WRITEABLE
            and view.code == step.place.code and step.target is None and view.storage not in self.taken
        )
        if may_take and not recordings and extras_of(owner).gradient is None:
            extras_of(owner).gradient = owning(view)
        else:
            self.keep(owner, step, g, may_take)
        self.taken.add(view_of(<Handle?>extras_of(owner).gradient).storage)
