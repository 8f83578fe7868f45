"""Large draws from NumPy's generators run as kernels, and give NumPy's bits and its state afterwards."""

import threading
from collections import Counter

import numpy as np
import pytest
from interpreter import interpreter
from support import kernels_run, make_device

import gputensor as gt
import gputensor.numpy as drop_in
from gputensor.backends.opencl.launchers import twister
from gputensor.backends.primitives.streams import TILE, Method, Report, Sampler
from gputensor.functions.random import bit_streams, numpy_draws, ziggurat

N = 2 * TILE + 77


def pair(is_legacy=False, seed=5):
    """Our generator, and NumPy's."""
    return [(each.RandomState if is_legacy else each.default_rng)(seed) for each in (gt.random, np.random)]


def state_of(generator):
    is_legacy = isinstance(generator, np.random.RandomState)
    return generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state


def assert_same_bits(got, want):
    got = got.download()
    assert (got.shape, got.dtype, got.strides) == (want.shape, want.dtype, want.strides)
    np.testing.assert_array_equal(got.view(f"u{got.itemsize}"), want.view(f"u{got.itemsize}"))


def check(generators, draw, in_kernels=True):
    """Both give the same, and are left alike. Returns the kernels that ran."""
    ours, theirs = generators
    with gt.profile() as profile, pytest.MonkeyPatch.context() as patch:
        if in_kernels:
            patch.setattr("gputensor.namespace.wrapping.call", lambda *_: pytest.fail("NumPy drew them"))
        got = draw(ours)
    assert_same_bits(got, draw(theirs))
    np.testing.assert_equal(state_of(ours), state_of(theirs))
    assert ("draw_values" in kernels_run(profile)) == in_kernels
    return kernels_run(profile)


def zeros_for(generator, *args):
    return (np if type(generator) is np.random.Generator else gt).zeros(*args)


def disturb(generators):
    """Small draws on the host, which leave half a word, an odd position, or a normal number in hand."""
    for each in generators:
        each.bytes(4)
        each.standard_normal()


