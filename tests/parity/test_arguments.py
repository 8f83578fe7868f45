"""Unusual arguments, at both sides of the threshold: byte orders, DType classes, array-likes, `out`."""

import copy
import io
import pickle
import sys
from types import BuiltinFunctionType, MethodType

import numpy as np
import pytest

import gputensor as gt

Float32 = np.dtypes.Float32DType
BIG = np.arange(6).reshape(2, 3).astype(">i2")


@pytest.fixture(autouse=True, params=[0, 1 << 16], ids=["device", "numpy"])
def _threshold(request, _kernel_settings):
    gt.config.min_device_size, gt.config.fallback = request.param, "allow"


def check(body):
    """`body(np)` and `body(gt)` agree in dtype, byte order included, in shape and in values; or in error."""
    try:
        want = body(np)
    except (TypeError, ValueError, IndexError) as error:
        with pytest.raises(next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")):
            body(gt)
    else:
        np.testing.assert_array_equal(np.asarray(body(gt)), np.asarray(want), strict=True)


def each(*bodies):
    return pytest.mark.parametrize("body", bodies, ids=lambda body: f"line{body.__code__.co_firstlineno}")


def saved(save, *args, **kwargs):
    save(file := io.BytesIO(), *args, **kwargs)
    return io.BytesIO(file.getvalue())


def table(xp):
    return xp.arange(6.0).reshape(2, 3)


@each(
    lambda xp: xp.frombuffer(BIG.tobytes(), ">i2"),
    lambda xp: xp.fromstring("1 2", ">f4", sep=" "),
    lambda xp: xp.fromiter([1, 2], ">f4"),
    lambda xp: xp.loadtxt(["1 2", "3 4"], ">i4"),
    lambda xp: xp.genfromtxt(["1 2", "3 4"], ">i4"),
    lambda xp: xp.load(saved(np.save, BIG)),
    lambda xp: xp.load(saved(np.savez, big=BIG))["big"],
    lambda xp: xp.ascontiguousarray(BIG.T),
    lambda xp: xp.asfortranarray(BIG),
    lambda xp: xp.asanyarray(BIG),
    lambda xp: xp.asanyarray(BIG, copy=False),
    lambda xp: xp.asarray_chkfinite(BIG),
    lambda xp: xp.require(BIG, requirements="F"),
    lambda xp: xp.copy(BIG),
    lambda xp: xp.astype(table(xp), ">f4"),
    lambda xp: xp.zeros_like(BIG),
    lambda xp: xp.zeros_like(BIG, device="cpu"),
    lambda xp: xp.ones_like(BIG, shape=70_000),
    lambda xp: xp.full_like(BIG, 3),
    lambda xp: xp.empty_like(BIG)[:0],
    lambda xp: xp.zeros_like(table(xp), ">f4"),
    lambda xp: xp.full_like(table(xp), 2, ">f4"),
    lambda xp: xp.full((2, 3), BIG),
    lambda xp: xp.tile(BIG, 2),
    lambda xp: xp.concatenate([table(xp), BIG]),
    lambda xp: xp.hstack([table(xp), table(xp)], dtype=">f4"),
    lambda xp: xp.concatenate([table(xp), table(xp)], dtype=">f4"),
    lambda xp: xp.compress(xp.arange(2) > 0, BIG, 0),
    lambda xp: xp.extract(table(xp) > 1, BIG),
    lambda xp: xp.delete(BIG, xp.arange(1), 0),
    lambda xp: xp.insert(BIG, 1, xp.arange(3), 0),
    lambda xp: xp.take_along_axis(BIG, xp.zeros((2, 1), int), 1),
)
def test_byte_order_is_kept(body):
    check(body)


def test_a_big_endian_file_is_written_back_as_it_was(tmp_path):
    BIG.tofile(path := tmp_path / "samples")
    gt.fromfile(path, ">i2").tofile(path)
    assert path.read_bytes() == BIG.tobytes()


def test_the_drop_ins_array_and_asarray_keep_byte_order_too():
    assert gt.numpy.asarray(BIG) is BIG
    copied = gt.numpy.array(BIG)
    assert copied.tobytes() == BIG.tobytes() and not np.shares_memory(copied, BIG)


@pytest.mark.parametrize("keywords", [{"device": "host"}, {"label": "x"}, {"requires_grad": True}], ids=str)
def test_a_keyword_of_ours_converts_byte_order(keywords):
    made = gt.frombuffer(BIG.astype(">f4").tobytes(), ">f4", **keywords)
    assert isinstance(made, gt.TensorBuffer) and made.detach().tolist() == list(range(6))


@pytest.mark.parametrize("kind", [Float32, np.dtypes.StrDType, np.dtypes.LongDoubleDType])
@each(
    lambda xp, kind: table(xp).astype(kind),
    lambda xp, kind: table(xp)[0, 1].astype(kind),
    lambda xp, kind: xp.astype(table(xp), kind),
    lambda xp, kind: xp.array(table(xp), kind),
    lambda xp, kind: xp.array([table(xp), table(xp)], kind),
    lambda xp, kind: xp.asarray([1, 2], kind),
    lambda xp, kind: xp.asfortranarray(table(xp), kind),
    lambda xp, kind: xp.require(table(xp), kind),
    lambda xp, kind: xp.zeros(3, kind),
    lambda xp, kind: xp.ones((2, 2), kind, "F"),
    lambda xp, kind: xp.empty(3, kind)[:0],
    lambda xp, kind: xp.full(3, 2.5, kind),
    lambda xp, kind: xp.full((2, 3), table(xp), kind),
    lambda xp, kind: xp.zeros_like(table(xp), kind),
    lambda xp, kind: xp.ones_like([1, 2], kind),
    lambda xp, kind: xp.full_like(table(xp), 2, kind),
    lambda xp, kind: xp.eye(2, dtype=kind),
    lambda xp, kind: xp.identity(2, kind),
    lambda xp, kind: xp.tri(2, dtype=kind),
    lambda xp, kind: xp.linspace(0, 1, 5, dtype=kind),
    lambda xp, kind: xp.logspace(0, 1, 2, dtype=kind),
    lambda xp, kind: xp.arange(5, dtype=kind),
)
def test_a_dtype_class_makes_and_converts(body, kind):
    check(lambda xp: body(xp, kind))


@each(
    lambda xp: xp.indices((2, 2), Float32),
    lambda xp: xp.fromfunction(np.add, (2, 2), dtype=Float32),
    lambda xp: xp.add(table(xp), 1, dtype=Float32),
    lambda xp: xp.add.reduce(table(xp), dtype=Float32),
    lambda xp: xp.add.accumulate(table(xp), dtype=Float32),
    lambda xp: xp.multiply.outer(table(xp), table(xp), dtype=Float32),
    lambda xp: xp.matmul(table(xp), table(xp).T, dtype=Float32),
    lambda xp: xp.vecdot(table(xp), table(xp), dtype=Float32),
    lambda xp: table(xp).sum(0, Float32),
    lambda xp: table(xp).mean(0, Float32),
    lambda xp: table(xp).var(0, Float32),
    lambda xp: table(xp).cumsum(0, Float32),
    lambda xp: table(xp).clip(1, 2, dtype=Float32),
    lambda xp: xp.nansum(table(xp), 0, Float32),
    lambda xp: xp.cumulative_sum(table(xp), axis=0, dtype=Float32),
    lambda xp: xp.cov(table(xp), dtype=Float32),
    lambda xp: xp.vstack([table(xp)], dtype=Float32),
)
def test_a_dtype_class_in_calculations(body):
    check(body)


@each(
    lambda xp: xp.ones((2**31, 2**31, 8)),
    lambda xp: xp.zeros(2**62),
    lambda xp: xp.empty((2**31, 2**31), order="F"),
    lambda xp: xp.zeros((0, 2**62, 2**62)),
    lambda xp: xp.zeros(2**70),
    lambda xp: xp.full((2**40, 2**40), 1),
    lambda xp: xp.full((2**40, 2**40, 3), table(xp)[0]),
    lambda xp: xp.ones_like(table(xp), shape=(2**31, 2**31)),
    lambda xp: xp.eye(2**32),
    lambda xp: xp.indices((2**31, 2**31)),
    lambda xp: xp.arange(2**62),
    lambda xp: xp.linspace(0, 1, 2**62),
    lambda xp: xp.ndarray((2**31, 2**31, 8)),
    lambda xp: xp.repeat(table(xp), 2**60),
    lambda xp: xp.tile(table(xp), (2**60, 1)),
    lambda xp: xp.pad(table(xp), 2**31),
    lambda xp: xp.broadcast_to(table(xp), (2**31, 2**31, 2, 3)),
    lambda xp: xp.broadcast_to(xp.ones(1), (2**31, 1)) + xp.broadcast_to(xp.ones(1), 2**31),
)
def test_a_size_that_overflows_is_a_value_error(body):
    for xp in (np, gt):
        with pytest.raises(ValueError):
            body(xp)


class Holder:
    def __init__(self, array):
        self.array, self.calls = array, 0

    def __array__(self, dtype=None, copy=None):
        self.calls += 1
        return self.array.copy() if copy else self.array


@each(
    lambda xp: xp.asarray(Holder(table(xp))),
    lambda xp: xp.array(Holder(table(xp)), np.float32, ndmin=3),
    lambda xp: xp.array(Holder(table(xp)), str),
    lambda xp: xp.array([Holder(table(xp)), Holder(table(xp) + 1)]),
    lambda xp: xp.array([[[0.0] * 3] * 2, Holder(table(xp))]),
    lambda xp: xp.asfortranarray(Holder(table(xp))),
    lambda xp: xp.copy(Holder(table(xp))),
    lambda xp: xp.ones_like(Holder(table(xp))),
    lambda xp: xp.zeros_like([Holder(table(xp))]),
    lambda xp: xp.full_like(Holder(table(xp)), 2, str),
    lambda xp: xp.full((2, 2, 3), Holder(table(xp))),
    lambda xp: table(xp) + Holder(table(xp)),
    lambda xp: xp.concatenate([table(xp), Holder(table(xp))]),
    lambda xp: table(xp)[Holder(xp.arange(1))],
    lambda xp: (xp.zeros((2, 3)), x := xp.zeros((2, 3)), x.__setitem__(..., Holder(table(xp))))[1],
)
def test_an_array_method_may_return_one_of_ours(body):
    check(body)


def test_an_array_method_is_called_once_and_its_array_is_copied_only_on_request():
    holder = Holder(table(gt))
    assert gt.asarray(holder) is holder.array and holder.calls == 1
    gt.array(holder)[...] = 7
    assert holder.array[0, 0] == 0


def test_what_is_compiled_in_numpy_does_not_bind():
    functions = [
        getattr(ours, name)
        for numpy, ours in ((np, gt), (np.random, gt.random))
        for name in numpy.__all__
        if isinstance(vars(numpy).get(name), (BuiltinFunctionType, MethodType))
    ]
    assert gt.zeros in functions and gt.random.rand in functions
    for function in functions:
        assert type("Owner", (), {"make": function})().make is function
    for function in (gt.array, gt.from_dlpack, gt.random.normal):
        assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function


@pytest.mark.parametrize("optimize", [False, True, "optimal"])
@pytest.mark.parametrize(
    "subscripts", ["...ij,...ik->jk", "...i,...i->", "i...,i...->i", "...ij,...ij->...i"]
)
def test_einsum_sums_over_an_ellipsis_only_when_it_optimises(subscripts, optimize):
    values = np.arange(24.0).reshape(2, 3, 4)
    check(lambda xp: xp.einsum(subscripts, xp.asarray(values), xp.asarray(values[:1]), optimize=optimize))


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 3), (1, 1)])
@each(
    lambda xp, out: xp.percentile(table(xp), 30, out=out),
    lambda xp, out: xp.percentile(table(xp), [25], out=out),
    lambda xp, out: xp.quantile(table(xp), 0.25, 0, out=out),
    lambda xp, out: xp.quantile(table(xp), 0.25, out=out, method="lower"),
    lambda xp, out: xp.nanpercentile(table(xp), 25, out=out),
    lambda xp, out: xp.nanquantile(table(xp), 0.25, 0, out=out, method="lower"),
    lambda xp, out: xp.median(table(xp), out=out),
    lambda xp, out: xp.nanmedian(table(xp), out=out),
    lambda xp, out: xp.nanmedian(table(xp), 0, out=out),
    lambda xp, out: xp.ptp(table(xp), 0, out=out),
    lambda xp, out: xp.round(table(xp)[0], 1, out=out),
    lambda xp, out: xp.clip(table(xp)[0], 1, 2, out=out),
)
def test_out_broadcasts_where_it_does_in_numpy(body, shape):
    check(lambda xp: body(xp, xp.zeros(shape)))


