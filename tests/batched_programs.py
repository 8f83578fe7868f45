"""Random programs of the operations that join batches, which must give NumPy's very bits."""

import operator
import random

import numpy as np

SHAPES = [(5000,), (70, 90), (130, 67), (3, 2100), (1400, 3), (20, 21, 22), (40, 30, 9), (260, 300)]
DTYPES = ["f8"] * 5 + ["f4", "f4", "c16", "c8", "i8", "i4", "i1", "u1", "?", "f2"]
BINARY = [
    *[operator.add, operator.sub, operator.mul, operator.truediv] * 3,
    *(operator.lt, operator.ne, operator.and_, operator.floordiv, operator.mod, operator.pow),
    *(np.maximum, np.minimum, np.fmax, np.hypot, np.arctan2, np.logical_or),
]
UNARY = [np.negative, np.positive, np.square, np.sqrt, np.abs, np.exp, np.log, np.sin, np.tanh, np.floor]
IN_PLACE = [operator.iadd, operator.isub, operator.imul, operator.itruediv]
NUMBERS = [2, -1, 0, 0.5, 3, -0.0, 1.5, True, np.int64(3), np.float32(0.25), np.float64(-2), 1j, 300]


class Program:
    """The same seed makes the same choices, whether `make` gives NumPy's arrays or ours."""

    def __init__(self, seed, make):
        self.random, self.values, self.make = random.Random(seed), np.random.default_rng(seed), make
        self.shape = self.random.choice(SHAPES)
        self.grids = [self.fresh([n + 2 for n in self.shape]) for _ in range(3)]
        self.arrays = [self.fresh(self.shape) for _ in range(3)]
        self.lent, self.seen = [], []

    def fresh(self, shape):
        values = self.values.normal(size=shape) * 4
        values.flat[:: self.random.choice([7, 1001])] = 0
        dtype = np.dtype(self.random.choice(DTYPES))
        values = (
            abs(values) if dtype.kind == "u" else values + 1j * values[::-1] if dtype.kind == "c" else values
        )
        return self.make(values.astype(dtype, order=self.random.choice("CCCF")))

    def part(self):
        """A writeable array of the program's shape."""
        if self.random.random() < 0.6:
            return self.random.choice(self.arrays)
        starts = [self.random.choice([0, 1, 1, 2]) for _ in self.shape]
        part = self.random.choice(self.grids)[
            tuple(slice(k, k + n) for k, n in zip(starts, self.shape, strict=True))
        ]
        return part[::-1] if self.random.random() < 0.05 else part

    def operand(self, depth=0):
        chance = self.random.random()
        if chance < 0.35 and depth < 4:
            return self.formula(depth + 1)
        if chance < 0.45:
            return self.part()[tuple(self.random.choice([slice(None), slice(1, 2)]) for _ in self.shape)]
        return self.part()

    def formula(self, depth=0):
        choose, a = self.random.choice, self.operand(depth)
        b = choose(NUMBERS) if self.random.random() < 0.3 else self.operand(depth)
        axis, shift = self.random.randrange(a.ndim), choose([1, -1, 5, 0, np.int64(-70)])
        binary, unary, dtype = choose(BINARY), choose(UNARY), choose(["f8", "c16", "i8", "u1"])
        spread, signed = choose([np.var, np.std]), choose(["i4", "i8", "f4"])
        fold = choose([np.sum, np.sum, np.max, np.min, np.mean])
        return choose(
            [
                *[lambda: binary(a, b), lambda: binary(b, a)] * 3,
                lambda: unary(a),
                lambda: unary(a),
                lambda: np.roll(a, shift, axis=axis),
                lambda: np.roll(a, (shift, 2), (axis, -1)),
                lambda: np.where(abs(a) > 2, a, b),
                lambda: np.where(abs(a) > 2, 1, -1),
                lambda: a.copy(),
                lambda: a.astype(
                    dtype if a.dtype.kind in "biu" else "c16" if a.dtype.kind == "c" else signed
                ),
                lambda: a / np.linalg.norm(a, axis=axis, keepdims=True),
                lambda: a * spread(a, axis, ddof=int(a.shape[axis] > 1), keepdims=True),
                lambda: np.angle(a),
                lambda: np.nan_to_num(1 / a, nan=2.0, neginf=-7.0),
                lambda: a - fold(a, axis=axis, keepdims=True),
                lambda: (a.reshape(-1) + 1).reshape(a.shape),
            ]
        )()

    def statement(self):
        choose, target = self.random.choice, self.part()
        value, number, in_place = self.formula(), choose(NUMBERS), choose(IN_PLACE)
        place, axis = self.random.randrange(len(self.arrays)), self.random.randrange(target.ndim)
        kind = choose(
            ["name"] * 5 + ["assign"] * 3 + ["update"] * 3 + ["mask", "edge", "fold", "lend", "pick"]
        )
        if kind == "name" and value.shape == self.shape:
            self.arrays[place] = value
        elif kind == "assign" and np.can_cast(value.dtype, target.dtype, "same_kind"):
            target[...] = value
        elif kind == "update":
            in_place(target, value)
        elif kind == "mask":
            target[abs(target) > 3] = number if type(number) is not complex else 1
        elif kind == "edge":
            target[0] = target[-1]
        elif kind == "fold":
            self.seen.append(value.sum(axis))
        elif kind == "lend":
            self.lent = [*self.lent[-1:], np.asarray(target)]
            self.lent[0][1] = 1
        elif kind == "pick":
            key = (range(3), *[self.make(np.array([1, -1, 1], "i2")) for _ in self.shape[1:]])
            self.seen.append(target[key])
            target[key] = self.seen[-1][::-1].copy()
        self.seen += [each.ravel()[::999].copy() for each in self.lent]

    def run(self, statements=25):
        """Everything that it has made, as ndarrays, and the type of each error."""
        with np.errstate(all="ignore"):
            for _ in range(statements):
                try:
                    self.statement()
                except (TypeError, ValueError, OverflowError) as error:
                    self.seen.append(np.array(type(error).__name__))
        return [np.asarray(each) for each in (*self.seen, *self.grids, *self.arrays)]


def assert_same_bits(got, want):
    """Which of two NaNs an operation passes on is up to the compiler, so NaNs count as one."""
    assert [(each.dtype, each.shape) for each in got] == [(each.dtype, each.shape) for each in want]
    for a, b in zip(got, want, strict=True):
        assert a.flags.f_contiguous == b.flags.f_contiguous
        for x, y in [(a.real, b.real), (a.imag, b.imag)] if a.dtype.kind == "c" else [(a, b)]:
            np.testing.assert_array_equal(x, y)
            if x.dtype.kind == "f":
                np.testing.assert_array_equal(np.signbit(x) & (x == x), np.signbit(y) & (y == y))