DRAWS = {
    "random": lambda g, n: g.random(n),
    "random f4": lambda g, n: g.random(n, np.float32),
    "uniform": lambda g, n: g.uniform(-0.3, 7, (1, n)),
    "integers": lambda g, n: g.integers(-5, 1000, n),
    "integers, often rejected": lambda g, n: g.integers(2**31 + 1, size=n),
    "integers, 32 whole bits": lambda g, n: g.integers(-(2**31), 2**31 - 1, n, "i4", endpoint=True),
    "integers, 64 bits": lambda g, n: g.integers(-(2**62), 2**63, n),
    "integers, 64 whole bits": lambda g, n: g.integers(2**64, size=n, dtype="u8"),
    "integers i2": lambda g, n: g.integers(-300, 212, n, "i2"),
    "integers u1": lambda g, n: g.integers(3, 200, n, "u1", True),
    "bools": lambda g, n: g.integers(2, size=n, dtype=bool),
    "normal": lambda g, n: g.normal(0.1, 3, n),
    "standard_normal": lambda g, n: g.standard_normal(n),
    "standard_normal f4": lambda g, n: g.standard_normal(n, "f4"),
    "exponential": lambda g, n: g.exponential(0.7, n),
    "standard_exponential f4": lambda g, n: g.standard_exponential(n, "f4"),
    "legacy rand": lambda g, n: g.rand(n, 1),
    "legacy random_sample": lambda g, n: g.random_sample(n),
    "legacy uniform, reversed": lambda g, n: g.uniform(4, -1.1, n),
    "legacy randint": lambda g, n: g.randint(-5, 600, n),
    "legacy randint, 64 bits": lambda g, n: g.randint(5 * 2**50, size=n),
    "legacy randint u1": lambda g, n: g.randint(3, 200, n, "u1"),
    "legacy bools": lambda g, n: g.randint(2, size=n, dtype=bool),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_in_kernels_and_on_the_host_interleave(cl_device, name):
    generators = pair(name.startswith("legacy"))
    for n in (N, 2, TILE, 3, 311, 312, 313, TILE - 1, 9 * TILE + 1):
        check(generators, lambda g, n=n: DRAWS[name](g, n))
        if n % 3:
            disturb(generators)


@pytest.mark.parametrize("name", DRAWS)
def test_the_primitives_references_give_the_same(monkeypatch, name):
    monkeypatch.setattr(numpy_draws, "runs_on_host", lambda *_: False)
    monkeypatch.setattr(numpy_draws.Destination, "computes_in", lambda *_: True)
    ours, theirs = generators = pair(name.startswith("legacy"))
    disturb(generators)
    monkeypatch.setattr("gputensor.namespace.wrapping.call", lambda *_: pytest.fail("NumPy drew them"))
    with gt.use_device("host"):
        assert_same_bits(DRAWS[name](ours, N), DRAWS[name](theirs, N))
    np.testing.assert_equal(state_of(ours), state_of(theirs))


@pytest.mark.parametrize("name", ["standard_normal f4", "standard_exponential f4"])
def test_tails_and_near_ties_are_finished_by_numpy(cl_device, name):
    assert {"admit_units", "place_tails"} <= check(pair(), lambda g: DRAWS[name](g, 1 << 22))


@pytest.mark.parametrize("name", ["standard_normal", "exponential", "standard_normal f4"])
def test_a_draw_may_end_anywhere_in_a_ziggurat(native, name):
    sizes = np.abs(DRAWS[name](np.random.default_rng(5), N))
    for n in [*range(2, 150), sizes.argmax(), sizes.argmax() + 1]:
        check(pair(), lambda g, n=n: DRAWS[name](g, n))


@pytest.mark.parametrize("position", [0, 1, 623, 624])
def test_the_legacy_stream_starts_and_ends_at_any_position(native, position):
    generators = pair(True)
    for n in (311, 312, 313):
        for each in generators:
            each.set_state(("MT19937", each.get_state()[1], position, 1, 0.25))
        check(generators, lambda g, n=n: g.rand(n))


@pytest.mark.parametrize("name", ["normal", "random f4", "integers u1", "legacy randint u1", "legacy bools"])
def test_a_long_draw_goes_in_pieces(native, monkeypatch, name):
    monkeypatch.setattr(bit_streams, "_MAX_PIECE", 1001)
    monkeypatch.setattr(twister, "_CPU_VALUES", 1001)
    monkeypatch.setattr(twister, "_GPU_VALUES", 1001)
    check(pair(name.startswith("legacy")), lambda g: DRAWS[name](g, 9010))


def test_work_groups_jump_ahead_in_the_legacy_stream():
    with gt.use_device(make_device("gpu-shaped")):
        check(pair(True), lambda g: g.rand((3 << 20) + 5))


@pytest.mark.parametrize("method", [Method.NORMAL, Method.EXPONENTIAL])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_numpy_decides_as_we_do_just_outside_a_near_tie(method, dtype):
    bits, layers = 8 * np.dtype(dtype).itemsize, ziggurat.layers_of(method, np.dtype(dtype)).astype(float)
    sampler = Sampler(method, bits, np.dtype(dtype), 0, 1)
    units = np.random.default_rng(0).integers(2**bits, size=100_000, dtype=np.uint64)
    layer, magnitude = sampler.layer_of(units), sampler.magnitude_of(units)
    is_wedge = (layer > 0) & (magnitude >= layers[0, layer])
    units, layer, x = units[is_wedge], layer[is_wedge], (magnitude * layers[1, layer])[is_wedge]
    density, digits = np.exp(-0.5 * x * x if method is Method.NORMAL else -x), np.finfo(dtype).nmant + 1
    for side in (-1, 1):
        height = density * (1 + side * (2.0**-20 if bits == 32 else 2.0**-41))  # half of the kernel's margin
        fraction = (height - layers[2, layer]) / (layers[2, layer - 1] - layers[2, layer])
        second = (fraction.clip(0, 0.9999) * 2**digits).astype(np.uint64) << bits - digits
        accepted = ziggurat.are_accepted(sampler, np.stack([units, second, 0 * units], 1))
        assert (accepted == (side < 0))[(fraction > 0) & (fraction < 0.9999)].all()


def test_module_functions_draw_from_numpys_own_generator(native):
    theirs = np.random.RandomState(3)
    gt.random.seed(3)
    for name, args in [("rand", (N,)), ("ranf", (N,)), ("random", (N,)), ("randint", (-5, 600, N))]:
        with gt.profile() as profile:
            got = getattr(gt.random, name)(*args)
        assert "twist" in kernels_run(profile)
        assert_same_bits(got, getattr(theirs, name.replace("ranf", "random"))(*args))
        assert np.random.randn() == theirs.randn()


def test_the_drop_ins_generators_mark_what_kernels_draw(native):
    made = []
    generators = drop_in.random.default_rng(5), np.random.default_rng(5)
    check(generators, lambda g: made.append(g.random(N)) or made[-1])
    assert type(made[0][0]) is np.float64


def test_the_drop_ins_functions_use_kernels_for_large_draws_alone(native):
    theirs = np.random.RandomState(3)
    drop_in.random.seed(3)
    for args, kwargs in [((0, 1, N), {}), ((), {"size": (np.int64(N), 2)}), ((0, 1, 1), {})]:
        with gt.profile() as profile:
            got = drop_in.random.uniform(*args, **kwargs)
        assert ("twist" in kernels_run(profile)) == (got.size > 1)
        assert_same_bits(got, theirs.uniform(*args, **kwargs))


def test_parameters_may_be_arrays(native):
    row, column = np.linspace(0.1, 3, 7, dtype="f4"), np.arange(301)[:, None]
    check(pair(), lambda g: g.normal(column, row))
    check(pair(), lambda g: g.normal([1, 2], np.float32(0.1), (301, 2)))
    check(pair(), lambda g: g.exponential(np.asfortranarray(column * row)))
    check(pair(True), lambda g: g.uniform(row, column, (2, 301, 7)))
    ours, _ = generators = pair()
    check(generators, lambda g: g.uniform(-1, gt.asarray(row) if g is ours else row, (301, 7)))


def test_out_is_filled(native):
    ours, theirs = pair()
    whole, want = gt.zeros((3, N), "f4"), np.zeros((3, N), "f4")
    before, row = whole + 1, whole[1]
    with gt.profile() as profile:
        assert ours.standard_normal(dtype="f4", out=row) is row
    theirs.standard_normal(dtype="f4", out=want[1])
    assert "draw_values" in kernels_run(profile)
    assert_same_bits(whole, want)
    assert (before == 1).all()


@pytest.mark.parametrize(
    "draw",
    [
        lambda g: g.integers(4, 5, N),
        lambda g: g.normal((0, 1), 2),
        lambda g: g.integers(0, np.arange(1, N)),
        lambda g: g.integers(0.5, 9.5, N),
        lambda g: g.standard_exponential(N, method="inv"),
        lambda g: g.normal(np.nan, 1, N),
    ],
)
def test_other_draws_stay_with_numpy(native, draw):
    check(pair(), draw, in_kernels=False)


@pytest.mark.parametrize(
    "draw",
    [
        lambda g: g.normal(0, -1, N),
        lambda g: g.normal(0, -0.0, N),
        lambda g: g.normal(1j, 1, N),
        lambda g: g.normal(np.zeros(3), 1, N),
        lambda g: g.normal(np.zeros((2, N)), 1, N),
        lambda g: g.exponential(np.linspace(1, -1, N)),
        lambda g: g.uniform(2, 1, N),
        lambda g: g.uniform(-1e308, 1e308, N),
        lambda g: g.integers(5, 5, N),
        lambda g: g.integers(0, 257, N, "u1"),
        lambda g: g.integers(0, 5, N, float),
        lambda g: g.random(N, "f2"),
        lambda g: g.random((-N, -2)),
        lambda g: g.random((N, True)),
        lambda g: g.random(N, out=zeros_for(g, N + 1)),
        lambda g: g.random(out=zeros_for(g, N, "f4")),
        lambda g: g.random(N, shape=3),
    ],
)
def test_bad_arguments_raise_numpys_errors(native, draw):
    ours, theirs = pair()
    with pytest.raises((TypeError, ValueError, OverflowError)) as wanted:
        draw(theirs)
    with pytest.raises(wanted.type):
        draw(ours)
    assert state_of(ours) == state_of(theirs)


def test_other_generators_and_devices_stay_with_numpy(native):
    class Mine(gt.random.Generator):
        pass

    for ours, bits in [(Mine, np.random.PCG64), (gt.random.Generator, np.random.PCG64DXSM)]:
        check((ours(bits(1)), np.random.Generator(bits(1))), lambda g: g.random(N), in_kernels=False)
    with gt.use_device(make_device("no-float64")):
        check(pair(), lambda g: g.random(N, "f4"), in_kernels=False)


def test_a_recording_goes_on_drawing(native):
    ours, theirs = generators = pair()
    with gt.CommandBuffer() as tape:
        values = ours.random(N)
    theirs.random(N)
    check(generators, lambda g: g.random(N))
    tape.run()
    assert_same_bits(values, theirs.random(N))


def test_kernels_wait_for_enough_work(native, monkeypatch):
    monkeypatch.setattr(numpy_draws, "_asked", Counter())
    gt.config.min_device_size, generators = 64, pair()
    for n, in_kernels in [(TILE // 2, False), (TILE // 2, True), (255, False), (256, True)]:
        check(generators, lambda g, n=n: g.random(n), in_kernels)


def test_a_stream_that_numpy_has_changed_is_left_to_it(native, monkeypatch):
    monkeypatch.setattr(numpy_draws, "_verdicts", {})
    monkeypatch.setattr(numpy_draws, "layers_of", lambda *args: ziggurat.layers_of(*args) * (1 + 2**-52))
    ours, theirs = generators = pair()
    assert_same_bits(ours.normal(size=N), theirs.normal(size=N))
    check(generators, lambda g: g.normal(size=N), in_kernels=False)


@pytest.mark.parametrize("fault", ["too few units", "too many rare attempts"])
def test_an_uncertain_draw_is_left_to_numpy(native, monkeypatch, fault):
    generators = pair()
    check(generators, lambda g: g.exponential(size=N))
    if fault == "too few units":
        monkeypatch.setattr(bit_streams, "_units_for", lambda sampler, count: count // 2)
    else:
        monkeypatch.setattr(Report, "capacity", lambda sampler, tiles: 1)
    check(generators, lambda g: g.exponential(size=N), in_kernels=False)


def test_a_draw_by_another_thread_is_not_repeated(native, monkeypatch):
    ours, theirs = generators = pair()
    check(generators, lambda g: g.random(N))

    def interrupted(*args):
        thread = threading.Thread(target=ours.random)
        thread.start()
        thread.join()
        return bit_streams.drawn(*args)

    monkeypatch.setattr(numpy_draws, "drawn", interrupted)
    theirs.random()
    assert_same_bits(ours.random(N), theirs.random(N))
    assert state_of(ours) == state_of(theirs)


def test_a_draw_waits_for_the_generators_lock(native):
    ours, theirs = generators = pair()
    check(generators, lambda g: g.random(N))
    thread = threading.Thread(target=lambda: ours.random(N))
    with ours.bit_generator.lock:
        thread.start()
        thread.join(0.2)
        assert state_of(ours) == state_of(theirs)
    thread.join()
    theirs.random(N)
    assert state_of(ours) == state_of(theirs)


@pytest.mark.parametrize("is_legacy", [False, True])
def test_a_device_without_float64_draws_on_its_partner(is_legacy):
    with gt.use_device(interpreter(has_float64=False, has_partner=True)):
        ours, theirs = pair(is_legacy)
        gt.synchronize(gt.ones(N, np.float32) * 2)  # so the latest work was on its own back end
        with gt.profile() as profile:
            assert_same_bits(ours.uniform(-2, 3, N), theirs.uniform(-2, 3, N))
    assert "draw" in kernels_run(profile)
