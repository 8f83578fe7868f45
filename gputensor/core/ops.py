"""The elementwise operations. Adding a ufunc is one declaration here."""

from typing import Any

import numpy as np

from gputensor.core.operation import Op

#: Each ufunc that runs on the device, with one operation for each of its results.
UFUNCS: dict[np.ufunc, tuple[Op, ...]] = {}

ALL = "biufc"


def _ufunc(
    ufunc: np.ufunc, *, library: dict[str, str] | None = None, costly: bool = False, **code: str
) -> Op:
    op = Op(ufunc.__name__, ufunc, code, library or {}, costly=costly)
    UFUNCS[ufunc] = (op,)
    return op


def _same(a: Any) -> Any:
    return a


# Since operands are cast to a loop's dtypes, this is also `astype`.
COPY = Op("copy", _same, {ALL: "a"})
WHERE = Op(
    "where",
    np.where,
    {"biuf": "MASK(a) ? b : c", "c": "COMPLEX(MASK(a) ? b.x : c.x, MASK(a) ? b.y : c.y)"},
    typed_by=1,
)

ADD = _ufunc(np.add, b="a | b", iu="WRAP(a, +, b)", f="a + b", c="COMPLEX(a.x + b.x, a.y + b.y)")
_ufunc(np.subtract, iu="WRAP(a, -, b)", f="a - b", c="COMPLEX(a.x - b.x, a.y - b.y)")
_ufunc(
    np.multiply,
    b="a & b",
    iu="WRAP(a, *, b)",
    f="a * b",
    c="COMPLEX(fma(a.x, b.x, -(a.y * b.y)), fma(a.x, b.y, a.y * b.x))",
)
_ufunc(np.divide, f="a / b")
_ufunc(np.negative, iu="WRAP((T)0, -, a)", f="-a", c="COMPLEX(-a.x, -a.y)")
_ufunc(np.square, iu="WRAP(a, *, a)", f="a * a")
_ufunc(np.absolute, bu="a", i="a < (S)0 ? WRAP((T)0, -, a) : a", f="fabs(a)", c="hypot(a.x, a.y)")
_ufunc(np.conjugate, iuf="a", c="COMPLEX(a.x, -a.y)")
_ufunc(np.maximum, biu="max(a, b)", f="(a > b || isnan(a)) ? a : b")
_ufunc(np.minimum, biu="min(a, b)", f="(a < b || isnan(a)) ? a : b")
_ufunc(np.sqrt, f="sqrt(a)")
_ufunc(np.exp, f="exp(a)", costly=True)
_ufunc(np.log, f="log(a)", costly=True)
_ufunc(np.tanh, f="tanh(a)", costly=True)
_ufunc(np.equal, biuf="BOOL(a == b)", c="BOOL(a.x == b.x && a.y == b.y)")
_ufunc(np.not_equal, biuf="BOOL(a != b)", c="BOOL(a.x != b.x || a.y != b.y)")
_ufunc(np.less, biuf="BOOL(a < b)")
_ufunc(np.less_equal, biuf="BOOL(a <= b)")
_ufunc(np.greater, biuf="BOOL(a > b)")
_ufunc(np.greater_equal, biuf="BOOL(a >= b)")
_ufunc(np.isnan, biu="BOOL(a != a)", f="BOOL(isnan(a))", c="BOOL(isnan(a.x) || isnan(a.y))")
_ufunc(np.logical_and, biuf="BOOL(a != (S)0 && b != (S)0)")
_ufunc(np.logical_or, biuf="BOOL(a != (S)0 || b != (S)0)")
_ufunc(np.bitwise_and, biu="a & b")
_ufunc(np.bitwise_or, biu="a | b")
_ufunc(np.invert, b="a ^ (S)1", iu="~a")
