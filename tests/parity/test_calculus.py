"""Differences, interpolation and weighted statistics, against NumPy."""

import numpy as np
import pytest
from support import assert_same_as_numpy, sample

V, M = sample(7, np.float64), sample((5, 7), np.float64, 1)
POINTS = np.cumsum(np.abs(sample(7, np.float64, 2))) - 2
INTS = sample(7, np.int32)
SPECIAL = np.array([np.nan, -np.inf, np.inf, 0, 0.5, 1, 1.5, 2, 2.5, 3, 4])

EXACT = {
    "diff": lambda v, m, p: (np.diff(m), np.diff(m, 3, 0), np.diff(v > 0), np.diff(v, 9), np.diff(v, 0)),
    "diff ends": lambda v, m, p: np.diff(m, axis=0, prepend=0, append=v[None]),
    "diff negative": lambda v, m, p: np.diff(v, -1),
    "diff scalar": lambda v, m, p: np.diff(v[0]),
    "ediff1d": lambda v, m, p: (np.ediff1d(m), np.ediff1d(v, [1, 2], v[0])),
    "ediff1d dtype": lambda v, m, p: np.ediff1d(v, 1j),
    "gradient": lambda v, m, p: (np.gradient(m), np.gradient(v.astype(np.int8), 0.3, edge_order=2)),
    "gradient uneven": lambda v, m, p: [np.gradient(m, 2, p, edge_order=order) for order in (1, 2)],
    "gradient even": lambda v, m, p: np.gradient(m, np.arange(7) * 3, axis=1),
    "gradient short": lambda v, m, p: np.gradient(v[:2], edge_order=2),
    "gradient points": lambda v, m, p: np.gradient(m, p, axis=0),
    "gradient count": lambda v, m, p: np.gradient(m, 1, 2, 3),
    "polyval": lambda v, m, p: (np.polyval(p, m), np.polyval([1, 2], v[0]), np.polyval(p[:0], v)),
}

CLOSE = {
    "trapezoid": lambda v, m, p: (np.trapezoid(m, p), np.trapezoid(m, m * m, axis=0), np.trapezoid(v, dx=3)),
    "unwrap": lambda v, m, p: (np.unwrap(m * 9), np.unwrap(m * 9, 5, 0, period=4)),
    "unwrap integers": lambda v, m, p: np.unwrap((v * 9).astype(int), period=4),
    "interp": lambda v, m, p: (np.interp(m * 3, p, v), np.interp(m, p, v, -9, 9), np.interp(0.1, p, v)),
    "interp complex": lambda v, m, p: np.interp(m, p, v + 1j * p, right=2j),
    "interp period": lambda v, m, p: np.interp(m * 9, p, v, period=3),
    "interp lengths": lambda v, m, p: np.interp(m, p, v[1:]),
    "interp empty": lambda v, m, p: np.interp(m, p[:0], v[:0]),
    "average": lambda v, m, p: (np.average(m), np.average(m, 0, returned=True), np.average(v, weights=INTS)),
    "average weights": lambda v, m, p: np.average(m, 1, p, True, keepdims=True),
    "average axes": lambda v, m, p: np.average(m, (1, 0), abs(m.T), True),
    "average zero": lambda v, m, p: np.average(v, weights=p * 0),
    "average no axis": lambda v, m, p: np.average(m, weights=p),
    "cov": lambda v, m, p: (np.cov(m), np.cov(v), np.cov(v, p, bias=True), np.cov(m.T, m.T, False, ddof=2)),
    "cov weights": lambda v, m, p: np.cov(m, fweights=abs(INTS), aweights=abs(p)),
    "cov complex": lambda v, m, p: (np.cov(m + 1j * v), np.corrcoef(m + 1j * v)),
    "cov no freedom": lambda v, m, p: np.cov(m[:, :1]),
    "cov fractions": lambda v, m, p: np.cov(m, fweights=p),
    "cov negative": lambda v, m, p: np.cov(m, aweights=p),
    "cov count": lambda v, m, p: np.cov(m, aweights=abs(p[1:])),
    "corrcoef": lambda v, m, p: (np.corrcoef(m, v), np.corrcoef(v), np.corrcoef(m, rowvar=False)),
}


@pytest.mark.parametrize("name", EXACT)
def test_arithmetic_is_numpys_to_the_bit(native, name):
    assert_same_as_numpy(EXACT[name], V, M, POINTS)


@pytest.mark.parametrize("name", CLOSE)
def test_matches_numpy(native, name):
    assert_same_as_numpy(CLOSE[name], V, M, POINTS, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize(
    ("xp", "fp"),
    [([1.0], [5.0]), ([0, 1, 1, 3], [1, 2, 7, 8]), ([0, 1, 2, 3], [np.inf, np.inf, 1, -np.inf])],
)
def test_interp_at_special_values(native, xp, fp):
    assert_same_as_numpy(np.interp, SPECIAL, np.array(xp), np.array(fp))
