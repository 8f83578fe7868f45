"""The device generator: its bits, its distributions and its interface."""

import copy
import inspect
import math
import pickle

import numpy as np
import pytest
from support import assert_equal, kernels_run, make_device, put, sample

import gputensor as gt
from gputensor.random import DeviceGenerator

# Counter, key and block of Philox4x32-10, from the known-answer tests of Random123 (D. E. Shaw Research).
KNOWN_ANSWERS = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]
COUNT = 100_000


def joined(words):
    return sum(word << 32 * place for place, word in enumerate(words))


def assert_same_distribution(ours, theirs):
    """The two-sample Kolmogorov-Smirnov test, at a level of one in 100,000."""
    ours, theirs = np.sort(np.asarray(ours), None), np.sort(theirs, None)
    both = np.concatenate([ours, theirs])
    gaps = (
        np.searchsorted(ours, both, "right") / ours.size
        - np.searchsorted(theirs, both, "right") / theirs.size
    )
    assert abs(gaps).max() < 2.47 * math.sqrt(1 / ours.size + 1 / theirs.size)


@pytest.mark.parametrize(("counter", "key", "block"), KNOWN_ANSWERS)
@pytest.mark.parametrize("size", [4, 64])
def test_known_answers(device, counter, key, block, size):
    rng = DeviceGenerator()
    state = {"bit_generator": "Philox4x32-10", "state": {"counter": joined(counter), "key": joined(key)}}
    rng.bit_generator.state = state
    with gt.profile() as profile:
        words = rng.integers(1 << 32, size=size, dtype=np.uint32)
    assert bool(kernels_run(profile)) == (device.kind != "host")
    assert tuple(words[:4].tolist()) == block
    rng.bit_generator.state = state
    assert rng.bit_generator.random_raw(size)[:2].tolist() == [joined(block[:2]), joined(block[2:])]


def exact_draws(rng):
    return [
        rng.random(1003),
        rng.random((7, 31), np.float32),
        rng.uniform(-3, 0.1, 101),
        rng.integers(-5, 3 << 61, 1001),
        rng.integers(3 << 30, size=1001, dtype=np.uint32),
        rng.integers(np.arange(9)[:, None], [20, 30, 40], dtype=np.int8),
        rng.random(),
    ]


def close_draws(rng):
    return [
        rng.standard_normal(1003),
        rng.standard_normal(1003, np.float32),
        rng.standard_gamma(2.5, 1003),
        rng.poisson(np.geomspace(0.1, 1e6, 1003)),
        rng.binomial(np.arange(1003), np.linspace(0, 1, 1003)),
    ]


def on_host(draws):
    return [np.asarray(each)[()] for each in draws(DeviceGenerator(7, device="host"))]


def test_a_seed_gives_the_hosts_numbers(cl_device):
    assert_equal(exact_draws(DeviceGenerator(7)), on_host(exact_draws))
    for got, want in zip(close_draws(DeviceGenerator(7)), on_host(close_draws), strict=True):
        assert_equal(got, want, atol=1e-5 if want.dtype == np.float32 else 1e-12)


def test_small_arrays_and_wide_addresses_give_the_same_numbers():
    assert_equal(exact_draws(DeviceGenerator(7, device=make_device("wide"))), on_host(exact_draws))
    gt.config.min_device_size = 1 << 15
    with gt.profile() as profile:
        assert_equal(exact_draws(DeviceGenerator(7)), on_host(exact_draws))
    assert profile.launches == 0


