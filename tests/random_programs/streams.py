"""Draws from NumPy's random streams. Each must give NumPy's numbers, and leave its state for the next."""

import numpy as np

#: By the name of what makes the generator. A small dtype leaves half of a word for the next draw.
DRAWS = {
    "default_rng": [
        lambda rng, shape: rng.random(shape),
        lambda rng, shape: rng.random(shape, np.float32),
        lambda rng, shape: rng.uniform(-2, 3, shape),
        lambda rng, shape: rng.integers(-3, 4, shape),
        lambda rng, shape: rng.integers(0, 5, shape, np.uint8),
        lambda rng, shape: rng.normal(1, 2, shape),
        lambda rng, shape: rng.standard_exponential(shape),
        lambda rng, shape: rng.poisson(2, shape),
    ],
    "RandomState": [
        lambda rng, shape: rng.rand(*shape),
        lambda rng, shape: rng.randint(-3, 4, shape),
        lambda rng, shape: rng.randn(*shape),
    ],
}


def state_of(rng):
    return rng.bit_generator.state if isinstance(rng, np.random.Generator) else rng.get_state()
