"""What shares a kernel, what is compiled, and that neither changes an answer."""

import numpy as np
import pytest
from support import assert_equal, assert_same_as_numpy, make_device, put, sample

import gputensor as gt
from gputensor.engine import liveness, pending


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def softmax(x, pause=lambda value: value):
    e = pause(np.exp(x - pause(x.max(-1, keepdims=True))))
    return e / pause(e.sum(-1)[..., None])


def normalise(x, pause=lambda value: value):
    return (x - pause(x.mean(-1, keepdims=True))) / np.sqrt(pause(x.var(-1, keepdims=True)) + 1e-5)


def computed(value):
    gt.synchronize(value)
    return value


def cost(function, *args):
    """The profile of a call, with the device memory that it took at its peak."""
    pool = gt.default_device()._backend.pool
    before = pool.peak_bytes = pool.used
    with gt.profile() as profile:
        gt.synchronize(function(*args))
    profile.peak = pool.peak_bytes - before
    return profile


def test_a_formula_waits_then_takes_one_kernel_and_only_its_result(cl_device):
    a = sample(1 << 16)
    x = gt.asarray(a)
    with gt.profile() as profile:
        y = gelu(x)
    assert profile.launches == 0
    profile = cost(lambda: y)
    assert (profile.launches, profile.peak) == (1, a.nbytes)
    assert_equal(y, gelu(a), rtol=1e-5, atol=1e-6)


def test_a_formula_and_its_sum_take_at_most_two(cl_device):
    profile = cost(lambda x: gelu(x).sum(), gt.asarray(sample(1 << 20)))
    assert 1 <= profile.launches <= 2
    assert profile.peak < 1 << 17


def test_a_new_size_offset_or_scalar_compiles_nothing(cl_device):
    def work(size, scalar):
        x = gt.asarray(sample(size + 3))[size % 3 :][:size]
        return x * scalar + 1, np.sum(x - scalar), np.sum(x - scalar) / scalar

    gt.synchronize(work(1000, 2.5))
    programs = len(cl_device._backend._programs._built)
    for size, scalar in [(1, 0.0), (7, 1.0), (1001, -3), (4096, 2), (300_001, 1e9)]:
        gt.synchronize(work(size, scalar))
    assert len(cl_device._backend._programs._built) == programs


@pytest.mark.parametrize("function", [softmax, normalise])
def test_row_reductions_join_their_users_and_change_no_bit(cl_device, function):
    for shape in [(5, 3, 100), (9, 1003), (2, 20_000)]:
        a = sample(shape)
        assert assert_same_as_numpy(function, a, rtol=1e-5, atol=1e-6).launches == 1
        assert_equal(function(gt.asarray(a)), np.asarray(function(gt.asarray(a), computed)))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_reduction_gives_the_same_bits_fused_or_not(cl_device, axis):
    x, y = put((sample((301, 257)), sample((257, 302))[:, 1:].T))
    assert_equal(np.sum(x * y, axis, keepdims=True), np.asarray(np.sum(computed(x * y), axis, keepdims=True)))


def test_products_are_rounded_before_they_are_added(cl_device):
    a, b = sample(4096) * 1000, sample(4096, seed=1) * 1000
    assert_same_as_numpy(lambda a, b, c, d: a * b - c * d, a, b, a, b)


def test_views_of_pending_values_fuse(cl_device):
    def stencil(u):
        v = u * 2 + 1
        return (v[2:, 1:-1] + v[:-2, 1:-1] - v[1:-1, :-2] + v[1:-1, 2:][::-1]).reshape(2, -1, 35)

    assert assert_same_as_numpy(stencil, sample((20, 37))).launches == 1


@pytest.mark.parametrize("axis", [None, 0])
def test_reductions_of_one_array_share_a_read_and_change_no_bit(cl_device, axis):
    x = gt.asarray(sample((4099, 67)))
    functions = [np.mean, np.var, np.min]
    apart = [computed(function(x, axis)) for function in functions]
    with gt.profile() as profile:
        together = [function(x, axis) for function in functions]
        gt.synchronize(*together)
    assert profile.launches == cost(np.mean, x, axis).launches
    assert_equal(together, [each.download()[()] for each in apart])


@pytest.mark.parametrize(
    ("shape", "axis"), [((600, 600), None), ((600, 600), 0), ((1 << 17, 4), 1), ((3, 1 << 17), 1)]
)
def test_a_waiting_reduction_is_computed_before_what_broadcasts_it_back(cl_device, shape, axis):
    def rescaled(x):
        least, most = x.min(axis, keepdims=True), x.max(axis, keepdims=True)
        return (x - least) * most

    assert_same_as_numpy(rescaled, sample(shape))


def test_a_waiting_reduction_sees_the_values_from_before_a_write(cl_device):
    a = sample(1 << 18)
    x = gt.asarray(a)
    least = x.min()
    x -= least
    most = x.max()
    x[:] = 0
    assert (least, most) == (a.min(), (a - a.min()).max())


def test_a_reduction_never_stores_a_broadcast(cl_device):
    points = gt.asarray(sample((512, 16)))
    profile = cost(lambda: ((points[:, None] - points) ** 2).sum(-1))
    assert (profile.launches, profile.peak) == (1, 512 * 512 * 4)


