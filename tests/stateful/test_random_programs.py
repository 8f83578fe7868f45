"""Whole random programs, mirrored on NumPy. `make soak` runs many more."""

import numpy as np
import pytest
import soak
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from interpreter import interpreter
from random_programs import Gradients, Values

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
            getattr(self.program, statement)()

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


@pytest.mark.parametrize("place", ["host", "interpreter"])
def test_the_first_programs_of_the_soak_match_numpy(place):
    before = interpreter()._backend.launches
    for number in range(100):
        soak.run(number, place)
    assert (interpreter()._backend.launches > before) == (place == "interpreter")
