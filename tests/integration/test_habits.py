"""What everyday scripts do, with NumPy and with our namespace: on the device, and on small arrays."""

import io
import json
import math

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.ndimage
import scipy.optimize
import scipy.signal
import scipy.sparse
import scipy.special
import scipy.stats
from matplotlib.figure import Figure
from support import assert_equal

import gputensor as gt


@pytest.fixture(params=[(0, "device"), (0, "numpy"), (1 << 16, "device"), (1 << 16, "numpy")], ids=str)
def agrees(request, native):
    """Check a habit, which takes the namespace, under each placement and each kind of scalar."""
    gt.config.min_device_size, gt.config.scalars = request.param
    return lambda habit, **tolerance: assert_equal(habit(gt), habit(np), **tolerance)


def test_loops_over_scalar_indexes(agrees):
    def habit(xp):
        table = xp.zeros((4, 4), int)
        for i in range(1, len(table)):
            for j in xp.arange(1, 4):
                table[i, j] = max(table[i - 1][j], table[i, j - 1]) + i * j
        table[0, 0], table[3, 3] = table[3, 3], table[0, 0]
        return table, sum(table[2]), [1, 2, 3][table[1, 1]]

    agrees(habit)


def test_branches_on_reductions(agrees):
    def habit(xp):
        x, steps = xp.arange(5.0), 0
        while x.max() > 0 and not (x < -9).any():
            x, steps = x - 1.5, steps + 1
        return steps, xp.array([x.sum(), x.mean()]), math.sqrt(abs(x.min())), xp.zeros(x.argmax())

    agrees(habit)


def test_results_are_formatted_and_are_keys(agrees):
    def habit(xp):
        x = xp.array([1, 2, 2])
        counts = {}
        for value in x:
            counts[value] = counts.get(value, 0) + 1
        return f"{x.mean():.2f} {x.sum():3d} {x} {x.max()!r}", "%g" % x.min(), counts[2], round(x.mean())  # noqa: UP031

    agrees(habit)


def test_numpy_scalars_go_to_json(native):
    gt.config.scalars = "numpy"
    x = gt.arange(4.0)
    assert json.dumps({"mean": x.mean(), x[1]: x.tolist()}) == '{"mean": 1.5, "1.0": [0.0, 1.0, 2.0, 3.0]}'


def test_a_host_array_takes_device_results(agrees):
    def habit(xp):
        totals, x = np.zeros((3, 4)), xp.arange(4.0)
        same = totals
        totals[0], totals[1, 0] = x * 2, x.sum()
        totals[2] += x
        totals += x
        totals[0, x > 1] = x[:2]
        assert totals is same
        return totals.tolist()

    agrees(habit)


@pytest.mark.parametrize(
    "habit",
    [
        lambda xp: xp.char.upper(xp.array(["a", "bc"])[xp.arange(2) > 0]),
        lambda xp: xp.array([{}, None, 1]),
        lambda xp: xp.arange("2020-01", "2020-03", dtype="datetime64[M]") + xp.arange(2),
        lambda xp: xp.zeros(2, [("a", int), ("b", float)]),
        lambda xp: xp.rec.fromarrays([xp.arange(2), xp.ones(2)], names="a,b"),
        lambda xp: xp.arange(3).astype(str),
        lambda xp: xp.ma.masked_less(xp.arange(4.0), 2) * xp.arange(4),
        lambda xp: xp.arange(2) + xp.ma.array(xp.ones(2), mask=xp.arange(2) > 0),
    ],
)
def test_other_kinds_of_array_stay_numpys_own(native, habit):
    gt.config.fallback = "allow"
    got, want = habit(gt), habit(np)
    assert (type(got), repr(got)) == (type(want), repr(want))


def test_files_go_through_numpy(agrees, tmp_path):
    def habit(xp):
        x = xp.arange(6.0).reshape(2, 3).T
        xp.save(tmp_path / "x.npy", x)
        xp.savetxt(tmp_path / "x.txt", x, delimiter=",")
        written = [(tmp_path / name).read_bytes() for name in ("x.npy", "x.txt")]
        return written, xp.load(tmp_path / "x.npy"), xp.loadtxt(tmp_path / "x.txt", delimiter=",")

    agrees(habit)


