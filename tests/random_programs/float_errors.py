"""Programs that ask to hear of floating-point errors.

A watched line must raise the error that it raises in NumPy, or make the same calls to a handler, and leave
the same values behind. It must not report the errors of earlier lines, whose values may still be pending.
"""

import itertools
import operator
import warnings
from contextlib import contextmanager

import numpy as np

from random_programs.program import Stopped, assign
from random_programs.sharing import Sharing

# Arguments for `np.errstate`. A warning is made an error by a filter.
MODES = [
    *[{"all": "raise"}, {"all": "call"}, {"all": "warn", "under": "ignore"}] * 2,
    *({error: "raise"} for error in ("divide", "over", "invalid", "under")),
    {"divide": "call", "over": "warn", "invalid": "raise"},
]
BINARY = [np.divide, np.divide, np.multiply, np.subtract, np.floor_divide, np.remainder]
IN_PLACE = [operator.itruediv, operator.imul, operator.isub]
EXACT = [np.sqrt, np.square, np.reciprocal, lambda a: a * a - a, lambda a: 1 / a + a, lambda a: a * 1e30]
# The last bits of these depend on the device, or some results are undefined. So only errors are compared.
INEXACT = [
    *(np.log, np.exp, np.arcsin, np.cos, lambda a: a**-2.0, lambda a: np.isclose(a, -a)),
    *(lambda a: a.astype(np.int32), lambda a: a.astype(np.uint8), lambda a: np.round(a, 2)),
]
FOLDS = [np.sum, np.mean, np.cumsum, np.prod, np.var, np.nanmean]


@contextmanager
def watching(mode, reports):
    with np.errstate(**mode, call=lambda error, flags: reports.append(error)):
        if "warn" in mode.values():
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                yield
        else:
            yield


def outcome(mode, function, arrays):
    """What a line reports, whether it raises, and its result."""
    reports = []
    try:
        with watching(mode, reports):
            return reports, False, function(*arrays)
    except (FloatingPointError, RuntimeWarning) as error:
        return [*reports, repr(error)], True, None


def settle_overlaps(pairs):
    """After an error, give both sides the same values in each operand that overlaps another.

    NumPy may write such a target by way of a copy, which it drops when it raises. We always write it.
    """
    arrays = [pair for pair in pairs if isinstance(pair[0], np.ndarray)]
    for (theirs, ours), (other, _) in itertools.permutations(arrays, 2):
        if theirs.flags.writeable and np.shares_memory(theirs, other):
            ours[...] = theirs


class FloatErrors(Sharing):
    RISKS = ("divide", "divide_in_place", "divide_out", "unary", "narrow", "fold", "create_extremes")
    STATEMENTS = (*Sharing.STATEMENTS, *RISKS * 4, *["watch_any"] * 5)
    DTYPES = (*Sharing.DTYPES, *map(np.dtype, "effddd"))
    MODES = MODES

    def __init__(self, pick, device):
        #: How lines are watched now, if they are.
        self.mode = None
        #: How many lines have reported an error.
        self.reported = 0
        super().__init__(pick, device)
        self.create_extremes()

    def each(self, function, *pairs):
        if self.mode is None:
            return super().each(function, *pairs)
        theirs, ours = (outcome(self.mode, function, arrays) for arrays in zip(*pairs, strict=True))
        assert ours[:2] == theirs[:2], f"under {self.mode}, NumPy reports {theirs[0]}, and we {ours[0]}"
        self.reported += bool(theirs[0])
        if theirs[1]:
            settle_overlaps(pairs)
            raise Stopped
        return [theirs[2], ours[2]]

    @contextmanager
    def watched(self, mode):
        self.mode = mode
        try:
            yield
        finally:
            self.mode = None

    def risk(self, function, *pairs):
        """Run a line that may meet an error. Some are not watched, and leave their errors pending."""
        with self.watched(self.pick(self.MODES) if self.pick(range(4)) else None):
            return self.each(function, *pairs)

    def watch_any(self):
        """An ordinary statement, with each of its lines watched. A long loop would only be slow."""
        statement = self.pick([name for name in Sharing.STATEMENTS if name != "loop"])
        with self.watched(self.pick(self.MODES)):
            getattr(self, statement)()

    def create_extremes(self):
        limits = np.finfo(self.pick("effdd"))
        extremes = [np.inf, -np.inf, np.nan, limits.max, -limits.max, limits.tiny, limits.smallest_subnormal]
        values = np.array(
            [self.pick([*extremes, 0, 0.5]), 1, 2, self.pick(extremes), 3, -1, 0.25], limits.dtype
        )
        self.keep(self.uploaded(values[self.numbers(self.shape())]))

    def floats(self, pair):
        """Real floats. A maximum or a sort may give a zero either sign, and adding 0 makes that positive."""
        return self.each(lambda a: a.real + 0.0, pair)

    def float_target(self):
        while not (found := [x for x in self.arrays if x[0].flags.writeable and x[0].dtype.kind == "f"]):
            self.create_extremes()
        pair = self.pick(found)
        key = self.part(pair[0].shape)
        return self.each(lambda a: a[key], pair)

    def divide(self):
        x = self.each(np.real, self.any())
        y, ufunc = self.each(np.real, self.operand(x[0].shape)), self.pick(BINARY)
        are_integers = x[0].dtype.kind in "iu" and y[0].dtype.kind in "iu"
        self.keep(self.risk(ufunc, x, y if are_integers else self.floats(y)))

    def divide_in_place(self):
        """NumPy writes its results before it raises."""
        target = self.float_target()
        self.risk(self.pick(IN_PLACE), target, self.floats(self.operand(target[0].shape)))

    def divide_out(self):
        """What the mask leaves out has no errors."""
        out, ufunc = self.float_target(), self.pick(BINARY)
        x, y = (self.floats(self.operand(out[0].shape)) for _ in range(2))
        x, y = (self.each(lambda a, to: a.astype(to.dtype), pair, out) for pair in (x, y))
        where = self.mask(out[0].shape) if self.pick(range(2)) else [True, True]
        self.risk(lambda a, b, o, w: ufunc(a, b, out=o, where=w), x, y, out, where)

    def unary(self):
        pair = self.floats(self.any())
        if self.pick(range(3)):
            self.keep(self.risk(self.pick(EXACT), pair))
        else:
            self.risk(self.pick(INEXACT), pair)

    def narrow(self):
        """A cast to another float, alone or in a write."""
        if self.pick(range(2)):
            dtype = self.pick("ef")
            self.keep(self.risk(lambda a: a.astype(dtype), self.each(np.real, self.any())))
        else:
            target = self.float_target()
            value = self.each(np.real, self.operand(target[0].shape))
            self.risk(lambda a, b: assign(a, ..., b), target, value)

    def fold(self):
        """Of values that meet the same errors in any order."""
        shape, dtype, fold = self.shape(), self.pick("fd"), self.pick(FOLDS)
        special = self.pick([[np.inf, -np.inf], [np.inf, 0], [np.nan, 1], [np.finfo(dtype).max, 1]])
        pair = self.uploaded(np.array([*special, 1, 1, 1, 1, 1], dtype)[self.numbers(shape)])
        axis = self.pick([None, *range(len(shape))])
        self.check(self.each(np.isfinite, self.risk(lambda a: fold(a, axis), pair)))
