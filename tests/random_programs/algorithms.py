"""Programs that call the larger algorithms between ordinary statements.

A call is often repeated on other data of the same layout, since the third such call is the first that a
recipe or a bound plan makes. Its operands are then written to, and its results are checked only at the end.
"""

from types import SimpleNamespace

import numpy as np
import scipy.interpolate
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.spatial.distance

import gputensor.numpy as drop_in
from gputensor.scipy import interpolate, linalg, ndimage, signal, sparse, spatial
from random_programs import images, matrices, signals, streams
from random_programs.program import is_ours, spread
from random_programs.sharing import Sharing

CALLS = images.CALLS | signals.CALLS | matrices.CALLS
_OURS = {"interpolate": interpolate, "linalg": linalg, "ndimage": ndimage, "signal": signal}
_OURS |= {"sparse": sparse, "spatial": spatial}
SCIPYS = [scipy, SimpleNamespace(**_OURS)]
# An algorithm's kernel works out a pending operand as it loads it, and takes long to compile. So a
# call's operands have one of these forms. Each takes an array that has one more row and column than it needs.
FORMS = [
    lambda a: a[1:, 1:].copy(),
    lambda a: a[1:, :-1],
    lambda a: a[:0:-1, :0:-1],
    lambda a: a[1:, 1:] * 2,
]
ANY_FORMULA_ONCE_IN = 30
# Operands are whole numbers up to this size, so that most sums are exact in any order.
LARGEST = 30


class Algorithms(Sharing):
    STATEMENTS = (*Sharing.STATEMENTS, *CALLS, *["draw"] * 4)
    DTYPES = tuple(map(np.dtype, "Bifd"))

    def __init__(self, pick, device):
        #: The results of every call so far, each with its tolerance.
        self.results = []
        seed = pick(range(1000))
        self.generators = {
            name: [getattr(each.random, name)(seed) for each in (np, drop_in)] for name in streams.DRAWS
        }
        super().__init__(pick, device)

    def run(self, statement):
        if statement in CALLS:
            self.repeat(CALLS[statement](self.pick))
        else:
            super().run(statement)

    def whole(self, shape, dtype):
        return (abs if dtype == "B" else np.positive)(self.numbers(shape)).astype(dtype)

    def source(self, shape, dtype):
        """Small whole numbers: a view of one of the program's arrays, a formula of one, or a new array."""
        fitting = [pair for pair in self.arrays if is_ours(pair[1]) and _has_room(pair[0], shape, dtype)]
        if self.pick(range(ANY_FORMULA_ONCE_IN)) == 0:
            ours = self.uploaded(self.whole(shape, dtype))
            return self.each(lambda a, m: np.where(m, a, 1), ours, self.mask(shape))
        if fitting and self.pick(range(2)):
            pair = self.pick(fitting)
            key = tuple(spread(self.pick, *lengths) for lengths in zip(pair[0].shape, shape, strict=True))
            self.compute(pair)
            return self.each(lambda a: a[key], pair)
        self.keep(pair := self.uploaded(self.whole(shape, dtype)))
        return pair

    def repeat(self, call):
        form = self.pick(FORMS)
        for _ in range(self.pick([1, 1, 2, 3, 4])):
            sources = [self.source((rows + 1, columns + 1), call.dtype) for rows, columns in call.shapes]
            operands = [self.each(form, pair) for pair in sources]
            if self.pick(range(4)) == 0:
                self.change(self.pick(sources))
            results = self.each(call.function, SCIPYS, *operands)
            for pair in zip(*results, strict=True) if isinstance(results[0], tuple) else [results]:
                self.note(list(pair), call.tolerance)
            if self.pick(range(2)):
                self.change(self.pick(sources))

    def change(self, pair):
        """A write that needs no new kernel, or one through a loan."""
        if pair[0].flags.writeable:
            row, value = self.pick(range(len(pair[0]))), self.pick([0, 1, 5])
            for array in self.loan(pair) if self.pick(range(4)) == 0 else pair:
                array[row] = value

    def note(self, pair, tolerance):
        """An exact result joins the program. SciPy's order of axes in memory may differ, so it is a copy."""
        self.results.append((pair, tolerance))
        if not tolerance and np.ndim(pair[0]) and self.pick(range(2)):
            is_alike = pair[0].flags.c_contiguous and pair[1].flags.c_contiguous
            self.keep(pair if is_alike else self.each(lambda a: a.copy(), pair))

    def draw(self):
        name = self.pick(list(streams.DRAWS))
        method, shape = self.pick(streams.DRAWS[name]), self.pick([self.shape(), self.shape(), (3000,)])
        for _ in range(self.pick([1, 1, 3])):
            self.keep(self.each(lambda rng: method(rng, shape), self.generators[name]))

    def finish(self):
        super().finish()
        for (theirs, ours), tolerance in self.results:
            theirs, ours = np.asarray(theirs), np.array(ours)
            error = tolerance * (1 + np.abs(theirs[np.isfinite(theirs)]).max(initial=0)) if tolerance else 0
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=error)
        for pair in self.generators.values():
            np.testing.assert_equal(*self.each(streams.state_of, pair))


def _has_room(array, shape, dtype):
    if array.ndim != 2 or array.dtype != dtype or array.shape[0] < shape[0] or array.shape[1] < shape[1]:
        return False
    return bool(np.all((array % 1 == 0) & (array >= -LARGEST) & (array <= LARGEST)))
