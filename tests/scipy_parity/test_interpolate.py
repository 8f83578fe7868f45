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


CHANGES = {
    "x": lambda curve, place: np.multiply(curve.x, 2, out=curve.x),
    "an element of y": lambda curve, place: curve.y.__setitem__(3, 7),
    "y to an ndarray": lambda curve, place: setattr(curve, "y", EVEN**2),
    "y to ours": lambda curve, place: setattr(curve, "y", place(EVEN**2)),
    "fill_value": lambda curve, place: setattr(curve, "fill_value", 5),
    "to extrapolate": lambda curve, place: setattr(curve, "fill_value", "extrapolate"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("kind", "fill"), [("linear", -7), ("previous", "extrapolate")])
def test_changes_to_an_interp1d_are_seen(native, kind, fill, change):
    def results(module, place_samples, place):
        y, x = place_samples(sample(9, "f8")), place(points_among(EVEN))
        curve = module.interp1d(EVEN, y, kind, copy=False, bounds_error=False, fill_value=fill)
        before = [*(curve(x) for _ in range(3)), np.ravel(curve.fill_value)]
        y[...] = 0
        CHANGES[change](curve, place)
        return [np.array(each) for each in (*before, curve(x))]

    gt.config.fallback = "allow" if change == "to extrapolate" else gt.config.fallback
    for place_samples in np.copy, put:
        np.testing.assert_equal(
            results(interpolate, place_samples, put), results(scipy.interpolate, np.copy, np.copy)
        )


def test_changes_to_a_grid_are_seen(native):
    def results(module, place):
        values, x = place(sample((9, 9), "f8")), place(sample((5, 2), "f8"))
        grid = module.RegularGridInterpolator((EVEN.copy(), EVEN.copy()), values, "linear", False)
        before = [grid(x) for _ in range(3)]
        values[4] = 5
        grid.grid[0][:] *= 2
        return [*before, grid(x)]

    assert_equal(results(interpolate, put), results(scipy.interpolate, np.copy), 1e-12, 1e-12)


def test_the_nearest_integers_on_a_falling_grid(native):
    gt.config.fallback = "allow"
    grid, values, x = (EVEN[::-1], EVEN), sample((9, 9), "i2"), np.array([[0.3, -0.6]])
    want = scipy.interpolate.interpn(grid, values, x, "nearest")
    assert_equal(interpolate.interpn(grid, put(values), put(x), "nearest"), want)
    assert_equal(interpolate.RegularGridInterpolator(grid, put(values), "nearest")(put(x)), want)


def test_a_grid_takes_many_points_in_chunks(host, monkeypatch):
    monkeypatch.setattr(interpolate._grids, "_CHUNK_TAPS", 100)
    grid, values = (EVEN,) * 3, sample((9, 9, 9, 2), "f8")
    for x in sample((2, 11, 3), "f8"), (EVEN[:2, None], EVEN / 2, 0.3):
        want = scipy.interpolate.interpn(grid, values, x, bounds_error=False)
        assert_equal(interpolate.interpn(grid, put(values), x, bounds_error=False), want, 1e-12, 1e-12)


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


@pytest.mark.parametrize("x", [0.3, pytest.param([0.3, 0.4], marks=pytest.mark.variant)])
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


def test_a_line_has_its_slope_at_both_ends(host):
    x = gt.asarray([-1.0, 0, 1], requires_grad=True)
    interpolate.interp1d(EVEN, 3 * EVEN)(x).sum().backward()
    assert_equal(x.grad, np.full(3, 3.0))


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