def test_values_pending_together_share_a_kernel(cl_device):
    def three(x):
        shared = np.sqrt(np.abs(x))
        results = shared + 1, shared > 1, (shared * 9).astype(np.int16)
        gt.synchronize(results)
        return results

    assert assert_same_as_numpy(three, sample(1000)).launches == 1


@pytest.mark.parametrize(
    "write", ["a += 1", "a[:] = a * a + 1", "a += a * 2", "a[::2] = a[1::2] + 1", "np.negative(a, out=a)"]
)
def test_a_right_hand_side_fuses_into_its_store(cl_device, write):
    assert assert_same_as_numpy(lambda a: exec(write, {"np": np, "a": a}), sample(1000)).launches == 1


def test_a_stored_right_hand_side_keeps_its_values(device):
    def body(a):
        doubled = a * 2
        a[:] = doubled
        a += 1
        return doubled

    assert_same_as_numpy(body, sample(1000))


@pytest.mark.parametrize(
    "write",
    [
        "a[1:] += a[:-1]",
        "a[:-1] -= a[1:]",
        "a[:] = a.T",
        "a[::-1] = a",
        "a -= a[0]",
        "a[0, 0], a[1, 1] = a[1, 1], a[0, 0]",
    ],
)
def test_overlap_is_safe(device, write):
    assert_same_as_numpy(lambda a: exec(write, {"a": a}), sample((257, 257), np.int32))


WRITES = {
    "assignment": lambda x: x.__setitem__(slice(2, None), 7),
    "in place": lambda x: x.__imul__(3),
    "out": lambda x: np.add(x, 1, out=x),
    "upload": lambda x: x.upload(np.zeros(12, np.float32)),
    "scatter": lambda x: np.add.at(x, [1, 1], 1),
    "sort": lambda x: x.sort(),
    "free": lambda x: x.free(),
}


@pytest.mark.parametrize("name", WRITES)
@pytest.mark.parametrize("source_is_pending", [False, True])
def test_a_pending_value_never_sees_a_later_write(native, name, source_is_pending):
    a = sample(12)
    x = gt.asarray(a) * 1 if source_is_pending else gt.asarray(a)
    direct, through_others, element = x + 1, (x * 2)[::-1] - 1, x[3]
    WRITES[name](x)
    assert_equal((direct, through_others, element), (a + 1, (a * 2)[::-1] - 1, a[3]))


def test_ndarray_operands_are_read_at_the_call(native):
    a, b = sample(1000), sample(1000, seed=1)
    want, got = a + b, gt.asarray(a) + b
    b[:] = 0
    assert_equal(got, want)


def test_a_long_chain_reuses_one_kernel(native):
    def chain(x):
        for _ in range(5000):
            x = x * 0.5 + 1
        return x

    before = len(native._backend._programs._built)
    assert assert_same_as_numpy(chain, sample(100)).launches < 10_000 / 30
    assert len(native._backend._programs._built) - before <= 2


def test_a_loop_that_reads_each_round_settles_on_a_few_kernels(native):
    def loop(x):
        for _ in range(100):
            x = x * 3 + 1
            int(x.max())
        return x

    before = len(native._backend._programs._built)
    assert_same_as_numpy(loop, sample(100, np.int32))
    assert len(native._backend._programs._built) - before <= 8


def test_many_operands_fit_a_small_parameter_block():
    arrays = [sample((3, 4, 5, 6), np.complex128, seed)[::2, ::2, ::2, ::2] for seed in range(60)]
    profile = assert_same_as_numpy(
        lambda *xs: sum(x * 1j for x in xs), *arrays, device=make_device("small-gpu")
    )
    assert profile.launches < 15


def test_a_repeated_stencil_does_not_explode(native):
    def smooth(u):
        for _ in range(12):
            u = u[2:] + u[1:-1] + u[:-2]
        return u

    assert assert_same_as_numpy(smooth, sample(100, np.int64)).launches <= 12


def test_live_pending_values_are_bounded(native):
    x = gt.asarray(np.arange(10))
    values = [x + i for i in range(1000)]
    assert len(pending.live()) <= liveness.MOST_PENDING
    assert [int(value[0]) for value in values[::111]] == list(range(0, 1000, 111))


def test_pending_reductions_do_not_hoard_their_inputs(native):
    a = sample((64, 1024))
    assert cost(lambda: [gt.asarray(a).sum(1) for _ in range(40)]).peak < 8 * a.nbytes


@pytest.mark.parametrize(("narrow", "wide"), [(np.uint32, np.int64), (np.int32, np.uint64)])
def test_a_widened_integer_keeps_its_value_when_it_is_added_four_times(native, narrow, wide):
    def added(a, b):
        b = b.astype(wide)
        return a + b + b + b + b

    limits = np.iinfo(narrow)
    edges = np.array([limits.min, limits.max, limits.max - 2, limits.max // 2 + 1] * 4, narrow)
    assert assert_same_as_numpy(added, np.arange(16, dtype=wide), edges).launches == 1


def test_a_mask_that_a_write_works_out_is_kept(native):
    z, counts = gt.asarray(np.arange(100) * 1j), gt.zeros(100, int) + 7
    gt.synchronize(z, counts)
    escaped = abs(z) > 2
    with gt.profile() as p:
        counts[escaped] = 1
        gt.synchronize(counts, escaped)
    assert p.launches == 1
    assert counts.tolist() == [7] * 3 + [1] * 97 and escaped.tolist() == [False] * 3 + [True] * 97
