"""NumPy's own random numbers."""

from unittest import mock

import numpy as np

from gputensor.backends.opencl.launchers import twister
from gputensor.checks.table import case
from gputensor.functions.random import numpy_draws


def stream(name, owner, method, *args, both):
    def generator():
        # From this seed a float32 normal meets both a tail and a near tie within 3,001 values.
        return owner((np.random.PCG64 if owner is np.random.Generator else np.random.MT19937)(218))

    def function():
        # Short segments make several work-groups jump. The usual check of a stream would only repeat this.
        with (
            mock.patch.object(twister, "_SEGMENT_BITS", 12),
            mock.patch.multiple(numpy_draws, _verdicts={}, _matches_numpy=lambda *_: True),
        ):
            return numpy_draws.draw_in_kernels(owner, method, generator()._bit_generator, args, {}, None)

    case(name, function, reference=lambda: getattr(generator(), method)(*args), both=both)


stream("uniform stream", np.random.Generator, "random", 16_411, both="draw_values SIFTS=0 UNIT_BITS=64")
stream(
    "normal stream",
    np.random.Generator,
    "standard_normal",
    3001,
    "f4",
    both="sift_units METHOD=1, admit_units, draw_values SIFTS=1, place_tails",
)
stream("byte stream", np.random.Generator, "integers", 3, 200, 16_411, "u1", both="sift_units UNIT_BITS=8")
stream("legacy stream", np.random.RandomState, "randint", -5, 600, 3001, both="twist, draw_values TWISTER=1")