DISTRIBUTIONS = [
    ("beta", 2, 5),
    ("beta", 0.1, 0.4),
    ("binomial", 20, 0.2),
    ("binomial", 45, 0.7),
    ("binomial", 10**15, 0.3),
    ("chisquare", 3),
    ("exponential", 2),
    ("f", 5, 9),
    ("gamma", 0.3, 2),
    ("gamma", 1, 2),
    ("gamma", 1e4, 2),
    ("geometric", 0.2),
    ("gumbel", 1, 2),
    ("integers", -7, 3 << 61),
    ("laplace", 1, 2),
    ("logistic", 1, 2),
    ("lognormal", 1, 0.5),
    ("logseries", 0.9),
    ("negative_binomial", 4.5, 0.3),
    ("noncentral_chisquare", 0.5, 6),
    ("noncentral_f", 3, 20, 2),
    ("normal", 1, 2),
    ("pareto", 3),
    ("poisson", 3),
    ("poisson", 10),
    ("poisson", 1e9),
    ("power", 3),
    ("random",),
    ("rayleigh", 2),
    ("standard_cauchy",),
    ("standard_exponential",),
    ("standard_t", 4),
    ("triangular", -1, 0, 4),
    ("uniform", -1, 4),
    ("wald", 3, 2),
    ("weibull", 1.5),
]


@pytest.mark.parametrize("case", DISTRIBUTIONS, ids=str)
def test_distributions_are_numpys(native, case):
    name, *parameters = case
    ours = getattr(DeviceGenerator(1), name)(*parameters, size=COUNT)
    theirs = getattr(np.random.default_rng(1), name)(*parameters, size=COUNT)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert_same_distribution(ours, theirs)


@pytest.mark.parametrize(
    "case",
    [
        ("dirichlet", [0.2, 1, 7]),
        ("multinomial", 60, [0.1, 0, 0.5, 0.15, 0.25]),
        ("multivariate_normal", [1, -2], [[2, 1.2], [1.2, 1]]),
    ],
    ids=lambda case: case[0],
)
def test_vector_distributions_are_numpys(native, case):
    name, *parameters = case
    ours = np.asarray(getattr(DeviceGenerator(1), name)(*parameters, size=(2, 10_000)))
    theirs = getattr(np.random.default_rng(1), name)(*parameters, size=(2, 10_000))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    for direction in (*np.eye(ours.shape[-1]), np.arange(ours.shape[-1]) ** 2 - 1):
        assert_same_distribution(ours @ direction, theirs @ direction)


def test_neighbours_and_successive_draws_are_uncorrelated(native):
    rng = DeviceGenerator(3)
    first, second = (np.asarray(rng.standard_normal(COUNT + 2, np.float32)) for _ in range(2))
    child = np.asarray(rng.spawn(1)[0].standard_normal(COUNT, np.float32))
    series = np.array([first[:-2], first[1:-1], first[2:], second[:-2], child])
    assert abs(np.corrcoef(np.vstack([series, series**2])) - np.eye(10)).max() < 5 / math.sqrt(COUNT)


def test_integers_have_no_bias(device):
    # Without rejection, multiples of 3 would be half of these, and with a modulus the lowest third would.
    values = np.asarray(DeviceGenerator(2).integers(3 << 30, size=COUNT, dtype=np.uint32))
    for share in (values % 3 == 0, values < 1 << 30):
        assert abs(share.mean() - 1 / 3) < 0.007


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "u8"])
def test_integers_reach_both_ends_of_a_dtype(native, dtype):
    low, high = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    rng = DeviceGenerator(4)
    for ends in ((low, low + 1), (high - 1, high)):
        assert set(rng.integers(*ends, 99, dtype, endpoint=True).tolist()) == set(ends)
    whole = rng.integers(low, high + 1, 9999, dtype)
    assert_same_distribution(whole, np.random.default_rng(4).integers(low, high + 1, 9999, dtype))


def test_degenerate_parameters(native):
    rng = DeviceGenerator(5)
    assert rng.binomial([0, 9, 9], [0.5, 0, 1]).tolist() == [0, 0, 9]
    assert rng.geometric(1, 2).tolist() == [1, 1]
    assert [float(x) for x in (rng.poisson(0), rng.gamma(0), rng.weibull(0), rng.normal(0, 0))] == [0] * 4
    assert np.isnan(rng.gamma(np.nan))
    assert set(np.asarray(rng.beta(1e-9, 1e-9, 99))) == {0, 1}


