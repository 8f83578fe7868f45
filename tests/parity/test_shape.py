"""Joining, padding, tiling and editing arrays, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_equal, assert_same_as_numpy, axes_of, put, sample, shapes, strided_arrays

import gputensor as gt

V, M, T = sample(7), sample((4, 5), seed=1), sample((2, 3, 4), seed=2)
EMPTY = sample((0, 5))


@given(strided_arrays(shape=shapes(1, 3)), st.data())
def test_concatenate_promotes_and_keeps_the_order_of_memory(native, a, data):
    axis = data.draw(axes_of(a))
    other = list(a.shape)
    other[axis] = data.draw(st.integers(0, 4))
    b = data.draw(strided_arrays(shape=tuple(other)))
    assert_same_as_numpy(lambda x, y: np.concatenate([x, y, x], axis), a, b)


@given(strided_arrays(np.float32, shapes(0, 3)), st.data())
def test_roll(native, a, data):
    axes = data.draw(st.none() | st.lists(axes_of(a), min_size=1, max_size=2)) if a.ndim else None
    shift = data.draw(st.integers(-20, 20))
    assert_same_as_numpy(lambda x: np.roll(x, shift, axes), a)


CALLS = {
    "concatenate flat": lambda v, m, t: np.concatenate((v, m.T, 2.5), axis=None),
    "concatenate mixed": lambda v, m, t: np.concatenate([[1, 2], [3], v * 2, np.float32([4]), v[:0]]),
    "concatenate dtype": lambda v, m, t: np.concatenate((v, v), dtype=np.int8, casting="unsafe"),
    "concatenate bad cast": lambda v, m, t: np.concatenate((v, v), dtype=np.int8),
    "concatenate out": lambda v, m, t: np.concatenate((m[0], m[1, :2]), out=v[::-1]),
    "concatenate bad out": lambda v, m, t: np.concatenate((v, v), out=v),
    "concatenate ranks": lambda v, m, t: np.concatenate((v, m)),
    "concatenate lengths": lambda v, m, t: np.concatenate((m, m.T)),
    "concatenate scalars": lambda v, m, t: np.concatenate((v[0], v[1])),
    "concatenate bad axis": lambda v, m, t: np.concatenate((m, m), 2),
    "concatenate rows": lambda v, m, t: np.concatenate(t),
    "stack": lambda v, m, t: [np.stack([m, m + 1, M], axis) for axis in (0, 1, -1)],
    "stack scalars": lambda v, m, t: np.stack([v[0], v[1] * 2, np.float32(3)]),
    "stack shapes": lambda v, m, t: np.stack([m, m.T]),
    "hstack": lambda v, m, t: (np.hstack([v[0], v, 1]), np.hstack([m, m[:, :2]])),
    "vstack": lambda v, m, t: (np.vstack([v[:5], m]), np.vstack([v[0], v[1]])),
    "dstack": lambda v, m, t: (np.dstack([v, v]), np.dstack([t, t[..., 0]]), np.dstack([v[0], v[1]])),
    "column_stack": lambda v, m, t: (np.column_stack([v[:4], m]), np.column_stack([v[0], v[1]])),
    "append": lambda v, m, t: (np.append(m, 1), np.append(m, m, 0)),
    "block": lambda v, m, t: (np.block([[m, m[:, :2]], [v]]), np.block([t, t]), np.block([[[v[0]]], [[1]]])),
    "block depths": lambda v, m, t: np.block([[m], m]),
    "block shapes": lambda v, m, t: np.block([m, m.T]),
    "block tuple": lambda v, m, t: np.block([(m, m)]),
    "roll": lambda v, m, t: (np.roll(t, (1, -2), (0, 2)), np.roll(m, (1, 2), 1), np.roll(m[::-1].T, 3, 0)),
    "roll in place": lambda v, m, t: m.__setitem__(..., np.roll(m, 1, 0)),
    "tile": lambda v, m, t: (np.tile(v, 2), np.tile(m.T, (2, 1, 3)), np.tile(t, 0), np.tile(v[0], ())),
    "tile negative": lambda v, m, t: np.tile(v, -1),
    "repeat": lambda v, m, t: (np.repeat(m, 2), np.repeat(t, [3], 1), np.repeat(v[0], 2), np.repeat(v, 0)),
    "repeat each": lambda v, m, t: (np.repeat(m[::-1], [0, 3, 1, 0], 0), np.repeat(v, v > 0)),
    "repeat none": lambda v, m, t: (np.repeat(m, [0] * 5, 1), np.repeat(v[:0], np.arange(0))),
    "repeat negative": lambda v, m, t: np.repeat(m, [1, 1, -1, 1], 0),
    "repeat lengths": lambda v, m, t: np.repeat(m, [1, 1], 0),
    "repeat floats": lambda v, m, t: np.repeat(v, v),
    "resize": lambda v, m, t: (np.resize(m.T, (3, 9)), np.resize(v, 3), np.resize(v[:0], (2, 2))),
    "meshgrid": lambda v, m, t: np.meshgrid(v, m[0], [1, 2]),
    "meshgrid sparse": lambda v, m, t: np.meshgrid(v, m[:, 0], sparse=True, indexing="ij"),
    "meshgrid views": lambda v, m, t: (np.meshgrid(v, V.tolist(), copy=False), v.__iadd__(1)),
    "diag": lambda v, m, t: (np.diag(v), np.diag(v, -2), np.diag(m, 1), np.diagflat(m[:2, :2], 1)),
    "diag rank": lambda v, m, t: np.diag(t),
    "triangles": lambda v, m, t: (np.tril(m), np.triu(t, 1), np.tril(v, -2), np.triu(m > 0, -9)),
    "vander": lambda v, m, t: (np.vander(v.astype(int) + 2), np.vander(v, 3, True), np.vander(v, 0)),
    "delete one": lambda v, m, t: (np.delete(m, -1, 1), np.delete(m, [3]), np.delete(v, slice(2, 4))),
    "delete many": lambda v, m, t: (np.delete(m, [0, -1, 0], 1), np.delete(v, slice(None, None, -3))),
    "delete mask": lambda v, m, t: (np.delete(v, v > 0), np.delete(v, [])),
    "delete range": lambda v, m, t: np.delete(v, [1, 7]),
    "insert one": lambda v, m, t: (np.insert(m, 1, 5, 0), np.insert(m, -1, v[:4], 1), np.insert(m, [2], v)),
    "insert many": lambda v, m, t: (np.insert(v, [7, 1, -6], m[0, :3]), np.insert(m, slice(3), 9, 1)),
    "insert none": lambda v, m, t: np.insert(v, [], 1),
    "insert range": lambda v, m, t: np.insert(v, 8, 1),
    "packbits": lambda v, m, t: (np.packbits(t > 0), np.packbits(m.astype(int), 0, "little")),
    "packbits floats": lambda v, m, t: np.packbits(v),
}


@pytest.mark.parametrize("name", CALLS)
def test_matches_numpy(native, name):
    assert_same_as_numpy(CALLS[name], V, M, T)


@pytest.mark.parametrize(
    "options",
    [{}, {"axis": 0, "bitorder": "little"}, {"axis": 1, "count": -3}, {"count": 200}, {"count": -999}],
)
def test_unpackbits(native, options):
    assert_same_as_numpy(lambda a: np.unpackbits(a, **options), sample((3, 5), np.uint8) * 2)


PADS = [
    ("constant", {}),
    ("constant", {"constant_values": ((1, 2), (3, 4))}),
    ("edge", {}),
    ("linear_ramp", {"end_values": (5, -7)}),
    ("maximum", {"stat_length": 2}),
    ("maximum", {"stat_length": 0}),
    ("mean", {}),
    ("median", {"stat_length": ((1, 9), (3, 2))}),
    ("minimum", {}),
    ("reflect", {}),
    ("reflect", {"reflect_type": "odd"}),
    ("symmetric", {}),
    ("symmetric", {"reflect_type": "odd"}),
    ("wrap", {}),
    ("wrap", {"end_values": 1}),
    ("spiral", {}),
]


@pytest.mark.parametrize(("mode", "options"), PADS)
def test_pad(native, mode, options):
    for a in (sample((4, 3), np.int32), sample((1, 3), np.int32), EMPTY):
        for width in (2, ((0, 0), (11, 1)), ((9, 14), (0, 7))):
            assert_same_as_numpy(lambda x, width=width: np.pad(x, width, mode, **options), a)


@pytest.mark.parametrize("width", [-1, 1.5, (1, 2, 3)])
def test_pad_rejects_bad_widths(native, width):
    assert_same_as_numpy(lambda x: np.pad(x, width), M)


def test_pad_of_a_large_array_writes_only_the_margins(native):
    assert_same_as_numpy(lambda x: np.pad(x * 2, (1, 2), constant_values=x[0, 0]), sample((400, 400)))


def test_pad_with_a_function_falls_back(native):
    gt.config.fallback = "allow"
    profile = assert_same_as_numpy(lambda x: np.pad(x, 1, lambda line, *_: line.fill(3)), M)
    assert profile.fallbacks == ["pad"]


def test_results_are_stored_in_the_order_of_their_input(native):
    for function in (lambda x: np.concatenate([x, x]), lambda x: np.pad(x, 1), lambda x: np.roll(x, 1, 0)):
        assert function(put(M.T)).strides == function(M.T).strides


def test_a_long_stack_compiles_one_kernel(native):
    rows = sample((1000, 3))
    arrays = put(list(rows))
    with gt.profile() as profile:
        assert_equal(np.stack(arrays), rows)
    assert profile.compiles <= 1
    assert profile.launches <= 1000


@pytest.mark.parametrize("axis", [0, 1])
def test_many_slices_of_one_array_are_joined_by_one_gather(native, axis):
    def frames(x):
        return np.concatenate([x[i * i % 37 :][:4, ::-2] for i in range(100)], axis)

    assert assert_same_as_numpy(frames, sample((50, 5))).launches <= 2


def test_a_stencil_of_rolls_is_one_kernel(native):
    def laplacian(u):
        return sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u

    assert assert_same_as_numpy(laplacian, sample((30, 41))).launches == 1


@pytest.mark.large
def test_more_than_2_to_the_31_elements(native):
    size = (1 << 31) + 1001
    x = gt.random.DeviceGenerator(0).integers(256, size=size, dtype=np.uint8)
    head, tail = np.asarray(x[:9]), np.asarray(x[-9:])
    assert abs(float(x[1 << 31 :].mean()) - 127.5) < 12
    assert_equal(np.roll(x, 9)[:18], np.concatenate([tail, head]))
    assert_equal(np.pad(x, 9, "wrap")[-18:], np.concatenate([tail, head]))
