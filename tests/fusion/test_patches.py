"""Joins, pads and other writes to parts of a pending array launch nothing, and fuse into their readers."""

import numpy as np
import pytest
from support import assert_equal, sample

import gputensor as gt


def laplacian(p):
    return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * p[1:-1, 1:-1]


def neighbours_taken_away(a, _):
    out = 4 * a
    out[1:] -= a[:-1]
    out[:-1] -= a[1:]
    out[:, 1:] -= a[:, :-1]
    out[:, :-1] -= a[:, 1:]
    return out


def with_edges(a, b):
    out = np.zeros_like(a)
    out[1:-1, 1:-1] = laplacian(a)
    out[0], out[-1], out[::-1, 0], out[:, -1] = 1, b[2], b[:, 3], 2
    return out


FUSED = {
    "rows joined": lambda a, b: np.concatenate([a, b[3:]]) * 2,
    "columns joined": lambda a, b: np.hstack([a[:, ::2], b + 1, a[:, 5:2:-1]]) - 1,
    "joined and flattened": lambda a, b: np.concatenate([a, b]).ravel()[3:] * 2,
    "joined in Fortran order": lambda a, b: np.concatenate([a.T, b.T]) * 2,
    "joined and reduced": lambda a, b: np.hstack([a, b]).max(1),
    "joined with a number": lambda a, b: np.append(a[0], a.dtype.type(3)) * 2,
    "stacked": lambda a, b: np.stack([a, b, a * b]).max(0),
    "stacked in the middle": lambda a, b: np.stack([a, b], 1) + 1,
    "blocks": lambda a, b: np.block([[a, b], [b[:2], a[:2]]]) + 1,
    "padded": lambda a, b: laplacian(np.pad(a * b, 1, constant_values=5)),
    "padded in three axes": lambda a, b: np.pad(a.reshape(3, 3, -1), ((1, 0), (2, 1), (0, 3))) * 2,
    **{
        mode: lambda a, b, mode=mode: np.pad(a, (2, 3), mode) * 2
        for mode in ("edge", "reflect", "symmetric", "wrap")
    },
    "neighbours taken away": neighbours_taken_away,
    "with edges": with_edges,
}


@pytest.mark.parametrize("name", FUSED)
def test_pieces_share_one_kernel_with_their_reader(cl_device, name):
    a, b = sample((9, 70), np.int32), sample((9, 70), np.int32, 1)
    x, y = gt.asarray(a), gt.asarray(b)
    with gt.profile() as profile:
        result = FUSED[name](x, y)
        gt.synchronize(result)
    assert profile.launches == 1
    assert_equal(result, FUSED[name](a, b))


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "f8", "c8"])
def test_a_piece_is_cast_as_it_is_joined(cl_device, dtype):
    a, b = abs(sample((5, 37), np.int16)) % 5, sample((5, 18), dtype)
    got = np.concatenate([gt.asarray(a), gt.asarray(b)], 1, dtype=dtype, casting="unsafe")
    assert_equal(got, np.concatenate([a, b], 1, dtype=dtype, casting="unsafe"))


def test_a_later_write_to_a_piece_does_not_change_the_join(cl_device):
    a = sample((6, 40))
    x = gt.asarray(a)
    joined = np.concatenate([x[2:], x[:2]])
    x[...] = joined[:, ::-1]
    assert_equal(joined, np.roll(a, -2, 0))
    assert_equal(x, np.roll(a, -2, 0)[:, ::-1])


def test_what_was_made_from_an_array_keeps_its_values_when_that_is_patched(cl_device):
    a = sample((6, 40))
    doubled = gt.asarray(a) * 2
    earlier, part = doubled + 1, doubled[1:] * 3
    doubled[1:] = part
    assert_equal(earlier, a * 2 + 1)
    assert_equal(part, a[1:] * 2 * 3)
    assert_equal(doubled, np.vstack([a[:1] * 2, a[1:] * 2 * 3]))


def test_a_costly_piece_is_not_worked_out_for_the_whole_result(cl_device):
    x = gt.asarray(sample(100))
    with gt.profile() as profile:
        np.concatenate([np.exp(x), x])
    assert profile.launches == 2


def test_a_loop_over_rows_settles_on_one_kernel(cl_device):
    a = sample((30, 40))
    x, out = gt.asarray(a), gt.zeros((30, 40), np.float32)
    for i in range(10):
        out[i] = x[i] * 2
    with gt.profile() as profile:
        for i in range(10, 30):
            out[i] = x[i] * 2
    assert profile.compiles == 0
    assert_equal(out, a * 2)


@pytest.mark.parametrize("function", [lambda x: np.pad(x, 1, "edge"), lambda x: np.roll(x, 1, 0)])
def test_a_window_of_a_pending_array_is_all_that_is_computed(cl_device, function):
    u = sample(3000)
    x, pool = gt.asarray(u), gt.memory_pool()
    pool.reset_peak()
    before = pool.used
    assert_equal(function((x[:, None] * x)[:20, :30]), function(u[:20, None] * u[:30]))
    assert pool.peak - before < 1 << 20


@pytest.mark.parametrize(("shape", "dtype"), [((1500, 1000), np.uint8), ((1 << 19, 3), np.float64)])
def test_large_arrays_of_small_elements_or_short_rows_are_joined_by_copies(native, shape, dtype):
    x = gt.asarray(sample(shape, dtype))
    with gt.profile() as profile:
        np.hstack([x, x])
    assert profile.launches == 2