@pytest.mark.parametrize("kind", ["grid2d", "grid3d", "val2d", "val3d"])
@pytest.mark.parametrize(
    "series",
    ["polynomial.poly", "chebyshev.cheb", "hermite.herm", "hermite_e.herme", "laguerre.lag", "legendre.leg"],
)
def test_a_series_in_several_variables(series, kind):
    module, prefix = series.split(".")
    rank = int(kind[-2])

    def body(xp):
        coefficients = xp.asarray(np.arange(2.0**rank).reshape((2,) * rank))
        variables = [[0.5, 2.0], *[xp.arange(2.0)] * (rank - 1)]
        return getattr(getattr(xp.polynomial, module), prefix + kind)(*variables, coefficients)

    check(body)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "key",
    [None, True, False, (), (1,), (1, 2), [], [1, -1], [1.0], [True] * 6, np.uint8([2]), np.ones(7, bool)],
    ids=str,
)
def test_flat_takes_the_keys_that_numpys_does(key):
    def assigned(xp):
        x = table(xp)
        x.flat[key] = -1
        return x

    check(lambda xp: table(xp).flat[key])
    if type(key) is tuple and not key:  # on which NumPy crashes before 2.4
        with pytest.raises(IndexError, match="0-D"):
            assigned(gt)
    else:
        check(assigned)


