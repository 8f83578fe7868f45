"""Random programs, run side by side on NumPy and on gputensor. `pick(items)` makes each choice.

`Values` has every dtype, and is exact: it sums only integers. `Gradients` has float64 arrays, whose mirrors
carry a derivative in their imaginary parts (the complex step: Squire and Trapp, SIAM Review 40, 1998).
"""

import math

import numpy as np
from support import assert_equal

import gputensor as gt
from gputensor.engine import siblings

DTYPES = [np.dtype(code) for code in "?bBhiIlLefdFD"]
LENGTHS = [1, 2, 3, 4, 5, 6]
# With few arrays, most statements meet two views of one memory.
MAX_ARRAYS = 7


def spread(pick, length, wanted):
    """A slice that takes `wanted` of `length` positions."""
    step = pick([step for step in (1, 1, 2, 3) if (wanted - 1) * step < length])
    first = pick(range(length - (wanted - 1) * step))
    last = first + (wanted - 1) * step
    return (
        slice(last, first - 1 if first else None, -step)
        if pick(range(4)) == 3
        else slice(first, last + 1, step)
    )


def each(function, *pairs):
    """A function of NumPy's arrays, and then of ours."""
    return [function(*arrays) for arrays in zip(*pairs, strict=True)]


def assign(target, key, value):
    # NumPy's own assignment misses some overlaps.
    target[key] = value.copy() if isinstance(target, np.ndarray) else value


