"""`gputensor.scipy.interpolate` against SciPy. Any fallback is an error."""

import pickle

import numpy as np
import pytest
import scipy.interpolate
from finite_differences import assert_gradients
from hypothesis import given
from hypothesis import strategies as st
from support import assert_equal, put, sample, shapes, strided_arrays

import gputensor as gt
import gputensor.numpy as drop_in
from gputensor.scipy import interpolate

EVEN = np.linspace(-1, 1, 9)
KNOTS = st.sampled_from([EVEN, EVEN**3, EVEN.astype("f4"), np.arange(-4, 5)])


def points_among(knots):
    """On the knots, between them, outside them, and NaN."""
    return np.concatenate([knots, knots[:-1] / 2 + knots[1:] / 2, sample(12, "f8") * 2, [np.nan]]).reshape(
        2, -1
    )


def same(name, arguments, options, *call, **keywords):
    """Whether the interpolator is built from ndarrays or from our arrays."""
    want = getattr(scipy.interpolate, name)(*arguments, **options)(*call, **keywords)
    for place in (lambda x: x, put):
        with gt.profile() as profile:
            got = getattr(interpolate, name)(*place(arguments), **options)(*put(call), **keywords)
            assert_equal(got, want, 1e-12, 1e-12)
        assert profile.launches


@pytest.mark.parametrize("kind", ["linear", "nearest", "nearest-up", "previous", "next", "zero", "cubic"])
@pytest.mark.parametrize("fill", [(-7, 8), pytest.param("extrapolate", marks=pytest.mark.variant)])
def test_every_kind_of_interp1d(native, kind, fill):
    options = {"kind": kind, "fill_value": fill, "bounds_error": False}
    for knots in EVEN, EVEN[::-1] ** 3:
        same("interp1d", (knots, sample(9, "f8")), options, points_among(knots))


@pytest.mark.variant
@given(KNOTS, st.sampled_from(["linear", "nearest", "quadratic"]), st.integers(0, 2), st.data())
def test_interp1d_along_an_axis(native, knots, kind, axis, data):
    y = data.draw(
        strided_arrays(st.sampled_from(["f4", "i2", "c16"]), [(9, 2, 3), (2, 9, 3), (2, 3, 9)][axis])
    )
    x = data.draw(strided_arrays(st.sampled_from(["f8", "f4", "i1"]), shapes(0, 2, 1, 4)))
    options = {"kind": kind, "axis": axis, "bounds_error": False, "fill_value": np.arange(6).reshape(2, 3)}
    same("interp1d", (knots, y), options, x)


def test_points_out_of_bounds_raise(native):
    with pytest.raises(ValueError, match=r"A value \(3.0\) in x_new is above .* maximum value \(1.0\)"):
        interpolate.interp1d(EVEN, EVEN)(put(np.array([0, 3.0, 2])))
    with pytest.raises(ValueError, match="out of bounds in dimension 1"):
        interpolate.interpn((EVEN, EVEN), np.eye(9), put(np.array([[0, np.nan]])))


@given(KNOTS, st.integers(0, 4), st.sampled_from([None, False, "periodic"]), st.sampled_from(["f8", "c16"]))
def test_piecewise_polynomials(native, knots, nu, extrapolate, dtype):
    call = points_among(knots), nu, extrapolate
    same("CubicSpline", (knots, sample((2, 9), dtype)), {"axis": 1}, *call)
    same("PPoly", (sample((3, 8), dtype), knots[::-1]), {}, *call)


@pytest.mark.parametrize(("degree", "nu", "extrapolate"), [(1, 1, True), (3, 2, False), (2, 0, "periodic")])
def test_b_splines(native, degree, nu, extrapolate):
    knots = np.sort(np.r_[EVEN * 2, 0, 0.1])
    same("BSpline", (knots, sample((9, 2), "f8"), degree), {}, points_among(knots), nu, extrapolate)


@given(st.integers(1, 3), st.sampled_from(["linear", "nearest"]), st.sampled_from([None, 5]), st.data())
def test_grids(native, rank, method, fill, data):
    grid = (EVEN, np.array([2, 0.3, 0, -1]), np.array([0.5]))[:rank]
    shape = (*map(len, grid), *data.draw(shapes(0, 1, 2, 3)))
    values = data.draw(strided_arrays(st.sampled_from(["f4", "f8", "i2", "c16"]), shape))
    points = np.stack([np.roll(points_among(EVEN), 3 * axis) for axis in range(rank)], -1)
    options = {"method": method, "fill_value": fill, "bounds_error": False}
    same("RegularGridInterpolator", (grid, values), options, points)
    want = scipy.interpolate.interpn(grid, values, points, **options)
    assert_equal(interpolate.interpn(grid, put(values), points, **options), want, 1e-12, 1e-12)


