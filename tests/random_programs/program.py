"""The statements that every kind of random program has. `pick(items)` makes each choice."""

from contextlib import suppress

import numpy as np

import gputensor as gt
from gputensor.engine import siblings

LENGTHS = [1, 2, 3, 4, 5, 6]
# With few arrays, most statements meet two views of one memory.
MAX_ARRAYS = 7
_NUMBERS = np.random.RandomState(0).randint(-3, 4, 1 << 16)


class Stopped(Exception):
    """A line has raised the same error on both sides, which ends its statement."""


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


def is_ours(array):
    return isinstance(array, gt.TensorBuffer)


def assign(target, key, value):
    # NumPy's own assignment misses some overlaps.
    target[key] = value.copy() if isinstance(target, np.ndarray) else value


def add_into(x, y, out, where):
    # On an overlap, NumPy casts what the mask leaves out too.
    x, y = (a.copy() if isinstance(a, np.ndarray) else a for a in (x, y))
    np.add(x, y, out=out, where=where, casting="unsafe")


def add_to(target, key, value):
    target[key] += value.astype(target.dtype, copy=False)


class Program:
    """The statements that every kind of program has. An array is a pair: NumPy's, and ours."""

    STATEMENTS = (
        *("create", "view", "view", "formula", "formula", "formula", "reduce", "index", "join", "scan"),
        *("write", "write", "update", "update", "write_out", "scatter", "swap", "loop"),
        *("patch", "pad", "reduce_again"),
        *("forget", "compute", "read", "move", "set_threshold"),
    )
    THRESHOLDS = (0, 0, 0, 5, 20, 1000)
    MAX_SIZE = 400

    def __init__(self, pick, device):
        self.pick, self.device, self.arrays = pick, device, []
        self.create()

    def run(self, statement):
        with suppress(Stopped):
            getattr(self, statement)()

    def each(self, function, *pairs):
        """Run one line: a function of NumPy's arrays, and then of ours."""
        return [function(*arrays) for arrays in zip(*pairs, strict=True)]

    def keep(self, pair):
        if pair[0].ndim and 0 < pair[0].size <= self.MAX_SIZE:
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
        """Whole numbers from -3 to 3."""
        return _NUMBERS[self.pick(range(1000)) :][: np.prod(shape, dtype=int)].reshape(shape).copy()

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
            pair = self.each(np.transpose, pair)
        lengths = pair[0].shape
        key = [self.pick(range(n)) for n in lengths[: max(len(lengths) - len(shape), 0)]]
        for n, wanted in zip(lengths[len(key) :], shape[len(shape) - len(lengths) + len(key) :], strict=True):
            key.append(spread(self.pick, n, wanted if wanted <= n else 1))
        return self.each(lambda a: a[tuple(key)], pair)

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
        return self.each(lambda a: np.broadcast_to(a.real > 0, shape), self.decisive(self.operand(shape)))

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
        self.keep(self.each(self.pick(views), pair))

    def formula(self):
        pair = self.any()
        self.keep(self.combined(pair, self.operand(pair[0].shape)))

    def index(self):
        pair = self.any()
        axis = self.pick(range(pair[0].ndim))
        if self.pick(range(3)):
            index = self.indices(pair[0].shape[axis])
            self.keep(self.each(lambda a, i: a[(*[slice(None)] * axis, i)].copy(), pair, index))
        else:
            self.keep(self.each(lambda a, m: a[m], pair, self.mask(pair[0].shape)))

    def join(self):
        pair = self.any()
        shape, axis = pair[0].shape, self.pick(range(pair[0].ndim))
        pieces = [pair, *(self.value(shape, pair[0].dtype) for _ in range(self.pick([1, 1, 2, 3])))]
        joining = self.pick([np.concatenate, np.concatenate, np.stack])
        joined = self.each(lambda *parts: joining([np.broadcast_to(p, shape) for p in parts], axis), *pieces)
        self.keep(self.each(lambda a: a.copy(), joined))

    def pad(self):
        pair, mode = self.any(), self.pick(["constant", "constant", "edge", "wrap", "reflect", "symmetric"])
        widths = [(self.pick([0, 1, 1, 2]), self.pick([0, 1, 1, 2])) for _ in pair[0].shape]
        self.keep(self.each(lambda a: np.pad(a, widths, mode).copy(), pair))

    def patch(self):
        """Writes to parts of an array that is still pending."""
        pair = self.each(self.pick([np.copy, np.zeros_like]), self.any())
        self.keep(pair)
        for _ in range(self.pick([1, 2, 3, 7])):
            self.pick([self.write, self.update])(pair)

    def scan(self):
        pair = self.summable(self.any())
        axis = self.pick(range(pair[0].ndim))
        self.keep(self.each(lambda a: np.cumsum(a, axis).copy(), pair))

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
            self.compute(pair)
            for _ in range(self.pick([2, 3, 4])):
                self.keep(self.reduced(pair, axis, keepdims=True))
        finally:
            siblings.wait_from(least)

    def write(self, pair=None):
        pair = pair or self.target()
        key = self.part(pair[0].shape)
        self.each(lambda a, value: assign(a, key, value), pair, self.value(pair[0][key].shape, pair[0].dtype))

    def update(self, pair=None):
        pair = pair or self.target()
        key = self.part(pair[0].shape)
        self.each(lambda a, value: add_to(a, key, value), pair, self.value(pair[0][key].shape, pair[0].dtype))

    def write_out(self):
        pair = self.target()
        key = self.part(pair[0].shape)
        out = self.each(lambda a: a[key], pair)
        x, y = (self.value(out[0].shape, out[0].dtype) for _ in range(2))
        where = self.mask(out[0].shape) if self.pick(range(2)) else [True, True]
        self.each(add_into, x, y, out, where)

    def scatter(self):
        pair = self.target()
        shape, dtype, how = pair[0].shape, pair[0].dtype, self.pick(range(3))
        if how == 0:
            return self.each(assign, pair, self.mask(shape), self.value((), dtype))
        index = self.indices(shape[0])
        value = self.value((len(index[0]), *shape[1:]), dtype)
        if how == 1 or not self.adds_exactly(dtype):
            return self.each(assign, pair, index, value)
        whole = self.each(
            lambda a, to: np.broadcast_to(a.astype(to.dtype), (len(index[0]), *shape[1:])), value, pair
        )
        return self.each(np.add.at, pair, index, whole)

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
            kept.append(pair := self.each(np.add, pair, other))
        self.keep(self.pick(kept))

    def forget(self):
        if len(self.arrays) > 1:
            del self.arrays[self.pick(range(len(self.arrays)))]

    def compute(self, *pairs):
        gt.synchronize(*(ours for _, ours in pairs or (self.any(), self.any()) if is_ours(ours)))

    def read(self):
        self.check(self.any())

    def move(self):
        theirs, ours = self.any()
        moved = ours.to_device(self.pick(["host", self.device])) if is_ours(ours) else ours
        self.keep([theirs, ours] if moved is ours else [theirs.copy(), moved.copy()])

    def set_threshold(self):
        """Arrays then move between the device and host memory as they are used."""
        gt.config.min_device_size = self.pick(self.THRESHOLDS)

    def finish(self):
        for pair in self.arrays:
            self.check(pair)