@pytest.mark.parametrize("size", [0, 1 << 16])
def test_matplotlib_draws_the_same_picture(native, size):
    gt.config.min_device_size, gt.config.fallback = size, "allow"

    def picture(xp):
        x, grid = xp.arange(8.0), xp.arange(64.0).reshape(8, 8)
        figure = Figure((2, 2), dpi=40)
        axes = figure.add_subplot()
        axes.imshow(grid, vmax=grid.max())
        axes.contour(x, x, grid)
        axes.pcolormesh(grid[:2])
        axes.plot(x, x / 2, x, grid[:, :2] / 9)
        axes.scatter(x, x, s=x + 1, c=x)
        axes.bar(x, x / 4)
        axes.hist(x, bins=x[::2])
        axes.errorbar(x, x, yerr=x / 8)
        axes.fill_between(x, x, x + 1, where=x > 3)
        axes.axhline(x.mean())
        axes.set(xlim=(x.min(), x.max()), xticks=x[::4], title=f"{x.sum():.0f}")
        figure.savefig(pixels := io.BytesIO(), format="raw")
        return pixels.getvalue()

    assert picture(gt) == picture(np)


def test_scipy_takes_our_arrays(agrees):
    gt.config.fallback = "allow"

    def habit(xp):
        x, matrix = xp.arange(8.0), xp.eye(8) + 1
        results = [
            scipy.linalg.solve(matrix, x),
            scipy.special.j0(x),
            scipy.signal.lfilter([1, 2], [1], x),
            scipy.ndimage.gaussian_filter(matrix, 1),
            scipy.sparse.csr_array(matrix) @ x,
            scipy.stats.linregress(x, x * x).slope,
            scipy.optimize.brentq(lambda t: (x - t).sum(), x.min(), x.max()),
            scipy.integrate.solve_ivp(lambda t, y: xp.array([y[1], -y[0]]), (0, 1), x[:2]).y,
        ]
        return [np.asarray(each).tolist() for each in results]

    agrees(habit)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("kind", [np.matrix, scipy.sparse.csr_matrix])
def test_matrices_keep_their_own_operators(agrees, kind):
    gt.config.fallback = "allow"

    def habit(xp):
        x = xp.arange(4.0).reshape(2, 2)
        matrix = kind(x + 1)
        return [each.tolist() for each in (x * matrix, matrix * x, x + matrix, matrix - x)]

    agrees(habit)


@pytest.mark.parametrize("make", ["default_rng", "RandomState"])
def test_a_library_draws_numpys_own_arrays_from_our_generators(native, make):
    ours, theirs = (getattr(xp.random, make)(0) for xp in (gt, np))
    got, want = (scipy.stats.ortho_group.rvs(3, random_state=each) for each in (ours, theirs))
    assert type(got) is np.ndarray
    np.testing.assert_array_equal(got, want)
    assert_equal(ours.random(2), theirs.random(2))


COMPARISONS = ["assert_allclose", "assert_array_equal", "assert_array_almost_equal", "assert_array_max_ulp"]


@pytest.mark.parametrize(
    "assertion",
    [getattr(np.testing, name) for name in COMPARISONS]
    + [getattr(gt.testing, name) for name in ("assert_equal", "assert_almost_equal")],
)
def test_numpys_assertions_pass_and_fail(native, assertion):
    gt.config.fallback = "allow"
    x = gt.arange(3.0)
    assertion(x, x.copy())
    assertion(np.arange(3.0), x)
    assertion(x.sum(), 3.0)
    with pytest.raises(AssertionError):
        assertion(x, x + 1)


def test_scalar_writes_between_whole_array_work_do_not_move_the_array(cl_device):
    gt.config.min_device_size = 1 << 10

    def habit(x):
        for step in range(40):
            x[step] = x[step + 1] + step
            x *= 0.5
        return x

    x = gt.ones(1 << 16)
    with gt.profile() as profile:
        gt.synchronize(habit(x))
    assert profile.bytes_to_host + profile.bytes_to_device < x.nbytes
    assert_equal(x, habit(np.ones(1 << 16)))
