"""The sparse classes against SciPy's."""

import copy
import pickle
import warnings

import numpy as np
import pytest
import scipy.sparse
from finite_differences import assert_gradients, assert_second_derivatives
from hypothesis import given
from hypothesis import strategies as st
from support import assert_equal, kernels_run, make_device, put, sample, strided_arrays

import gputensor as gt
from gputensor.scipy import sparse
from gputensor.scipy.sparse import _indices

CLASSES = [f"{format}_{kind}" for format in ("csr", "csc", "coo") for kind in ("array", "matrix")]
PRODUCTS = {"sparse_rows", "sparse_stream", "sparse_teams"}


def triples(shape, count, dtype="f8", seed=0):
    """Values and coordinates in no order, with duplicates, and with a third of them in one row."""
    random = np.random.default_rng(seed)
    rows, columns = (random.integers(0, length, count, np.int32) for length in shape)
    rows[::3] = rows[0]
    return sample(count, dtype, seed), (rows, columns)


def both(name, shape, count, dtype="f8", seed=0):
    given = triples(shape, count, dtype, seed)
    return getattr(sparse, name)(put(given), shape), getattr(scipy.sparse, name)(given, shape)


def assert_same(got, want, tolerance=1e-11):
    if scipy.sparse.issparse(want):
        assert type(got) is getattr(sparse, type(want).__name__)
        assert (got.shape, got.dtype, got.nnz) == (want.shape, want.dtype, want.nnz)
        got, want = (each.tocoo() for each in (got.download(), want))
        assert {*zip(*got.coords, strict=True)} == {*zip(*want.coords, strict=True)}
        np.testing.assert_allclose(got.toarray(), want.toarray(), tolerance, tolerance)
    elif isinstance(want, np.matrix):
        assert (type(got), got.dtype, got.shape) == (np.matrix, want.dtype, want.shape)
        np.testing.assert_allclose(got, want, tolerance, tolerance)
    else:
        assert_equal(got, want, tolerance, tolerance)


@given(st.sampled_from(CLASSES), st.integers(1, 60), st.integers(1, 60), st.integers(1, 4000), st.data())
def test_products_match_scipy(cl_device, name, height, width, count, data):
    ours, theirs = both(name, (height, width), count)
    columns = data.draw(st.sampled_from([(), (), (1,), (6,), (37,)]))
    right = data.draw(strided_arrays(np.dtype("f8"), (width, *columns)))
    left = data.draw(strided_arrays(np.dtype("f8"), (*columns, height)))
    with gt.profile() as profile:
        assert_same(ours @ put(right), theirs @ right)
        assert_same(put(left) @ ours, left @ theirs)
        assert_same(left @ ours, left @ theirs)
    assert kernels_run(profile) & PRODUCTS


@pytest.mark.parametrize(
    ("stored", "dense"), [("?", "?"), ("i1", "i1"), ("u1", "f4"), ("f4", "c8"), ("i8", "f2"), ("c16", "f8")]
)
def test_products_have_scipys_dtypes(device, stored, dense):
    theirs = scipy.sparse.csr_array(triples((30, 20), 400, stored), (30, 20))
    x = sample(20, dense)
    assert_same(sparse.csr_array(theirs) @ put(x), theirs @ x, 1e-4)


@pytest.mark.parametrize(
    "name", ["csr_array", *(pytest.param(each, marks=pytest.mark.variant) for each in CLASSES[3:5])]
)
@pytest.mark.parametrize(
    "expression",
    [
        *("a.tocsr()", "a.tocsc()", "a.tocoo()", "a.T", "a.toarray()", "type(a)(x)", "type(a)(b.tocsr().T)"),
        *("2.5 * a", "a / 4", "-a", "abs(a)", "a.multiply(x)", "a.multiply(x[:, :1])", "a.multiply(x[0])"),
        *("a + b", "a - b.tocsc()", "a - a", "a.sum()", "a.sum(0)", "a.sum(-1, np.float32)", "a.mean(1)"),
        *("a.diagonal()", "a.diagonal(3)", "a.diagonal(-20)", "a.trace()", "a.dot(x.T)", "a * x[0, 0]"),
    ],
)
def test_operations_match_scipy(native, name, expression):
    (a, a0), (b, b0) = (both(name, (31, 17), 150, seed=seed) for seed in (0, 1))
    x = sample((31, 17), "f8") * sample((31, 17), "?")
    with gt.profile() as profile:
        got = eval(expression, {"a": a, "b": b, "x": put(x), "np": np})
        assert_same(got, eval(expression, {"a": a0, "b": b0, "x": x, "np": np}), 1e-6)
    assert profile.launches or expression in ("a.T", f"a.to{a.format}()")


