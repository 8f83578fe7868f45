"""Programs in which ndarrays share memory with our arrays, and some of ours are the drop-in's.

Our side of a pair may be a real ndarray here. It joins every statement, as an operand or as the target, and
its loan ends when the last pair or holder that can reach it is forgotten.
"""

import numpy as np
from capsules import consume

import gputensor as gt
import gputensor.numpy as drop_in
from random_programs.program import assign, is_ours
from random_programs.values import Values


class Address:
    """What a library keeps when it takes an array's address."""

    def __init__(self, array):
        self.array, self.__array_interface__ = array, array.__array_interface__


# An address lends for life, so those are rare.
LOANS = [
    *[np.asarray, np.asanyarray, lambda a: np.asarray(memoryview(a)), lambda a: np.asarray(a.data)] * 3,
    lambda a: np.ndarray(a.shape, a.dtype, a) if a.flags.c_contiguous else np.asarray(a),
    lambda a: np.asarray(Address(a)),
    lambda a: np.frombuffer(a, a.dtype).reshape(a.shape) if a.flags.c_contiguous else a.__array__(),
]
# These share memory or copy, as they do in the `np` that they are given.
CONVERSIONS = [
    lambda np, a: np.asarray(a),
    lambda np, a: np.asarray(a, np.result_type(a.dtype, np.int32)),
    lambda np, a: np.asarray(a[::-1]),
    lambda np, a: np.asarray(memoryview(a)),
    lambda np, a: np.array(a),
    lambda np, a: np.array(a, copy=None, ndmin=2),
    lambda np, a: np.ascontiguousarray(a),
    lambda np, a: np.asfortranarray(a),
    lambda np, a: np.atleast_2d(a),
    lambda np, a: np.require(a, requirements="CW"),
    lambda np, a: np.frombuffer(np.ascontiguousarray(a), a.dtype),
]


class Sharing(Values):
    STATEMENTS = (
        *Values.STATEMENTS,
        *("lend", "lend_around", "poke", "release", "convert", "hold", "create_ndarray", "adopt"),
        *("lend", "lend_around", "poke", "release", "convert"),
    )

    def __init__(self, pick, device):
        #: Memoryviews, each with the array that it mirrors.
        self.holders = []
        super().__init__(pick, device)

    def uploaded(self, array):
        return [array, self.pick([gt.asarray, drop_in.array])(array)]

    def check(self, pair):
        theirs, ours = pair
        if is_ours(ours):
            return super().check(pair)
        assert type(ours) is type(theirs)
        return np.testing.assert_array_equal(ours, theirs, strict=True)

    def loan(self, pair):
        lent = self.each(self.pick(LOANS), pair)
        assert type(lent[1]) is np.ndarray and lent[1].flags.writeable == lent[0].flags.writeable
        return lent

    def lend(self):
        """The array itself may die before its loan does."""
        self.keep(self.loan(self.any()))

    def lend_around(self):
        """Lazy values from before a loan and from within it must not see a later write through it."""
        pair = self.target()
        self.keep(self.combined(pair, self.operand(pair[0].shape)))
        lent = self.loan(pair)
        self.keep(self.combined(self.pick([pair, lent]), pair))
        self.pick([self.write, self.update])(self.pick([pair, lent, lent]))
        self.check(lent)

    def poke(self):
        """A write through a loan that ends at once."""
        lent = self.loan(self.target())
        key, value = self.part(lent[0].shape), self.pick([0, 1, 2])
        self.each(lambda a: assign(a, key, np.array(value)), lent)

    def hold(self):
        theirs, ours = self.any()
        self.holders.append([theirs, memoryview(ours)])

    def release(self):
        """Lets go of the oldest holder, and of some of the ndarrays."""
        if self.holders:
            theirs, holder = self.holders.pop(0)
            assert holder.shape == theirs.shape
            self.check([theirs, np.asarray(holder)])
        kept = [pair for pair in self.arrays if is_ours(pair[1]) or self.pick(range(3)) == 0]
        self.arrays = kept or self.arrays

    def convert(self):
        self.keep(self.each(self.pick(CONVERSIONS), [np, drop_in], self.any()))

    def create_ndarray(self):
        self.keep(self.each(np.copy, [self.numbers(self.shape()).astype(self.pick(self.DTYPES))] * 2))

    def adopt(self):
        """One of our arrays over an ndarray, which may itself be a loan of another."""
        theirs, lent = self.loan(self.target())
        self.keep([consume(theirs), gt.from_dlpack(lent)])

    def finish(self):
        super().finish()
        while self.holders:
            self.release()
