"""Programs of every dtype, whose results are exact: they sum only integers."""

import numpy as np
from support import assert_equal

import gputensor as gt
from random_programs.program import Program, is_ours


class Values(Program):
    STATEMENTS = (*Program.STATEMENTS, "cast", "parts", "sort", "upload")
    DTYPES = tuple(np.dtype(code) for code in "?bBhiIlLefdFD")

    def create(self):
        array = self.numbers(self.shape()).astype(self.pick(self.DTYPES), order=self.pick("CCF"))
        self.keep(self.uploaded(array))

    def uploaded(self, array):
        return [array, gt.asarray(array)]

    def check(self, pair):
        assert_equal(pair[1], pair[0])

    def combined(self, x, y):
        kinds = {x[0].dtype.kind, y[0].dtype.kind}
        formulas = [
            np.add,
            np.not_equal,
            lambda a, b: np.where(a.real > b.real, a, b),
            lambda a, b: (a + 1) + b,
        ]
        if "c" not in kinds:  # NumPy's own complex product depends on the processor
            formulas += [np.multiply, np.maximum, lambda a, b: a * 3 - b, lambda a, b: abs(a) * 0.5 + b]
        return self.each(self.pick(formulas), x, y)

    def castable(self, pair, dtype):
        """C leaves undefined a cast to an integer that cannot hold the value."""
        if dtype.kind in "iu" and not pair[0].ndim:  # NumPy refuses a scalar that is out of range
            return self.each(lambda a: a.real > 0, pair)
        if dtype.kind in "iu":
            return pair if pair[0].dtype.kind in "biu" and pair[0].dtype != np.uint64 else self.summable(pair)
        return self.each(np.real, pair) if dtype.kind == "f" else pair

    def decisive(self, pair):
        return pair

    def summable(self, pair):
        return self.each(lambda a: a.astype(np.int64) if a.dtype.kind in "biu" else (a.real > 0) * 2, pair)

    def adds_exactly(self, dtype):
        return dtype.kind in "iu"

    def reduced(self, pair, axis, keepdims):
        function = self.pick([np.sum, np.max, np.min, np.argmin, np.any])
        pair = self.summable(pair) if function is np.sum else self.each(np.real, pair)
        return self.each(lambda a: function(a, axis, keepdims=keepdims).copy(), pair)

    def cast(self):
        dtype = self.pick(self.DTYPES)
        self.keep(self.each(lambda a: a.astype(dtype), self.castable(self.any(), dtype)))

    def parts(self):
        self.keep(self.each(self.pick([np.real, np.imag]), self.any()))

    def sort(self):
        self.each(lambda a: a.real.sort(axis=0), self.target())

    def upload(self):
        theirs, ours = self.target()
        theirs[...] = data = self.numbers(theirs.shape).astype(theirs.dtype)
        ours.upload(data) if is_ours(ours) else np.copyto(ours, data)
