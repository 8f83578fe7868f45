"""Programs of arrays that are large enough to wait in the host's batches.

The thresholds lie among their sizes, so that batches, kernels and loans meet on the same memory.
"""

import numpy as np

import gputensor as gt
from random_programs.float_errors import MODES, FloatErrors
from random_programs.program import spread

SHAPES = [(4400,), (66, 70), (3, 1500), (17, 18, 19)]


class Batches(FloatErrors):
    STATEMENTS = (
        *("create", "view", "reduce", "scan", "write_out", "scatter", "swap", "cast", "patch", "upload"),
        *("formula", "write", "update", "roll") * 4,
        *("forget", "read", "move", "set_threshold", "set_threshold"),
        *("lend", "lend_around", "poke", "release", "convert", "divide", "divide_in_place"),
    )
    THRESHOLDS = (4200, 4500, 5000, 1 << 16, 1 << 16)
    MAX_SIZE = 6000
    DTYPES = tuple(map(np.dtype, "?BilffdddD"))
    # New warning filters would hold batches off for a while.
    MODES = tuple(mode for mode in MODES if "warn" not in mode.values())

    def __init__(self, pick, device):
        self.usual_shape = pick(SHAPES)
        # Batches begin only after some work under the same warning filters.
        gt.config.min_device_size = pick(self.THRESHOLDS)
        work = gt.zeros(1 << 16, bool, device="host")
        for _ in range(40):
            work |= work
        super().__init__(pick, device)

    def shape(self):
        return self.usual_shape

    def part(self, shape):
        """All of each axis, or nearly all."""
        return (*(spread(self.pick, n, n - self.pick([0, 0, n > 3])) for n in shape), ...)

    def roll(self):
        pair, shift = self.any(), self.pick([1, -1, 5])
        axis = self.pick(range(pair[0].ndim))
        self.keep(self.each(lambda a: np.roll(a, shift, axis), pair))
