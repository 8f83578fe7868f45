"""A device that works formulas out in NumPy, so that a test can run many thousands without compiling any.

Everything above the back end is real: values are pending, fused and moved as on a GPU. It is stricter than a
driver, since new memory holds rubbish, and a formula that could race with its own target is an error.
"""

from functools import cache

import numpy as np

from gputensor.backends import host
from gputensor.backends.base import Backend
from gputensor.backends.primitives.compute import compute
from gputensor.core.device import Device
from gputensor.core.dtypes import DOUBLES
from gputensor.core.formula import APPLY, GATHER, LOAD, POSITION, SCALAR, Formula, step_dtype
from gputensor.core.overlap import coincide, overlaps
from gputensor.core.storage import View, adopt, host_storage


def _on_host(view):
    return View(host_storage(view.storage.mem, None), view.dtype, view.layout, view.offset)


def _results(formula):
    shape, steps, results, _, row_rank, *_ = formula.structure
    values = []
    for kind, what, *arguments in steps:
        if kind == LOAD:
            value = _on_host(formula.leaves[arguments[0]]).array()
        elif kind == SCALAR:
            value = formula.scalars[arguments[0]]
        elif kind == APPLY:
            scalars = {
                each: formula.scalars[steps[each][2]] for each in arguments if steps[each][0] == SCALAR
            }
            value = host.apply(what, [scalars.get(each, values[each]) for each in arguments])
        elif kind == POSITION:
            leaf = formula.leaves[arguments[0]]
            indices = zip(np.indices(shape, sparse=True), leaf.layout.strides, strict=True)
            value = np.int64(leaf.offset) + sum(index * stride for index, stride in indices)
        elif kind == GATHER:
            value = host.gather(_on_host(formula.leaves[arguments[0]]), values[arguments[1]])
        else:
            divisor = values[arguments[1]].flat[0] if len(arguments) > 1 else None
            value = host.reduce(what, values[arguments[0]], row_rank, divisor)
            value = value.reshape(value.shape + (1,) * row_rank)
        values.append(np.broadcast_to(value, shape))
    return [values[each].copy() for each in results]


def _check_single(value):
    """A view or formula for a device without float64."""
    dtypes = {value.dtype}
    for step in value.structure.steps if isinstance(value, Formula) else ():
        dtypes |= {step_dtype(step), *getattr(step[1], "inputs", ()), getattr(step[1], "operand", None)}
    assert DOUBLES.isdisjoint(dtypes)


def _compute(backend, formula, targets):
    tables = [formula.leaves[step[2]].storage for step in formula.structure.steps if step[0] == GATHER]
    loads = [formula.leaves[step[2]] for step in formula.structure.steps if step[0] == LOAD]
    for target, values in zip(targets, _results(formula), strict=True):
        assert target.storage not in tables
        assert all(coincide(leaf, target) or not overlaps(leaf, target) for leaf in loads)
        assert values.dtype == target.dtype
        _on_host(target).array()[...] = values[(..., *[0] * (values.ndim - len(target.shape)))]
    backend.launches += 1


def _mapped(convert, value):
    if isinstance(value, (View, Formula)):
        return convert(value)
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))(_mapped(convert, item) for item in value)
    return value


def _lowered(value):
    return _on_host(value) if isinstance(value, View) else Formula.of(adopt(_results(value)[0], None))


class Interpreter(Backend):
    argument_bytes = 768
    max_elements = 1 << 30
    patience = 3
    launches = 0

    def __init__(self, has_float64):
        self.has_float64 = has_float64
        self.device = Device("interpreter", "NumPy, lazily", "gpu", self)

    def allocate(self, storage):
        storage.mem = np.full(storage.nbytes, 0x55, np.uint8).view(storage.dtype)
        storage.lease, storage.backend = None, self

    def check_size(self, nbytes):
        assert nbytes < self.max_elements

    def upload(self, target, data):
        host.HOST.upload(_on_host(target), data)

    def download(self, source, data):
        host.HOST.download(_on_host(source), data)

    def finish(self):
        """Nothing is left running."""

    def fuses_rows(self, rows, length, interleaved, dtype):
        return length % 4 != 0  # so that both answers are met

    def implementation(self, primitive):
        def by_reference(_, *args):
            return _mapped(self._raised, primitive.reference(host.HOST, *_mapped(_lowered, args)))

        def run(_, *args):
            if not self.has_float64:
                _mapped(_check_single, args)
            return (_compute if primitive is compute else by_reference)(self, *args)

        return run

    def _raised(self, view):
        copy = self.empty(view.shape, view.dtype)
        self.upload(copy, view.array().ravel())
        return copy


_made = cache(Interpreter)


def interpreter(has_float64=True):
    return _made(has_float64).device