def test_dense_operands_on_either_side(native):
    (a, theirs), x = both("csr_array", (9, 7), 30), sample((9, 7), "f8")
    for function in (lambda a, x: x + a, lambda a, x: a - x, lambda a, x: x - a, lambda a, x: x * a):
        assert_same(function(a, put(x)), function(theirs, x))


@pytest.mark.parametrize("method", ["sum_duplicates", "sort_indices", "eliminate_zeros"])
def test_tidying_in_place_keeps_a_transpose_right(native, method):
    arrays = np.array([1.0, 0, 2, 3, 4, 5]), np.array([2, 0, 2, 1, 0, 1]), np.array([0, 3, 3, 6])
    ours, theirs = sparse.csr_array(put(arrays)), scipy.sparse.csr_array(arrays)
    transpose = ours.T
    assert not ours.has_sorted_indices
    getattr(ours, method)(), getattr(theirs, method)()
    assert_same(ours, theirs)
    assert_equal(ours.indices, theirs.indices)
    assert transpose.nnz == theirs.nnz
    assert_same(transpose @ gt.arange(3.0), theirs.T @ np.arange(3.0))


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (4, 3)])
def test_matrices_with_no_entries(native, shape):
    for name in ("csr_array", "csc_array", "coo_array"):
        ours, theirs = getattr(sparse, name)(shape), getattr(scipy.sparse, name)(shape)
        assert_same(ours @ gt.ones(shape[1]), theirs @ np.ones(shape[1]))
        for method in ("tocsr", "tocsc", "tocoo", "toarray"):
            assert_same(getattr(ours, method)(), getattr(theirs, method)())
        assert_same(ours.sum(1), theirs.sum(1))


@pytest.mark.parametrize("convert", [put, lambda arrays: arrays])
@pytest.mark.parametrize(
    ("indices", "pointers"),
    [
        ([0, 3], [0, 1, 2]),
        ([-1, 0], [0, 1, 2]),
        ([0, 1], [0, 5, 2]),
        ([0, 1], [1, 1, 2]),
        ([0, 1], [0, 1, 3]),
    ],
)
def test_bad_indices_are_refused(device, convert, indices, pointers):
    with pytest.raises(ValueError, match="ind"):
        sparse.csr_array(convert((np.ones(2), np.array(indices), np.array(pointers))), (2, 3))
    with pytest.raises(ValueError, match="index"):
        sparse.coo_array(convert((np.ones(2), (np.array([0, 2]), np.array(indices)))), (2, 3))


@pytest.mark.parametrize("name", ["csr_array", "csc_array", "coo_array"])
def test_writes_to_its_arrays_are_seen(cl_device, name):
    (ours, theirs), x = both(name, (20, 20), 90), sample(20, "f8")

    def change_index(matrix, value):
        (matrix.col if name == "coo_array" else matrix.indices)[5] = value

    def change_on_host(matrix):
        np.asarray(matrix.data)[3] = 9

    changes = (
        lambda m: m.data.__imul__(2),
        lambda m: change_index(m, 19),
        change_on_host,
        lambda m: m.__imul__(3),
    )
    for change in (lambda m: None, *changes, lambda m: setattr(m, "data", np.arange(m.data.size) / 2)):
        change(ours), change(theirs)
        assert_same(ours @ put(x), theirs @ x)
        assert_same(ours.T @ put(x), theirs.T @ x)
    change_index(ours, 20)
    with pytest.raises(ValueError, match="ind"):
        ours @ put(x)


