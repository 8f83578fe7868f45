"""Formulas, written as anyone would write them for NumPy."""

from typing import Any

from benchmarks.row import Row, normal, side


def gelu(xp: Any, x: Any) -> Any:
    return 0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def softmax(xp: Any, x: Any) -> Any:
    e = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


def normalise(xp: Any, x: Any) -> Any:
    return (x - xp.mean(x, axis=-1, keepdims=True)) / xp.sqrt(xp.var(x, axis=-1, keepdims=True) + 1e-5)


def _torch_normalise(torch: Any, x: Any) -> Any:
    return (x - x.mean(-1, keepdim=True)) / torch.sqrt(x.var(-1, keepdim=True, correction=0) + 1e-5)


def laplacian(xp: Any, u: Any) -> Any:
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


ROWS = [
    Row("GELU", lambda n: (normal(n),), gelu),
    Row("GELU, odd size, float64", lambda n: (normal(n - 3, "float64"),), gelu),
    Row("softmax, rows of 4,096", lambda n: (normal((n // 4096, 4096)),), softmax),
    Row("softmax, rows of 1,001", lambda n: (normal((n // 1001, 1001)),), softmax),
    Row("softmax, rows of 3,000", lambda n: (normal((n // 3000, 3000)),), softmax),
    Row("softmax, rows of 50,257", lambda n: (normal((n // 50257, 50257)),), softmax),
    Row(
        "normalise, rows of 768", lambda n: (normal((n // 768, 768)),), normalise, {"torch": _torch_normalise}
    ),
    Row(
        "broadcast row and column",
        lambda n: (normal((side(n), side(n))), normal(side(n), skip=1), normal((side(n), 1), skip=2)),
        lambda xp, x, row, column: (x - row) * column + 1,
    ),
    Row("every other element", lambda n: (normal(n),), lambda xp, x: x[::2] * 2 + x[1::2] ** 2),
    Row("five-point stencil, odd side", lambda n: (normal((side(n) - 1, side(n) - 1)),), laplacian),
]
