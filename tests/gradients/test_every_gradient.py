"""Every function has the gradient that differences give, or refuses a tracked array and is listed here."""

import operator
from types import SimpleNamespace

import numpy as np
import pytest
from finite_differences import assert_gradients, gradients_of
from parity.test_every_function import CALLS, NAMES, OPERANDS, function_named
from support import sample

import gputensor as gt
from gputensor.engine.calls import FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore")

#: The functions that are not plain fallbacks, and that refuse a tracked array in their sample call.
REFUSING = {
    *("histogram", "histogram2d", "histogramdd", "histogram_bin_edges"),  # NumPy makes edges from the values
    *("save", "savetxt", "savez", "savez_compressed"),
    "lib.recfunctions.unstructured_to_structured",  # whose records are NumPy's
}
SMOOTH_CALLS = CALLS | {
    "astype": lambda f, x: f(x.v, np.complex128),
    "partition": lambda f, x: f(x.v, 2)[2],
    # The phase of a complex vector is arbitrary.
    **dict.fromkeys(("linalg.eigh", "linalg.svd"), lambda f, x: [abs(each) for each in f(x.spd)]),
}
COMPLEX_OPERANDS = {
    name: each + 0.3j * sample(each.shape, np.float64, 7) if each.dtype.kind == "f" else each
    for name, each in OPERANDS.items()
}


def calling(call, operands):
    """A function of the operands that `call` uses, followed by those. It also returns what they become."""
    used = {}

    class Spy:
        def __getattr__(self, name):
            return used.setdefault(name, gt.asarray(operands[name], device="host"))

    with gt.use_device("host"):
        call(Spy())

    def function(*arrays):
        x = SimpleNamespace(**{name: each.copy() for name, each in zip(used, arrays, strict=True)})
        return call(x), *vars(x).values()

    return function, *(operands[name] for name in used)


def real_and_complex(call):
    """The arguments of `assert_gradients` for real operands, and for complex ones if the call takes them."""
    yield calling(call, OPERANDS)
    try:
        arguments = calling(call, COMPLEX_OPERANDS)
    except (TypeError, ValueError):
        return
    yield arguments


@pytest.mark.parametrize("name", [name for name in NAMES if name in CALLS])
def test_function(host, name):
    gt.config.fallback, function = "allow", function_named(name)
    for arguments in real_and_complex(lambda x: SMOOTH_CALLS[name](function, x)):
        try:
            assert_gradients(*arguments)
        except gt.GradientError as error:
            assert function not in FUNCTIONS or name in REFUSING, error
            assert function.__name__ in str(error)
        else:
            assert name not in REFUSING


PAD_MODES = ["constant", "edge", "linear_ramp", "maximum", "mean", "median", "reflect", "symmetric", "wrap"]
NORMS = [None, 1, 2, 3, 0.5, -1, np.inf, -np.inf, 0]

