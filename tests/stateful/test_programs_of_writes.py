"""Random programs of views, writes and pending values, mirrored on NumPy."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    consumes,
    initialize,
    rule,
    run_state_machine_as_test,
)
from support import assert_equal, sample

import gputensor as gt

SIDE = 6
# Every array is square, so any two can be combined. Each of these gives another square over the same memory.
VIEWS = [
    lambda a: a.T,
    lambda a: a[::-1],
    lambda a: a[:, ::-1],
    lambda a: a[...],
    lambda a: a.reshape(2, 3, SIDE)[::-1].reshape(SIDE, SIDE),
]
PARTS = [
    np.s_[...],
    np.s_[1:],
    np.s_[:-1],
    np.s_[::2],
    np.s_[1::2],
    np.s_[2],
    np.s_[:, 1:],
    np.s_[:, :-1],
    np.s_[:, 3],
]
FORMULAS = [
    lambda a, b: a + b,
    lambda a, b: a * 3 - b,
    lambda a, b: a.copy(),
    lambda a, b: a - b[1],
    lambda a, b: a + b[2, 3],
    lambda a, b: a - b.sum(1, keepdims=True),
    lambda a, b: a + b.max(0),
    lambda a, b: a[np.array([5, 0, 0, 2, 1, 4])] + b,
]


class Program(RuleBasedStateMachine):
    """Each array is a pair of NumPy's and ours. Integers wrap alike on both sides, so all is exact."""

    arrays = Bundle("arrays")

    @initialize(target=arrays)
    def start(self):
        self.kept = []
        return self.create(0)

    def pair(self, theirs, ours):
        self.kept.append([theirs, ours])
        return self.kept[-1]

    @rule(target=arrays, seed=st.integers(0, 9))
    def create(self, seed):
        a = sample((SIDE, SIDE), np.int64, seed)
        return self.pair(a, gt.asarray(a))

    @rule(target=arrays, a=arrays, view=st.sampled_from(VIEWS))
    def view(self, a, view):
        return self.pair(*map(view, a))

    @rule(target=arrays, a=arrays, b=arrays, formula=st.sampled_from(FORMULAS))
    def formula(self, a, b, formula):
        return self.pair(*map(formula, a, b))

    @rule(a=arrays, b=arrays, where=st.sampled_from(PARTS), how=st.integers(0, 5), data=st.data())
    def write(self, a, b, where, how, data):
        source = data.draw(st.sampled_from([part for part in PARTS if b[0][part].shape == a[0][where].shape]))
        for x, y in zip(a, b, strict=True):
            if how == 0:
                x[where] = y[source].copy() if isinstance(x, np.ndarray) else y[source]
            elif how == 1:
                x[where] += y[source]
            elif how == 2:
                x[where] = x[where] * 2 + y[source]
            elif how == 3:
                np.subtract(y[source], 1, out=x[where], where=y[source] > 0)
            elif how == 4:
                x[where] = 5
            else:
                x[0, 1], y[2, 0] = y[2, 0], x[0, 1]

    @rule(a=consumes(arrays))
    def forget(self, a):
        self.kept = [pair for pair in self.kept if pair is not a]
        a.clear()

    @rule(a=arrays, b=arrays)
    def compute(self, a, b):
        gt.synchronize(a[1], b[1])

    @rule(a=arrays)
    def read(self, a):
        assert_equal(a[1], a[0])

    def teardown(self):
        for pair in getattr(self, "kept", []):
            self.read(pair)


def test_random_programs_match_numpy(device):
    run_state_machine_as_test(Program, settings=settings(stateful_step_count=30))


def test_random_programs_match_numpy_as_small_arrays_move_to_the_device(native):
    gt.config.min_device_size = SIDE * SIDE + 1

    class Moving(Program):
        @rule(a=Program.arrays)
        def meet_a_large_array(self, a):
            assert_equal(
                a[1] + np.zeros((2, SIDE, SIDE), np.int64), a[0] + np.zeros((2, SIDE, SIDE), np.int64)
            )

    run_state_machine_as_test(Moving, settings=settings(stateful_step_count=30))