BAD_CALLS = [
    lambda rng: rng.random(-1),
    lambda rng: rng.random(2.5),
    lambda rng: rng.random(3, np.int32),
    lambda rng: rng.random(3, out=np.empty(4)),
    lambda rng: rng.random(out=np.empty(4, np.float32)),
    lambda rng: rng.integers(5, 5),
    lambda rng: rng.integers(300, dtype=np.uint8),
    lambda rng: rng.integers([0, 7], [9, 7]),
    lambda rng: rng.integers([-1, 0], 9, dtype=np.uint8),
    lambda rng: rng.integers(5, dtype=float),
    lambda rng: rng.normal(0, [1, -1]),
    lambda rng: rng.normal([0, 1], 1, 3),
    lambda rng: rng.normal([[0], [1]], 1, 3),
    lambda rng: rng.normal(1j),
    lambda rng: rng.uniform(0, np.inf),
    lambda rng: rng.poisson([1, np.nan]),
    lambda rng: rng.binomial(5, [0.5, 1.5]),
    lambda rng: rng.binomial(np.array([2.5]), 0.5),
    lambda rng: rng.triangular(0, 2, 1),
    lambda rng: rng.dirichlet([1, -1]),
    lambda rng: rng.multinomial(3, [0.9, 0.9, 0]),
    lambda rng: rng.multivariate_normal([0, 0], [[1, 2], [2, 1]], check_valid="raise"),
    lambda rng: rng.choice(0),
    lambda rng: rng.choice(2.5),
    lambda rng: rng.choice(3, 4, replace=False),
    lambda rng: rng.choice(2, p=[0.5, 0.6]),
    lambda rng: rng.choice(2, 2, replace=False, p=[1, 0]),
    lambda rng: rng.permutation([1, 2], axis=1),
    lambda rng: rng.shuffle((1, 2)),
]


@pytest.mark.parametrize("call", BAD_CALLS)
def test_bad_arguments_raise_what_numpy_raises(call):
    with pytest.raises((TypeError, ValueError, OverflowError)) as expected:
        call(np.random.default_rng(0))
    with pytest.raises(expected.type):
        call(DeviceGenerator(0, device="host"))


def test_it_has_every_method_of_numpys_generator():
    for name in dir(np.random.Generator):
        if not name.startswith("_") and name != "bit_generator":
            ours = inspect.signature(getattr(DeviceGenerator, name)).parameters
            try:
                theirs = inspect.signature(getattr(np.random.Generator, name)).parameters
            except ValueError:  # older NumPy does not publish signatures
                continue
            assert [(p.name, p.default) for p in ours.values()] == [
                (p.name, p.default) for p in theirs.values()
            ]


def test_shapes_scalars_and_out(native):
    rng = DeviceGenerator(6)
    assert rng.random()._scalar and not rng.random(())._scalar
    assert rng.normal(put(np.zeros((3, 1))), [1, 2]).shape == (3, 2)
    assert rng.integers(0, size=(0, 2)).shape == (0, 2)
    assert len(rng.bytes(11)) == 11
    store = gt.zeros((4, 6), np.float32)
    view = store[:, ::2]
    assert DeviceGenerator(6).random(dtype=np.float32, out=view) is view
    assert_equal(view, np.asarray(DeviceGenerator(6).random((4, 3), np.float32)))
    assert not store[:, 1::2].any()


def test_a_draw_is_one_kernel_run_at_once(native):
    with gt.profile() as profile:
        DeviceGenerator(0).normal(1, 2, 5000)
    assert (profile.launches, profile.bytes_to_device, profile.bytes_to_host) == (1, 0, 0)


