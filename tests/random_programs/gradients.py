"""Programs of tracked float64 arrays.

Their mirrors carry a derivative in their imaginary parts. This is the complex step: Squire and Trapp, SIAM
Review 40, 1998.
"""

import math

import numpy as np

import gputensor as gt
from random_programs.program import Program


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
        self.keep(self.each(np.copy, pair))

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
            return self.each(formula, x, y)
        return self.each(np.where, self.mask(np.broadcast_shapes(x[0].shape, y[0].shape)), x, y)

    def castable(self, pair, dtype):
        return pair

    def decisive(self, pair):
        """Values here are binary fractions, so rounding cannot put one on either side of a third."""
        return self.each(lambda a: a - 1 / 3, pair)

    def summable(self, pair):
        return pair

    def adds_exactly(self, dtype):
        return True

    def reduced(self, pair, axis, keepdims):
        return self.each(lambda a: np.sum(a, axis, keepdims=keepdims).copy(), pair)

    def product(self):
        pair = self.any()
        self.keep(
            self.each(lambda a: (a @ np.swapaxes(a, -1, -min(a.ndim, 2)) * self.SHRINK**2).copy(), pair)
        )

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