@pytest.mark.variant
def test_what_is_known_of_the_order_does_not_outlive_a_write(native):
    for ours, theirs in (both("csr_array", (9, 9), 50), both("coo_array", (9, 9), 50)):
        for matrix in (ours, theirs):
            matrix.sum_duplicates()
            (matrix.indices if matrix.format == "csr" else matrix.col)[::2] = 4
        assert_same(ours.toarray(), theirs.toarray())
        assert_same((ours + ours.T).toarray(), theirs.toarray() + theirs.toarray().T)
        assert not ours.copy().has_canonical_format


def test_a_matrix_is_checked_and_transposed_once(cl_device):
    (ours, _), x = both("csr_array", (50, 50), 900), gt.ones(50)
    first = (ours.T @ x).download(), (ours @ x).download()
    with gt.profile() as profile:
        again = ours.T @ x, ours @ x
    assert kernels_run(profile) <= PRODUCTS | {"sparse_carries"}
    assert profile.bytes_to_host == 0
    assert_equal(again, first)


def test_default_settings_give_the_same_bits_each_time(native):
    gt.config.min_device_size = 1 << 12
    for name in ("csr_array", "csc_array", "coo_array"):
        theirs = getattr(scipy.sparse, name)(triples((3000, 3000), 40_000), (3000, 3000))
        ours, x = getattr(sparse, name)(theirs), sample(3000, "f8")
        with gt.profile() as profile:
            results = [(ours @ gt.asarray(x)).download() for _ in range(12)]
        assert kernels_run(profile) & PRODUCTS
        assert len({each.tobytes() for each in results}) == 1
        np.testing.assert_allclose(results[0], theirs @ x, 1e-10, 1e-10)


def test_other_methods_are_recorded_fallbacks_that_lose_no_write(cl_device):
    gt.config.fallback = "allow"
    ours, theirs = both("csr_matrix", (12, 9), 40)
    values, (row, column) = ours.data, (each[0] for each in theirs.nonzero())
    with gt.profile() as profile, warnings.catch_warnings(action="ignore"):
        ours[row, column] = theirs[row, column] = 7
        assert ours.data is values
        assert_equal(values, theirs.data)
        for matrix in (ours, theirs):
            matrix[:, 2] = 5
            matrix.setdiag(-1)
            matrix.resize(10, 10)
        assert_same(ours, theirs)
        for function in (
            lambda a: a[2:7, ::2],
            lambda a: a @ a.T,
            lambda a: a.max(0),
            lambda a: a > 0,
            np.sin,
        ):
            assert_same(function(ours), function(theirs))
        assert_same(sparse.hstack([ours, theirs]), scipy.sparse.hstack([theirs, theirs]))
        assert_same(list(ours)[3], theirs[3])
        assert sparse.csgraph.connected_components(ours)[0] == 1
        assert str(ours) == str(theirs)
    assert "scipy.sparse.csr_matrix.__setitem__" in profile.fallbacks


def test_scipys_matrices_are_copied_and_take_our_arrays(cl_device):
    gt.config.fallback = "allow"
    theirs, x = both("csr_array", (8, 8), 20)[1], sample((8, 8), "f8")
    ours, before = sparse.csr_array(theirs), theirs.toarray()
    theirs.data[:] = 2
    assert_same(ours.toarray(), before)
    assert type(ours.download()) is type(theirs)
    np.testing.assert_array_equal(scipy.sparse.csc_array(ours).toarray(), before)
    for dense in (x, x[0], x.T[::-1]):
        np.testing.assert_array_equal(theirs @ put(dense), theirs @ dense)
        np.testing.assert_array_equal(put(dense) @ theirs, dense @ theirs)


@pytest.mark.parametrize("name", CLASSES)
def test_they_pickle_and_copy(native, name):
    ours, theirs = both(name, (6, 5), 12)
    for duplicate in (pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours), ours.copy()):
        assert_same(duplicate, theirs)
        duplicate.data[:] = 0
    sparse.coo_array(ours, copy=True).data[:] = 0
    assert_same(ours, theirs)