def test_flat_cannot_be_moved_or_shortened():
    flat = table(gt).flat
    with pytest.raises(AttributeError):
        flat.index = 2
    with pytest.raises(TypeError):
        del flat[0]


def test_getsizeof_counts_the_elements_that_an_array_owns():
    x = gt.zeros(1000)
    assert sys.getsizeof(x[::2]) < 1000 < x.nbytes < sys.getsizeof(x)


@each(
    lambda xp: xp.ndarray(2, "S0"),
    lambda xp: xp.array([1, 2], object, ndmax=0),
    lambda xp: xp.dot(table(xp), table(xp).T, xp.zeros((2, 4))[:, ::2]),
    lambda xp: xp.asarray(table(xp), copy=np._CopyMode.IF_NEEDED),
    lambda xp: table(xp) == np.array(["a"]),
    lambda xp: xp.array(0.0) != np.array("a"),
)
def test_rare_arguments(body):
    check(body)


def test_array_wrap_strips_a_subclass():
    assert type(table(gt).__array_wrap__(np.ones(2).view(np.recarray))) is np.ndarray


def test_the_assertions_for_masked_arrays_accept_ours():
    gt.ma.testutils.assert_equal(table(gt), table(gt).tolist())
    with pytest.raises(AssertionError):
        gt.ma.testutils.assert_equal(table(gt), table(gt) + 1)
