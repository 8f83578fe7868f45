"""A device that works formulas out in NumPy, so that a test can run many thousands without compiling any.

Everything above the back end is real: values are pending, fused and moved as on a GPU. It is stricter than a
driver, since new memory holds rubbish, and a formula that could race with its own target is an error. Like a
kernel, it reports no floating-point errors. A profile counts its formulas, and its primitives by name.
"""

import math
from functools import cache

import numpy as np

from gputensor.backends import host
from gputensor.backends.base import Backend
from gputensor.backends.interpreter import compute, results
from gputensor.core.device import Device
from gputensor.core.dtypes import DOUBLES
from gputensor.core.profiling import count_launch
from gputensor.engine import route
from gputensor.engine.formula import CLAMPED_LOAD, GATHER, LOAD, REDUCE, Formula, step_dtype
from gputensor.engine.overlap import coincide, overlaps
from gputensor.engine.storage import View, adopt, host_storage


def _on_host(view):
    return View(host_storage(view.storage.mem, None), view.dtype, view.layout, view.offset)


def _check_single(value):
    """A view or formula for a device without float64."""
    dtypes = {value.dtype}
    for step in value.structure.steps if isinstance(value, Formula) else ():
        dtypes |= {step_dtype(step), *getattr(step[1], "inputs", ()), getattr(step[1], "operand", None)}
    assert DOUBLES.isdisjoint(dtypes)


def _check_races(formula, targets):
    tables = [formula.leaves[step[2]].storage for step in formula.structure.steps if step[0] == GATHER]
    loads = [formula.leaves[step[2]] for step in formula.structure.steps if step[0] == LOAD]
    for target, result in zip(targets, formula.structure.results, strict=True):
        assert target.storage not in tables
        assert all(coincide(leaf, target) or not overlaps(leaf, target) for leaf in loads)
        assert step_dtype(formula.structure.steps[result]) == target.dtype


def _kind_of(structure):
    if sum(structure.steps[result][0] == REDUCE for result in structure.results) > 1:
        return "sibling_reductions"
    return "patched_formula" if any(step[0] == CLAMPED_LOAD for step in structure.steps) else "formula"


def _mapped(convert, value):
    if isinstance(value, (View, Formula)):
        return convert(value)
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))(_mapped(convert, item) for item in value)
    return value


def _lowered(value):
    if isinstance(value, View):
        return _on_host(value)
    return Formula.of(adopt(np.broadcast_to(results(value)[0], value.shape).copy(), None))


class Interpreter(Backend):
    launches = 0

    def __init__(self, has_float64):
        self.has_float64, self.argument_bytes, self.max_elements, self.patience = has_float64, 768, 1 << 30, 3
        self.device = Device("interpreter", "NumPy, lazily", "gpu", self)

    def allocate(self, storage):
        storage.attach(self, np.full(storage.nbytes, 0x55, np.uint8).view(storage.dtype), None)

    def surrender(self, storage):
        return storage.mem

    def compute(self, formula, targets):
        if not self.has_float64:
            _mapped(_check_single, (formula, targets))
        _check_races(formula, targets)
        self._check_rows(formula.structure)
        with np.errstate(all="ignore"):
            compute(formula, targets)
        self.launches += 1
        count_launch(_kind_of(formula.structure), float)

    def _check_rows(self, structure):
        """A reduction shares a kernel with its users only if `fuses_rows` allows that."""
        if any(step[0] == REDUCE and n not in structure.results for n, step in enumerate(structure.steps)):
            length = math.prod(structure.shape[-structure.row_rank :])
            assert self.fuses_rows(None, length, None, None)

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
        def run(_, *args):
            if not self.has_float64:
                _mapped(_check_single, args)
            count_launch(primitive.reference.__name__, float)
            with np.errstate(all="ignore"):
                return _mapped(self._raised, primitive.reference(host.HOST, *_mapped(_lowered, args)))

        return run

    def _raised(self, view):
        copy = self.empty(view.shape, view.dtype)
        self.upload(copy, view.array().ravel())
        return copy


@cache
def _made(has_float64, has_partner):
    backend = Interpreter(has_float64)
    if not has_float64:
        route.partners[backend] = Interpreter(True) if has_partner else None
    if has_partner:
        route.partners[backend].device = backend.device
    return backend


def interpreter(has_float64=True, has_partner=False):
    """A device without float64 may have a partner: a second interpreter, which does that work."""
    return _made(has_float64, has_partner).device