#: Methods, and the arguments that take a function down its rarer branches.
BRANCHES = [
    # Methods and operators.
    lambda x: (x.m.sum(0), x.m.mean(), x.m.var(1, ddof=1), x.m.std(), x.m.prod(0), x.m.max(1), x.m.min()),
    lambda x: (x.m.cumsum(), x.m.cumprod(1), x.m.trace(), x.m.dot(x.v), x.m.conj(), x.m.clip(-0.5, x.w + 3)),
    lambda x: (x.t.ravel("F"), x.t.flatten("K"), x.t.T.reshape(4, 8), x.t.squeeze(), x.m.diagonal(1), x.m.mT),
    lambda x: (x.m.take(x.i), x.v.repeat(x.j), x.m.compress(x.mask, 1), x.i.choose(x.m), x.m.round(1)),
    lambda x: (x.m.sort(0), x.v.put([1, 1], x.w[:2]), x.t.fill(x.w[0]), x.z.partition([0, 1, 2, 3])),
    lambda x: (x.m.copy("F"), x.m.view(), x.z.view(float), x.v.astype(complex), x.m.to_device("host")),
    lambda x: (x.v.resize(2, 2), x.w.resize(6, refcheck=False)),
    lambda x: (sum(x.v), max(abs(x.v)), list(x.m), list(x.m.flat)[5], x.m.T.flat[3:9], x.m.flat[x.i]),
    lambda x: operator.setitem(x.m.flat, slice(1, 9), x.v),
    lambda x: (setattr(x.z, "imag", x.v.real), setattr(x.m, "flat", x.w), x.z.getfield(float, 8)),
    lambda x: (operator.imatmul(x.m, x.spd), operator.ipow(x.spd, 2), operator.itruediv(x.v, x.v[1])),
    lambda x: (
        x.v[0] * x.v[1] + x.v[2:3] ** x.spd[0, 0],
        -x.v[0],
        abs(x.z[0]),
        x.z[1].conjugate(),
        x.z[2].imag,
    ),
    # Keywords of ufuncs and reductions.
    lambda x: (np.multiply(x.v, x.m, out=x.m, where=x.mask), np.exp(x.v, dtype=complex, order="F")),
    lambda x: (np.modf(x.v, x.v, x.w), np.divmod(x.m, 0.7), np.subtract.outer(x.v, x.m)),
    lambda x: (np.sum(x.m, 0, out=x.v), np.cumsum(x.t, 1, complex), np.mean(x.t, 0, out=x.spd)),
    lambda x: [f(x.m, 1, where=x.mask) for f in (np.sum, np.prod, np.mean, np.var, np.std)],
    lambda x: (
        np.var(x.m, 1, mean=x.v[:, None]),
        np.max(x.m, 0, initial=x.w[0]),
        np.sum(x.v, initial=x.w[0]),
    ),
    lambda x: [f(x.v[0]) for f in (np.sum, np.prod, np.max, np.var, np.cumsum, np.median, np.ravel, np.sinc)],
    lambda x: [f(x.m[:0], 0) for f in (np.sum, np.prod, np.cumprod, np.sort, np.nansum)],
    lambda x: [
        f(x.holes, 0) for f in (np.nanvar, np.nanmean, np.nanmedian, np.nanprod, np.nanmax, np.nanstd)
    ],
    lambda x: [np.linalg.norm(x.m, order, 0) for order in NORMS],
    lambda x: [np.linalg.norm(x.m, order) for order in ("fro", 1, -1, np.inf)],
    lambda x: (np.average(x.m, 0, x.spd[0] ** 2, True), np.cov(x.m, x.v, aweights=abs(x.w), fweights=x.j)),
    lambda x: (np.percentile(x.m, 30), np.median(x.t, (0, 2), keepdims=True), np.quantile(x.v, x.w[0] ** 2)),
    # Products.
    lambda x: (np.matmul(x.t, x.m, out=x.t), np.dot(x.v[0], x.m), np.inner(x.t, x.v), np.vecdot(x.z, x.m)),
    lambda x: (
        np.tensordot(x.m, x.spd),
        np.einsum("ii->i", x.m),
        np.einsum("ij->", x.m),
        np.kron(x.m, x.v[0]),
    ),
    # Making arrays from tracked values.
    lambda x: gt.array([[x.v[0], -x.v[1]], [1.0, 2]]),
    lambda x: (
        gt.array([0, x.v[0]], complex, ndmin=2),
        gt.asarray([[1, 2, 3, 4], x.v]),
        gt.array((x.v, x.w)),
    ),
    lambda x: (
        gt.full((2, 4), x.v),
        gt.full(3, x.v[0]),
        np.full_like(x.m, x.w[0]),
        gt.ascontiguousarray(x.m.T),
    ),
    lambda x: (np.linspace(x.v[0], x.w, 5, False, True, axis=1), np.linspace(0, x.v[0], 3)),
    lambda x: (np.logspace(x.v[0], 1, 4, base=x.spd[0, 0]), np.geomspace(x.spd[1, 1], 9, 4)),
    lambda x: (np.stack(list(x.v)), np.stack(list(x.t.reshape(16, 2)), 1), np.hstack([x.v[0], 1, x.w])),
    lambda x: (np.block([[x.m, x.v[:, None]], [x.w, x.v[0]]]), np.concatenate([x.m, x.v], None)),
    lambda x: operator.setitem(x.m, (0, slice(2)), [x.v[0], x.w[1] * 2]),
    lambda x: (x.v[:2] * [x.w[0], 1], np.append(x.v, [x.w[0]]), x.m[:2, :2] @ [x.w[0], x.w[1]]),
    lambda x: [np.pad(x.m, (5, 1), mode) for mode in PAD_MODES],
    lambda x: (np.pad(x.m, 1, constant_values=x.v[0]), np.pad(x.v, 3, "reflect", reflect_type="odd")),
    lambda x: (
        np.insert(x.m, 1, x.v, 0),
        np.delete(x.m, [0, 2], 1),
        np.diag(x.v, 1),
        np.vander(x.v - x.v[0]),
    ),
    lambda x: (np.tile(x.v, (2, 2)), np.repeat(x.m, x.i, 0), np.resize(x.v, 9), np.roll(x.t, (1, 2), (1, 2))),
    lambda x: gt.lib.stride_tricks.as_strided(x.m, (3, 3), (x.m.itemsize,) * 2),
    # Choosing and counting.
    lambda x: (np.take(x.m, [9, -7], 1, mode="wrap"), np.choose(x.i * 3, [x.v * k for k in range(10)])),
    lambda x: (np.compress(x.v, x.w), np.extract(x.m, x.spd), np.where(x.v, x.w, 1), x.v[np.argsort(x.v)]),
    lambda x: (
        np.place(x.m, x.m.real > 0, x.v),
        np.putmask(x.t, x.t.real > 0, x.w),
        np.put(x.v, x.i, x.w[0]),
    ),
    lambda x: (np.fill_diagonal(x.t.reshape(8, 4), x.v, True), np.put_along_axis(x.m, x.i[None], x.v, 0)),
    lambda x: (
        np.unique(x.m),
        np.unique(x.m, True, True, axis=0),
        np.union1d(x.v, x.w),
        np.setxor1d(x.v, x.w),
    ),
    lambda x: (np.setdiff1d(x.v, x.m), np.intersect1d(x.m, x.m[0]), np.unique_all(x.v)),
    lambda x: (np.bincount(x.i, x.v), np.histogram(x.v, 3, (-1, 1), True, abs(x.w))),
    lambda x: np.histogram2d(x.v, x.w, 2, [(-2, 2)] * 2, weights=x.rising),
    lambda x: np.nan_to_num(x.holes, False, nan=x.v[0].real),
    lambda x: np.select([x.mask], [x.v], x.w[0]),
    # Curves.
    lambda x: (np.interp(x.m, x.rising, x.z, x.v[0], x.w[0]), np.interp(x.m * 3, x.rising, x.v, period=4.1)),
    lambda x: np.interp(x.m + np.array([0, 0, 0, np.inf]), [0, 0, 1, 1], x.v),
    lambda x: (
        np.gradient(x.m, x.rising, x.w[0], edge_order=2),
        np.trapezoid(x.m, x.v),
        np.polyval(x.v, x.m),
    ),
    lambda x: (np.diff(x.m, 2, prepend=x.v[0]), np.ediff1d(x.v, x.w), np.unwrap(x.m * 4, period=x.spd[0, 0])),
]


