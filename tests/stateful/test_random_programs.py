"""Whole random programs, mirrored on NumPy. `make soak` runs many more."""

from collections import Counter

import numpy as np
import pytest
import soak
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from random_programs import KINDS, Algorithms, Batches, FloatErrors, Gradients, Values

import gputensor as gt


def machine_for(kind, device):
    class Machine(RuleBasedStateMachine):
        program = None

        @initialize(data=st.data())
        def start(self, data):
            gt.config.min_device_size = 0
            self.program = kind(lambda items: items[data.draw(st.integers(0, len(items) - 1))], device)

        @rule(statement=st.sampled_from(kind.STATEMENTS))
        def run(self, statement):
            self.program.run(statement)

        def teardown(self):
            for pair in self.program.arrays if self.program else ():
                self.program.check(pair)

    return Machine


@pytest.mark.parametrize("kind", [Values, Gradients])
def test_programs_match_numpy(device, kind):
    examples = settings().max_examples // 3
    with np.errstate(all="ignore"), gt.profile() as p:
        run_state_machine_as_test(
            machine_for(kind, device), settings=settings(max_examples=examples, stateful_step_count=20)
        )
    assert p.launches or device == "host"


# What the first programs of a kind must have done, so that they cannot pass by doing nothing.
PRIMITIVES = """
    components correlate draw factorise fft interpolate matmul nearest_zeros pairwise polyphase prefilter
    rank_filter recur sift sparse_product spectrum stencil substitute twist
"""
EXPECTED = {
    Values: [("launches", "patched_formula"), ("launches", "sibling_reductions")],
    FloatErrors: [("floating-point errors", "FloatErrors")],
    Batches: [("batches", "Batches")],
    Algorithms: [("launches", name) for name in PRIMITIVES.split()],
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_first_programs_match_numpy_on_the_interpreter(kind):
    counts = sum((soak.run(number, "interpreter", kind=kind) for number in range(50)), Counter())
    assert counts["programs that launched", kind.__name__] > 20
    assert [key for key in EXPECTED.get(kind, ()) if not counts[key]] == []


def test_the_first_programs_match_numpy_on_the_host():
    counts = sum((soak.run(number, "host") for number in range(100)), Counter())
    assert not any(topic == "launches" for topic, _ in counts)


@pytest.mark.parametrize("place", ["interpreter-no-float64", "interpreter-with-partner"])
def test_the_first_programs_match_numpy_without_float64(place):
    counts = sum((soak.run(number, place) for number in range(50)), Counter())
    assert counts["launches", "formula"]
