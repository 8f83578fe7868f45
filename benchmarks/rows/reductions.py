"""Reductions over each kind of axis."""

from benchmarks.row import Row, normal, side

# NumPy's own float32 sums down a first axis are plain running sums, and only this accurate.
_RUNNING_SUM = 1e-4

ROWS = [
    Row("sum of all", lambda n: (normal(n),), lambda xp, x: xp.sum(x), rtol=1e-4),
    Row(
        "sum of a formula, float64",
        lambda n: (normal(n - 3, "float64"),),
        lambda xp, x: xp.sum(xp.abs(x - 1) * x),
    ),
    Row(
        "sum, first axis",
        lambda n: (normal((side(n), side(n))),),
        lambda xp, x: xp.sum(x, axis=0),
        rtol=_RUNNING_SUM,
    ),
    Row(
        "mean, middle axis, odd",
        lambda n: (normal((n // 501 // 257, 501, 257)),),
        lambda xp, x: xp.mean(x, axis=1),
    ),
    Row("sum, rows of 3", lambda n: (normal((n // 3, 3)),), lambda xp, x: xp.sum(x, axis=1)),
    Row("sum, rows of 6", lambda n: (normal((n // 6, 6)),), lambda xp, x: xp.sum(x, axis=1)),
    Row(
        "weighted sum, rows of 9, float64",
        lambda n: (normal((n // 18, 9), "float64"), normal(9, "float64", skip=1)),
        lambda xp, x, weights: xp.sum(x * weights, axis=1),
    ),
    Row("max, columns of 3", lambda n: (normal((n // 3, 3)),), lambda xp, x: xp.amax(x, axis=0)),
    Row("sum, rows of 100", lambda n: (normal((n // 100, 100)),), lambda xp, x: xp.sum(x, axis=1)),
    Row("max, 7 long rows", lambda n: (normal((7, n // 7)),), lambda xp, x: xp.amax(x, axis=1)),
    Row("argmax, rows of 4,096", lambda n: (normal((n // 4096, 4096)),), lambda xp, x: xp.argmax(x, axis=1)),
    Row("argmax, rows of 10", lambda n: (normal((n // 10, 10)),), lambda xp, x: xp.argmax(x, axis=1)),
    Row("argmax, rows of 1,000", lambda n: (normal((n // 1000, 1000)),), lambda xp, x: xp.argmax(x, axis=1)),
    Row(
        "var, rows of 500",
        lambda n: (normal((n // 500, 500)),),
        lambda xp, x: xp.var(x, axis=1),
        {"torch": lambda xp, x: x.var(1, correction=0)},
    ),
    Row("var of all", lambda n: (normal(n),), lambda xp, x: xp.var(x), inexact="cupy"),
    Row(
        "var, first axis, float64",
        lambda n: (normal((n // 1000, 1000), "float64"),),
        lambda xp, x: xp.var(x, axis=0),
    ),
]