def line_of(call):
    return f"line {call.__code__.co_firstlineno}"


@pytest.mark.parametrize("call", BRANCHES, ids=line_of)
def test_branch(host, call):
    gt.config.fallback = "allow"
    for arguments in real_and_complex(call):
        assert_gradients(*arguments)


@pytest.mark.parametrize("call", BRANCHES, ids=line_of)
def test_branch_with_small_arrays_and_numpy_scalars(native, call):
    """Small arrays belong to the device, but stay in host memory."""
    gt.config.min_device_size, gt.config.scalars = 1 << 14, "numpy"
    assert_gradients(*calling(call, OPERANDS))


def test_even_coordinates_have_a_gradient_each(host):
    assert_gradients(np.gradient, sample(5, np.float64), np.arange(5.0))


def test_interpolation_has_a_slope_at_its_points(host):
    (gradient,) = gradients_of(lambda x: np.interp(x, [0, 1, 2], [0, 2, 5]), np.array([0.0, 1]))
    assert gradient.tolist() == [2, 3]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: gt.arange(x[0], 5),
        lambda x: np.linalg.norm(x, x[0]),
        lambda x: np.pad(x, 1, "linear_ramp", end_values=x[0]),
        lambda x: x.view(np.int64) + 1,
        lambda x: x.view(np.int64)[[1, 0]],
        lambda x: x.view(np.int64).max(),
        lambda x: x.byteswap(),
        lambda x: x.tolist(),
        lambda x: gt.random.DeviceGenerator(0).gamma(x),
    ],
    ids=line_of,
)
def test_arguments_that_refuse_a_tracked_value(host, call):
    with pytest.raises(gt.GradientError):
        call(gt.asarray([2.0, 3.0], requires_grad=True))