class Program:
    """The statements that both kinds of program have. An array is a pair: NumPy's, and ours."""

    STATEMENTS = (
        *("create", "view", "view", "formula", "formula", "formula", "reduce", "index", "join", "scan"),
        *("write", "write", "update", "update", "write_out", "scatter", "swap", "loop"),
        *("patch", "pad", "reduce_again"),
        *("forget", "compute", "read", "move", "set_threshold"),
    )

    def __init__(self, pick, device):
        self.pick, self.device, self.arrays = pick, device, []
        self.create()

    def keep(self, pair):
        if pair[0].ndim and 0 < pair[0].size <= 400:
            self.arrays.append(pair)
        else:
            self.check(pair)
        if len(self.arrays) > MAX_ARRAYS:
            self.forget()

    def any(self):
        return self.pick(self.arrays)

    def target(self):
        """An array that can be written to."""
        while not (found := [pair for pair in self.arrays if pair[0].flags.writeable]):
            self.create()
        return self.pick(found)

    def numbers(self, shape):
        return np.random.RandomState(self.pick(range(50))).randint(-3, 4, shape)

    def shape(self):
        return tuple(self.pick(LENGTHS) for _ in range(self.pick([2, 1, 2, 3])))

    def part(self, shape):
        """A basic index."""

        def item(n):
            kind = self.pick(["all", "slice", "slice", "one"])
            if kind == "slice":
                return spread(self.pick, n, self.pick(range(1, n + 1)))
            return slice(None) if kind == "all" else self.pick(range(-n, n))

        return (*map(item, shape), ...)

    def operand(self, shape):
        """A view of some array that broadcasts to a shape."""
        pair = self.any()
        if self.pick(range(4)) == 3:
            pair = each(np.transpose, pair)
        lengths = pair[0].shape
        key = [self.pick(range(n)) for n in lengths[: max(len(lengths) - len(shape), 0)]]
        for n, wanted in zip(lengths[len(key) :], shape[len(shape) - len(lengths) + len(key) :], strict=True):
            key.append(spread(self.pick, n, wanted if wanted <= n else 1))
        return each(lambda a: a[tuple(key)], pair)

    def value(self, shape, dtype):
        """Something to write: a view, or a formula of two."""
        pair = self.operand(shape)
        if self.pick(range(2)):
            pair = self.combined(pair, self.operand(shape))
        return self.castable(pair, dtype)

    def indices(self, length):
        index = self.numbers(self.pick(LENGTHS)) % length - self.pick([0, length])
        return [index, self.pick([np.asarray, gt.asarray])(index)]

    def mask(self, shape):
        return each(lambda a: np.broadcast_to(a.real > 0, shape), self.decisive(self.operand(shape)))

    def view(self):
        pair = self.any()
        shape, size = pair[0].shape, pair[0].size
        key, axis = self.part(shape), self.pick(range(len(shape)))
        rows = self.pick([n for n in range(1, size + 1) if size % n == 0])
        views = [
            lambda a: a[key],
            lambda a: a.T,
            lambda a: np.flip(a, axis),
            lambda a: np.moveaxis(a, axis, 0),
            lambda a: a.reshape(rows, -1),
            lambda a: a.ravel(),
            lambda a: np.diagonal(a) if a.ndim > 1 else a[:, None],
            lambda a: np.broadcast_to(a[..., :1], shape),
        ]
        self.keep(each(self.pick(views), pair))

    def formula(self):
        pair = self.any()
        self.keep(self.combined(pair, self.operand(pair[0].shape)))

    def index(self):
        pair = self.any()
        axis = self.pick(range(pair[0].ndim))
        if self.pick(range(3)):
            index = self.indices(pair[0].shape[axis])
            self.keep(each(lambda a, i: a[(*[slice(None)] * axis, i)].copy(), pair, index))
        else:
            self.keep(each(lambda a, m: a[m], pair, self.mask(pair[0].shape)))

    def join(self):
        pair = self.any()
        shape, axis = pair[0].shape, self.pick(range(pair[0].ndim))
        pieces = [pair, *(self.value(shape, pair[0].dtype) for _ in range(self.pick([1, 1, 2, 3])))]
        joining = self.pick([np.concatenate, np.concatenate, np.stack])
        joined = each(lambda *parts: joining([np.broadcast_to(p, shape) for p in parts], axis), *pieces)
        self.keep(each(lambda a: a.copy(), joined))

    def pad(self):
        pair, mode = self.any(), self.pick(["constant", "constant", "edge", "wrap", "reflect", "symmetric"])
        widths = [(self.pick([0, 1, 1, 2]), self.pick([0, 1, 1, 2])) for _ in pair[0].shape]
        self.keep(each(lambda a: np.pad(a, widths, mode).copy(), pair))

    def patch(self):
        """Writes to parts of an array that is still pending."""
        pair = each(self.pick([np.copy, np.zeros_like]), self.any())
        self.keep(pair)
        for _ in range(self.pick([1, 2, 3, 7])):
            self.pick([self.write, self.update])(pair)

    def scan(self):
        pair = self.summable(self.any())
        axis = self.pick(range(pair[0].ndim))
        self.keep(each(lambda a: np.cumsum(a, axis).copy(), pair))

    def reduce(self):
        pair = self.any()
        axis, back = self.pick([None, *range(pair[0].ndim)]), self.pick(range(2))
        reduced = self.reduced(pair, axis, keepdims=bool(back))
        self.keep(self.combined(pair, reduced) if back else reduced)

    def reduce_again(self):
        """Reductions of one array, which wait for each other however small it is."""
        pair, least = self.any(), siblings.wait_from(0)
        axis = self.pick([None, *range(pair[0].ndim)])
        try:
            gt.synchronize(pair[1])
            for _ in range(self.pick([2, 3, 4])):
                self.keep(self.reduced(pair, axis, keepdims=True))
        finally:
            siblings.wait_from(least)

    def write(self, pair=None):
        pair = pair or self.target()
        key = self.part(pair[0].shape)
        each(lambda a, value: assign(a, key, value), pair, self.value(pair[0][key].shape, pair[0].dtype))

    def update(self, pair=None):
        pair = pair or self.target()
        key = self.part(pair[0].shape)
        for a, value in zip(pair, self.value(pair[0][key].shape, pair[0].dtype), strict=True):
            a[key] += value.astype(a.dtype, copy=False)

    def write_out(self):
        pair = self.target()
        key = self.part(pair[0].shape)
        out = each(lambda a: a[key], pair)
        x, y = (self.value(out[0].shape, out[0].dtype) for _ in range(2))
        where = self.mask(out[0].shape) if self.pick(range(2)) else [True, True]
        x[0], y[0] = x[0].copy(), y[0].copy()  # on an overlap, NumPy casts what the mask leaves out too
        each(lambda a, b, o, w: np.add(a, b, out=o, where=w, casting="unsafe"), x, y, out, where)

    def scatter(self):
        pair = self.target()
        shape, dtype, how = pair[0].shape, pair[0].dtype, self.pick(range(3))
        if how == 0:
            return each(assign, pair, self.mask(shape), self.value((), dtype))
        index = self.indices(shape[0])
        value = self.value((len(index[0]), *shape[1:]), dtype)
        if how == 1 or not self.adds_exactly(dtype):
            return each(assign, pair, index, value)
        whole = each(
            lambda a, to: np.broadcast_to(a.astype(to.dtype), (len(index[0]), *shape[1:])), value, pair
        )
        return each(np.add.at, pair, index, whole)

    def swap(self):
        pair = self.target()
        first, second = (tuple(self.pick(range(n)) for n in pair[0].shape) for _ in range(2))
        for a in pair:
            a[first], a[second] = a[second], a[first]

    def loop(self):
        """Long enough to pass the bounds on fusion and on pending values, now and then."""
        pair = self.any()
        other, kept = self.operand(pair[0].shape), []
        for _ in range(self.pick([2, 3, 5] * 5 + [70, 300])):
            kept.append(pair := each(np.add, pair, other))
        self.keep(self.pick(kept))

    def forget(self):
        if len(self.arrays) > 1:
            del self.arrays[self.pick(range(len(self.arrays)))]

    def compute(self):
        gt.synchronize(self.any()[1], self.any()[1])

    def read(self):
        self.check(self.any())

    def move(self):
        theirs, ours = self.any()
        moved = ours.to_device(self.pick(["host", self.device]))
        self.keep([theirs, ours] if moved is ours else [theirs.copy(), moved.copy()])

    def set_threshold(self):
        """Arrays then move between the device and host memory as they are used."""
        gt.config.min_device_size = self.pick([0, 0, 0, 5, 20, 1000])

    def finish(self):
        for pair in self.arrays:
            self.check(pair)