def test_copies_carry_on_from_the_same_point(native):
    rng = DeviceGenerator(8, device="host")
    rng.random(5)
    twins = pickle.loads(pickle.dumps(rng)), copy.deepcopy(rng)
    expected = np.asarray(rng.random(5))
    for twin in twins:
        assert_equal(twin.random(5), expected)
        assert twin.random(5).device == "host"


def test_choice(native):
    rng, p = DeviceGenerator(9), [0, 0.1, 0.6, 0, 0.3, 0]
    np.testing.assert_allclose(
        np.bincount(np.asarray(rng.choice(6, COUNT, p=p)), minlength=6) / COUNT, p, 0.05
    )
    assert sorted(rng.choice(6, 3, replace=False, p=p).tolist()) == [1, 2, 4]
    assert rng.choice(put(sample((2, 5, 3))), (4, 1), axis=1).shape == (2, 4, 1, 3)
    assert rng.choice(["a", "b"]) in ("a", "b")
    for count in (1000, 8000, 10**15):
        picks = np.asarray(rng.choice(count, 1000, replace=False))
        assert len(set(picks)) == 1000
        assert_same_distribution(picks[:500], np.linspace(0, count, COUNT))


def test_weighted_choice_without_replacement_is_numpys():
    picks = [
        [np.asarray(rng.choice(4, 2, replace=False, p=[0.1, 0.2, 0.3, 0.4])) @ [4, 1] for _ in range(1000)]
        for rng in (DeviceGenerator(0, device="host"), np.random.default_rng(0))
    ]
    assert_same_distribution(*picks)


def test_shuffles(native):
    rng, rows = DeviceGenerator(10), np.arange(60).reshape(20, 3)
    assert sorted(rng.permutation(50).tolist()) == list(range(50))
    x, items = put(rows), list("abcdefghij")
    rng.shuffle(x)
    rng.shuffle(items)
    assert x.tolist() != rows.tolist() == sorted(x.tolist())
    assert items != list("abcdefghij") == sorted(items)
    assert sorted(rng.permuted(x).ravel().tolist()) == list(range(60))
    orders = np.asarray(rng.permuted(np.tile([0, 1, 2], (12_000, 1)), axis=1)) @ [9, 3, 1]
    np.testing.assert_allclose(np.unique(orders, return_counts=True)[1], [2000] * 6, rtol=0.1)


def test_rare_distributions_fall_back(native):
    gt.config.fallback = "allow"
    with gt.profile() as profile:
        first, second = (DeviceGenerator(0).vonmises(0, 4, 999) for _ in range(2))
    assert profile.fallbacks == ["DeviceGenerator.vonmises"] * 2
    assert_equal(first, np.asarray(second))


def test_rand_and_randn(native):
    assert_equal(gt.rand(3, 4, seed=1), np.asarray(DeviceGenerator(1).random((3, 4))))
    x = gt.randn((2, 3, 4, 5), seed=1, dtype="f4", label="x", layout="NHWC", memory_format="channels_last")
    assert (x.label, x.layout, x.memory_format) == ("x", "NHWC", "channels_last")
    assert_equal(x, np.asarray(DeviceGenerator(1).standard_normal(x.shape, np.float32)))
    assert gt.rand(COUNT, seed=1, dtype=np.float16).max() == 1 - 2**-11
    assert gt.rand(2, device="host").device == "host"
    with pytest.raises(TypeError):
        gt.rand(2, dtype=int)


def test_seed_restarts_the_default_stream_and_numpys(native):
    runs = []
    for _ in range(2):
        gt.random.seed(5)
        runs.append([gt.rand(3).tolist(), gt.rand(3).tolist(), gt.random.rand(3).tolist()])
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]
    assert runs[0][2] == np.random.RandomState(5).rand(3).tolist()


def test_the_legacy_shuffle_moves_whole_rows(native):
    rows = sample((9, 2))
    x = put(rows)
    for target in (x, rows):
        gt.random.seed(0)
        gt.random.shuffle(target)
    assert_equal(x, rows)
