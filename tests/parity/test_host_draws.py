"""Draws from the legacy stream that the host makes without NumPy: its numbers, and its state afterwards."""

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as drop_in
from gputensor.engine.marks import LEAST_DRAW
from gputensor.functions.random.host_draws import draw_on_host

CALLS = [
    ("rand", (3, 1001)),
    ("random_sample", (LEAST_DRAW,)),
    ("uniform", (2, -0.3, 5000)),
    ("randn", (2049,)),
    ("standard_normal", ((2, 1500),)),
    ("normal", (1.5, 0.0, 2051)),
    ("normal", (np.float64(-3), 1e308, 70_000)),
    ("randint", (2, None, 3000)),
    ("randint", (-5, 1020, (50, 60))),
    ("randint", (7, 2**32 + 7, 3000)),
    ("choice", (7, (50, 60))),
    ("choice", (np.arange(9.0) / 7, 3000)),
    *(("permutation", (n,)) for n in (2048, 2049, 4097, 70_001)),
]


def state_of(generator):
    _, key, *rest = generator.get_state()
    return key.tobytes(), rest


@pytest.mark.parametrize(("name", "args"), CALLS)
def test_numbers_and_state_are_numpys(name, args):
    ours, theirs = np.random.RandomState(3), np.random.RandomState(3)
    for words in range(8):  # from every alignment of the words, with and without a normal number in hand
        for generator in (ours, theirs):
            generator.bytes(4 * words + 1)
            generator.standard_normal(words % 3)
        got, want = draw_on_host(name, ours, args, {}), getattr(theirs, name)(*args)
        assert (got.shape, got.dtype, got.tobytes()) == (want.shape, want.dtype, want.tobytes())
        assert state_of(ours) == state_of(theirs)


@pytest.mark.parametrize("a", [5, list("abcde"), range(3, 8), np.arange(5.0)], ids=repr)
@pytest.mark.parametrize("size", [None, 1, 40])
def test_weighted_choices_are_numpys(a, size):
    ours, theirs, p = np.random.RandomState(3), np.random.RandomState(3), np.array([0, 0.1, 0.2, 0.7, 0])
    for _ in range(20):
        assert repr(draw_on_host("choice", ours, (a, size), {"p": p})) == repr(theirs.choice(a, size, p=p))
    assert state_of(ours) == state_of(theirs)


@pytest.mark.parametrize("module", [gt.random, drop_in.random])
def test_the_public_functions_give_numpys_numbers(module):
    def draws(source):
        shuffled = source.rand(3000)
        assert source.shuffle(shuffled) is None
        return [shuffled, *(getattr(source, name)(*args) for name, args in CALLS), source.normal(size=9)]

    gt.config.min_device_size = 1 << 16
    want = draws(np.random.RandomState(5))
    module.seed(5)
    for source in (module, module.RandomState(5)):
        for got, each in zip(draws(source), want, strict=True):
            assert type(got) is gt.TensorBuffer
            np.testing.assert_array_equal(got.download(), each, strict=True)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("normal", (0, -1, 5000)),
        ("normal", (0, -0.0, 5000)),
        ("uniform", (-1e308, 1e308, 5000)),
        ("uniform", (0, 10**400, 5000)),
        ("randint", (3, 3, 5000)),
        ("randint", (0, 2**40, 5000)),
        ("rand", (-5000, -1)),
        ("randn", (5000.0,)),
        *(("choice", (2, None, True, np.array(p))) for p in ([0.5, 0.4], [1.5, -0.5], [np.nan, 1], [1.0])),
        ("shuffle", (np.arange(6000)[::2],)),
    ],
)
def test_what_is_unusual_is_left_to_numpy_with_the_state_unchanged(name, args):
    generator = np.random.RandomState(0)
    assert draw_on_host(name, generator, args, {}) is None
    assert state_of(generator) == state_of(np.random.RandomState(0))