class Values(Program):
    STATEMENTS = (*Program.STATEMENTS, "cast", "parts", "sort", "upload")

    def create(self):
        array = self.numbers(self.shape()).astype(self.pick(DTYPES), order=self.pick("CCF"))
        self.keep([array * 1 if array.dtype.kind != "b" else array, gt.asarray(array)])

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
        return each(self.pick(formulas), x, y)

    def castable(self, pair, dtype):
        """C leaves undefined a cast to an integer that cannot hold the value."""
        if dtype.kind in "iu" and not pair[0].ndim:  # NumPy refuses a scalar that is out of range
            return each(lambda a: a.real > 0, pair)
        if dtype.kind in "iu":
            return pair if pair[0].dtype.kind in "biu" and pair[0].dtype != np.uint64 else self.summable(pair)
        return each(np.real, pair) if dtype.kind == "f" else pair

    def decisive(self, pair):
        return pair

    def summable(self, pair):
        return each(lambda a: a.astype(np.int64) if a.dtype.kind in "biu" else (a.real > 0) * 2, pair)

    def adds_exactly(self, dtype):
        return dtype.kind in "iu"

    def reduced(self, pair, axis, keepdims):
        function = self.pick([np.sum, np.max, np.min, np.argmin, np.any])
        pair = self.summable(pair) if function is np.sum else each(np.real, pair)
        return each(lambda a: function(a, axis, keepdims=keepdims).copy(), pair)

    def cast(self):
        dtype = self.pick(DTYPES)
        self.keep(each(lambda a: a.astype(dtype), self.castable(self.any(), dtype)))

    def parts(self):
        self.keep(each(self.pick([np.real, np.imag]), self.any()))

    def sort(self):
        each(lambda a: a.real.sort(axis=0), self.target())

    def upload(self):
        theirs, ours = self.target()
        theirs[...] = data = self.numbers(theirs.shape).astype(theirs.dtype)
        ours.upload(data)


class Gradients(Program):
    STATEMENTS = (*Program.STATEMENTS, "detach", "change_input", "product", "differentiate")
    STEP = 2.0**-200
    # Products are scaled down by this, so that few programs grow until rounding matters.
    SHRINK = 0.25

    def __init__(self, pick, device):
        #: Each input as a pair, and the direction in which its mirror moves.
        self.inputs = []
        super().__init__(pick, device)

    def create(self):
        shape, order = self.shape(), self.pick("CCF")
        values = self.numbers(shape).astype(float, order=order)
        is_tracked = self.pick([True, True, False])
        direction = np.asarray(self.numbers(shape) * is_tracked, order=order)
        pair = [values + 1j * self.STEP * direction, gt.asarray(values, requires_grad=is_tracked)]
        self.inputs += [(pair, direction)] * is_tracked
        self.keep(each(np.copy, pair))

    def close(self, got, want):
        scale = max(
            np.abs(part).max() for pair in self.arrays for part in (pair[0].real, pair[0].imag / self.STEP)
        )
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-9 * (1 + scale))

    def check(self, pair):
        assert (pair[1].shape, pair[1].dtype) == (pair[0].shape, np.float64)
        self.close(np.asarray(pair[1].detach()), pair[0].real)

    def combined(self, x, y):
        formulas = [np.add, np.subtract, lambda a, b: a * b * self.SHRINK, lambda a, b: 1 - a * 0.5 + b]
        if formula := self.pick([*formulas, None]):
            return each(formula, x, y)
        return each(np.where, self.mask(np.broadcast_shapes(x[0].shape, y[0].shape)), x, y)

    def castable(self, pair, dtype):
        return pair

    def decisive(self, pair):
        """Values here are binary fractions, so rounding cannot put one on either side of a third."""
        return each(lambda a: a - 1 / 3, pair)

    def summable(self, pair):
        return pair

    def adds_exactly(self, dtype):
        return True

    def reduced(self, pair, axis, keepdims):
        return each(lambda a: np.sum(a, axis, keepdims=keepdims).copy(), pair)

    def product(self):
        pair = self.any()
        self.keep(each(lambda a: (a @ np.swapaxes(a, -1, -min(a.ndim, 2)) * self.SHRINK**2).copy(), pair))

    def detach(self):
        theirs, ours = self.any()
        self.keep([theirs.real.astype(complex, order="C"), ours.detach().copy()])

    def change_input(self):
        """What was computed from its earlier values keeps its gradient."""
        if self.inputs:
            pair, _ = self.pick(self.inputs)
            self.keep(self.combined(pair, pair))
            with gt.no_grad():
                for a in pair:
                    a += 1

    def differentiate(self, pair=None):
        theirs, ours = pair or self.any()
        weights = self.numbers(theirs.shape).astype(float)
        if ours.requires_grad:
            ours.backward(weights, retain_graph=True)
        found = [
            (np.asarray(x.grad) * direction).sum() for (_, x), direction in self.inputs if x.grad is not None
        ]
        self.close(math.fsum(found), (weights * theirs.imag).sum() / self.STEP)
        for (_, x), _ in self.inputs:
            x.zero_grad()

    def finish(self):
        self.differentiate(self.arrays[-1])
        super().finish()