def test_a_pickle_has_a_public_class_and_only_scipys_attributes(native):
    ours, theirs = both("csc_array", (6, 5), 12)
    ours.T @ gt.ones(6)
    assert b"sparse._" not in pickle.dumps(ours)
    assert vars(pickle.loads(pickle.dumps(ours))).keys() <= vars(theirs).keys()


@pytest.mark.parametrize("most_searched", [0, 1000])
@pytest.mark.parametrize("width", [17, 1 << 16, (1 << 16) + 1])
def test_converting_and_adding_read_back_only_the_sums_size(native, monkeypatch, width, most_searched):
    monkeypatch.setattr(_indices, "_MOST_SEARCHED", most_searched)
    values, (rows, columns) = triples((31, width), 150)
    columns[::7] = width - 1
    a0, (b, b0) = (
        scipy.sparse.csr_array((values, (rows, columns))),
        both("csc_array", (31, width), 90, seed=1),
    )
    a = sparse.csr_array(a0)
    assert_same(a + b, a0 + b0)
    with gt.profile() as profile:
        converted, total = a.tocsc(), a + b
    assert profile.bytes_to_host <= 5
    a.data[:] = 0
    for got, want in ((converted, a0.tocsc()), (total, a0 + b0)):
        assert_equal([got.data, got.indices, got.indptr], [want.data, want.indices, want.indptr], 1e-14)


def test_a_product_can_be_replayed(cl_device):
    (ours, theirs), x, y = both("csr_array", (40, 40), 3000), gt.zeros(40), gt.zeros(40)
    with gt.CommandBuffer() as commands:
        y[...] = ours @ x + x @ ours
    x[...] = values = sample(40, "f8")
    commands.run()
    assert_same(y, theirs @ values + values @ theirs)


@pytest.mark.variant
def test_a_device_without_float64_leaves_that_to_scipy():
    with gt.use_device(make_device("no-float64")), warnings.catch_warnings(action="ignore"):
        for dtype in ("f4", "f8"):
            (ours, theirs), x = both("csr_array", (9, 9), 30, dtype), sample(9, dtype)
            assert_same(ours @ put(x), theirs @ x, 1e-5)


GRADIENTS = {
    "product": lambda a, x: a @ x,
    "transposed": lambda a, x: x[:, 0] @ a.T,
    "sums": lambda a, x: (a.sum(0), a.sum(1), a.sum(), a.diagonal()),
    "scaled and added": lambda a, x: (a * x[0, 0] + a.T).toarray(),
}


@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize("name", ["csr_array", "coo_array"])
@pytest.mark.parametrize("function", GRADIENTS.values(), ids=GRADIENTS)
@pytest.mark.parametrize("variant", ["host", pytest.param("native", marks=pytest.mark.variant)])
def test_gradients(variant, function, name, dtype):
    values, (rows, columns) = triples((5, 5), 14, dtype)

    def of_arrays(values, x, rows, columns):
        return function(getattr(sparse, name)((values, (rows, columns)), (5, 5)), x)

    with gt.use_device(make_device(variant)):
        assert_gradients(of_arrays, values, sample((5, 2), dtype), rows, columns)


def test_second_derivatives_of_a_product(native):
    theirs = both("csr_array", (4, 5), 9)[1]

    def product(values, x, indices, pointers):
        return sparse.csr_array((values, indices, pointers), (4, 5)) @ x

    assert_second_derivatives(product, theirs.data, sample(5, "f8"), theirs.indices, theirs.indptr)


def test_a_sum_with_a_dtype_keeps_to_the_installed_scipy_and_to_that_precision(native):
    gt.config.fallback = "allow"
    ours, theirs = both("csr_array", (9, 9), 60, "f4")
    assert_same(ours.sum(1, int), theirs.sum(1, int))
    assert_same(ours.mean(0, int), theirs.mean(0, int))
    assert_same(ours.sum(1, float), ours.download().astype(float).sum(1))