@pytest.mark.variant
@pytest.mark.parametrize(("method", "nu"), [("linear", None), ("cubic", (1, 0))])
def test_grids_take_coordinates_that_broadcast(native, method, nu):
    points = np.linspace(-1, 1, 7)[:, None], np.linspace(-1, 1, 5)
    same(
        "RegularGridInterpolator", ((EVEN, EVEN**3), sample((9, 9), "f8")), {"method": method}, points, nu=nu
    )


def test_changes_to_an_interpolator_are_seen(native):
    spline, x = interpolate.CubicSpline(EVEN.copy(), EVEN**2), sample(9, "f8")
    for turn in range(5):
        if turn == 3:
            spline.c[-1] += 1
            spline.x[4] += 0.1
        assert_equal(spline(put(x + turn / 9)), spline(x + turn / 9), 1e-12)


def test_values_stay_on_the_device(cl_device):
    values = put(sample((9, 9), "f8"))
    with gt.profile() as profile:
        grid = interpolate.RegularGridInterpolator((EVEN, EVEN), values, bounds_error=False)
        curve = interpolate.interp1d(EVEN, values, fill_value="extrapolate")
        gt.synchronize(grid([0.1, 0.2]), curve([0.3]))
    assert profile.launches
    assert not profile.bytes_to_host


def test_interpolators_are_scipys_and_can_be_pickled(native):
    for name in "CubicSpline", "interp1d":
        curve = pickle.loads(pickle.dumps(getattr(interpolate, name)(EVEN, put(EVEN))))
        assert isinstance(curve, getattr(scipy.interpolate, name))
        assert_equal(curve(put(EVEN / 2)), EVEN / 2, 1e-12, 1e-12)
    assert type(interpolate.CubicSpline(EVEN, EVEN)(EVEN)) is np.ndarray
    assert_equal(interpolate.CubicSpline(EVEN, EVEN).derivative()(put(EVEN)), np.ones(9), 1e-12)


@pytest.mark.parametrize("x", [0.3, [0.3, 0.4]])
def test_the_drop_ins_arrays(native, x):
    """Their steps give NumPy's scalars, and their results have their mark."""

    def results(module, y, x):
        curves = module.interp1d(EVEN, y), module.interp1d(EVEN, y[0]), module.CubicSpline(EVEN, y)
        return [*(curve(x) for curve in curves), module.RegularGridInterpolator((EVEN, EVEN), y)((x, 0.5))]

    y = sample((9, 9), "f8")
    got = results(interpolate, drop_in.array(y), drop_in.array(x))
    assert_equal(got, results(scipy.interpolate, y, x), 1e-12)
    assert {type(each.sum()) for each in got} == {np.float64}
    with pytest.raises(ValueError, match=r"A value \(-?9\.3\) in x_new"):
        interpolate.interp1d(EVEN, y)(drop_in.array(x) + 9)


def test_a_subclass_keeps_its_own_evaluation(native):
    class Doubled(interpolate.interp1d):
        def _evaluate(self, x):
            return 2 * super()._evaluate(x)

    gt.config.fallback = "allow"
    for y in EVEN, put(EVEN):
        np.testing.assert_allclose(Doubled(EVEN, y)(put(EVEN)), 2 * EVEN)


def test_gradients(host):
    x, y, knots = sample((2, 5), "f8") / 2, sample((9, 2), "f8"), EVEN**3
    for kind in "linear", "previous", "zero", "quadratic", "cubic":
        assert_gradients(lambda x, y: interpolate.interp1d(knots, y, kind, 0, bounds_error=False)(x), x, y)  # noqa: B023
    assert_gradients(lambda x, y: interpolate.interp1d(knots, y, bounds_error=False)(x), x, y[:, 0])
    assert_gradients(interpolate.PchipInterpolator(knots, y), x)
    for method in "linear", "nearest":
        options = method, False, None
        assert_gradients(lambda x, y: interpolate.interpn((knots, [1, 0]), y, x.T, *options), x, y)  # noqa: B023


@pytest.mark.parametrize("ends", ["not-a-knot", "natural", "clamped", "periodic"])
@pytest.mark.parametrize("count", [2, 3, 7])
def test_gradients_of_a_cubic_spline(host, ends, count):
    def spline(y):
        y = np.concatenate([y[:, :-1], y[:, :1]], 1) if ends == "periodic" else y
        return interpolate.CubicSpline(np.arange(count) ** 1.5, y, 1, ends)

    x, y = sample(5, "f8") * 4, sample((2, count), "c16")
    assert_gradients(lambda x, y: (spline(y)(x), spline(y)(x, 1)), x, y)
    tracked = spline(gt.asarray(y, requires_grad=True))
    assert_equal(tracked(x).detach(), spline(y)(x), 1e-10, 1e-10)
    with pytest.raises(RuntimeError, match="gradient would be lost"):
        tracked.derivative()
