"""dot and its relatives, and einsum."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_as_numpy, sample

import gputensor as gt
from gputensor.core import numpy_release


def integers(*shapes):
    return [sample(shape, "i4", seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("function", [np.dot, np.inner, np.vdot, np.outer, np.kron, np.tensordot])
@pytest.mark.parametrize(
    "shapes",
    [
        ((), (3,)),
        ((3,), (3,)),
        ((2, 3), (3,)),
        ((3, 3), (3, 3)),
        ((2, 3, 3), (3, 3, 3)),
        ((2, 0), (0, 0)),
        ((2,), (1,)),
    ],
)
def test_products_of_any_ranks(native, function, shapes):
    if function is np.tensordot and min(map(len, shapes)) < 2:
        function = lambda a, b: np.tensordot(a, b, 0)  # noqa: E731
    assert_same_as_numpy(function, *integers(*shapes))


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: a.dot(b),
        lambda a, b: np.dot(a.astype("f4"), 2.5),
        lambda a, b: np.dot(b, b, out=b),
        lambda a, b: np.dot(b, b, out=b.T),
        lambda a, b: np.dot(b, b, out=b.astype("i8")),
        lambda a, b: np.dot(b[0] > 0, b[1] > 0),
        lambda a, b: np.dot(b[0].astype("i1"), b[1].astype("i1")),
        lambda a, b: np.dot(np.float16([300, 300, 1]) * (b[0] != 999), np.float16([300, -300, 1])),
        lambda a, b: np.vdot(b * 1j + b.T, b.T),
        lambda a, b: np.vdot(a[0], b.ravel()),
        lambda a, b: np.tensordot(a, b, ([2, 1], [0, 1])),
        lambda a, b: np.tensordot(a, b, (-1, 0)),
        lambda a, b: np.tensordot(a, b, (0, 0)),
        lambda a, b: np.outer(b[0], b[1], out=b),
        lambda a, b: np.kron(b.T, a[:, :, ::-1]),
        lambda a, b: np.cross(a, b),
        lambda a, b: np.cross(b[0], [1.5, 0, 2]),
        lambda a, b: np.cross(a, b, axisa=1, axisb=0, axisc=0),
        lambda a, b: np.cross(a[..., :2], b),
        lambda a, b: np.cross(b, a[..., :2]),
        lambda a, b: np.cross(b[0, :2], b[1, :2]),
        lambda a, b: np.cross(a[..., :1], b),
        lambda a, b: np.trace(b),
        lambda a, b: a.trace(1, 2, 1, "f8"),
        lambda a, b: np.trace(b, 5),
        lambda a, b: np.trace(b[0]),
    ],
)
def test_options(native, call):
    assert_same_as_numpy(call, *integers((2, 3, 3), (3, 3)))


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ii", [(3, 3)]),
        ("iji->j", [(3, 2, 3)]),
        ("ba", [(2, 3)]),
        ("i...", [(2, 3, 4)]),
        (" i j , j k -> k i", [(2, 3), (3, 4)]),
        ("aB,Bc", [(2, 3), (3, 4)]),
        ("ij,ij->i", [(4, 3), (1, 3)]),
        ("ij,jk", [(4, 1), (3, 2)]),
        ("...ij,...jk", [(2, 1, 4, 3), (5, 3, 2)]),
        ("ijk,ij->ik", [(4, 40, 3), (4, 40)]),
        ("ijn,jkn->ikn", [(3, 3, 20), (3, 3, 20)]),
        ("abcd,dbe->eac", [(2, 3, 9, 5), (5, 3, 11)]),
        ("i,j,k", [(2,), (3,), (4,)]),
        ("i,ij,j", [(3,), (3, 4), (4,)]),
        ("ij,kl,jk,,mm->il", [(2, 3), (4, 5), (3, 4), (), (2, 2)]),
        ("ij,jk", [(2, 0), (0, 3)]),
        ("ij->i", [(2, 0)]),
        *[
            (bad, [(3, 4)])
            for bad in ("i", "ijk", "ii", "ij->k", "ij->ii", "i$", "..j", "...j->j", "ij,ij", "ij->i->")
        ],
        ("ij,jk", [(2, 3), (4, 2)]),
    ],
)
def test_einsum(native, subscripts, shapes):
    assert_same_as_numpy(lambda *arrays: np.einsum(subscripts, *arrays), *integers(*shapes))


@given(st.data())
def test_einsum_of_any_subscripts(native, data):
    lengths = {"a": 2, "b": 3, "c": 10, "D": 1}
    terms = data.draw(st.lists(st.text(list(lengths), max_size=3), min_size=1, max_size=3))
    output = data.draw(st.permutations(sorted(set("".join(terms)))))[: data.draw(st.integers(0, 3))]
    arrays = integers(*([lengths[label] for label in term] for term in terms))
    assert_same_as_numpy(lambda *x: np.einsum(f"{','.join(terms)}->{''.join(output)}", *x), *arrays)


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: np.einsum(a, [..., 0, 30], b, [30, 1]),
        lambda a, b: np.einsum(a, [2, 0, 1], b, [1, 0], [2]),
        lambda a, b: np.einsum(b, [0, 52]),
        lambda a, b: np.einsum("ii->i", b).fill(7),
        lambda a, b: np.einsum("ij->ij", b).fill(7),
        lambda a, b: np.einsum("ij->ji", b, out=b),
        lambda a, b: np.einsum("ij->", b.astype("i1")),
        lambda a, b: np.einsum("ij->i", b > 50),
        lambda a, b: np.einsum("ij,jk", b, b, dtype=b.dtype, optimize=True),
        lambda a, b: np.einsum("ij,jk", b, b, dtype="i1"),
        lambda a, b: np.einsum("ij,jk", b, b, dtype="i1", casting="unsafe"),
        lambda a, b: np.einsum("ij,jk", b, b, order="F").strides,
        lambda a, b: np.einsum("ij,jk", b, b, out=a[0]),
        lambda a, b: np.einsum("ij,jk", b, b, out=a),
        lambda a, b: np.einsum(",ij", 2.5, b),
        lambda a, b: np.einsum_path("aij,jk,kl", a, b, b),
    ],
)
def test_einsum_options(native, call):
    assert_same_as_numpy(call, *integers((2, 3, 3), (3, 3)))


def test_an_optimised_einsum_in_another_dtype(native):
    gt.config.fallback = "raise" if numpy_release.is_at_least("2.4") else "allow"
    assert_same_as_numpy(lambda b: np.einsum("ij,jk", b, b, dtype="f8", optimize=True), *integers((3, 3)))
