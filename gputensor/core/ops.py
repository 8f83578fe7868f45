"""The elementwise operations. Adding a ufunc is one declaration here.

A keyword names the dtype kinds that its OpenCL C is for; `Op` says how to write it. `F(name)` is a
function of that kind's library in `kernels_cl/math/`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy._core.umath import clip as clip_ufunc  # type: ignore[attr-defined]

from gputensor.core import numpy_release
from gputensor.core.operation import Lanes, Op

#: Each ufunc that runs on the device, with one operation for each of its results.
UFUNCS: dict[np.ufunc, tuple[Op, ...]] = {}

ALL = "biufc"
_LIBRARIES = {"i": "math/integer.cl", "u": "math/integer.cl", "f": "math/real.cl", "c": "math/complex.cl"}


def declare(name: str, numpy: Callable[..., Any], *, costly: bool = False, **code: str) -> Op:
    """An operation, with the library of each kind that calls one. `i_u` is for operands of those kinds."""
    library = {kinds: _LIBRARIES[kinds[0]] for kinds, text in code.items() if "F(" in text}
    return Op(
        name, numpy, {kinds.replace("_", ","): text for kinds, text in code.items()}, library, costly=costly
    )


def _ufunc(ufunc: np.ufunc, *, costly: bool = False, **code: str) -> Op:
    op = declare(ufunc.__name__, ufunc, costly=costly, **code)
    UFUNCS[ufunc] = (op,)
    return op


def _transcendental(ufunc: np.ufunc, builtin: str, *, costly: bool = True, **code: str) -> None:
    """A function that OpenCL C has for real numbers, and `complex_functions.cl` under the same name."""
    operands = ", ".join("ab"[: ufunc.nin])
    op = _ufunc(
        ufunc, costly=costly, **{"f": f"{builtin}({operands})", "c": f"F({builtin})({operands})", **code}
    )
    op.library["c"] += " math/complex_functions.cl"


def _ordering(ufunc: np.ufunc, operator: str, c: str) -> None:
    """A comparison. Between int64 and uint64, a negative operand settles it."""
    _ufunc(
        ufunc,
        biuf=f"BOOL(a {operator} b)",
        i_u=f"BOOL(a < 0L ? a {operator} 0L : AS(ulong, a) {operator} b)",
        u_i=f"BOOL(b < 0L ? 0L {operator} b : a {operator} AS(ulong, b))",
        c=f"BOOL({c})",
    )


def _logical(ufunc: np.ufunc, operator: str) -> None:
    _ufunc(
        ufunc,
        biuf=f"BOOL((a != (S)0) {operator} (b != (S)0))",
        c=f"BOOL((a.x != (S)0 || a.y != (S)0) {operator} (b.x != (S)0 || b.y != (S)0))",
    )


def _extreme(ufunc: np.ufunc, operator: str, *, keeps_a_if_nan: str) -> None:
    """The larger or the smaller operand. Of two zeros, NumPy gives the second, but in float16 the first."""
    ordered = "b, a" if operator == ">" else "a, b"
    _ufunc(
        ufunc,
        biu="max(a, b)" if operator == ">" else "min(a, b)",
        f=f"(IS_HALF ? a {operator}= b : a {operator} b) || isnan({keeps_a_if_nan}) ? a : b",
        c=f"F(choose)(F(less_equal)({ordered}) || F(isnan)({keeps_a_if_nan}), a, b)",
    )


# Since operands are cast to a loop's dtypes, this is also `astype`.
COPY = Op("copy", lambda a: a, {ALL: "a"})
WHERE = Op(
    "where",
    np.where,
    {"biuf": "MASK(a) ? b : c", "c": "COMPLEX(MASK(a) ? b.x : c.x, MASK(a) ? b.y : c.y)"},
    typed_by=1,
)

# Arithmetic. Complex products use a fused multiply-add, as NumPy's vector loops do.
_PRODUCT = "COMPLEX(fma(a.x, {b}.x, -(a.y * {b}.y)), fma(a.x, {b}.y, a.y * {b}.x))"
ADD = _ufunc(np.add, b="a | b", iu="WRAP(a, +, b)", f="a + b", c="COMPLEX(a.x + b.x, a.y + b.y)")
_ufunc(np.subtract, iu="WRAP(a, -, b)", f="a - b", c="COMPLEX(a.x - b.x, a.y - b.y)")
_ufunc(np.multiply, b="a & b", iu="WRAP(a, *, b)", f="a * b", c=_PRODUCT.format(b="b"))
_ufunc(np.square, iu="WRAP(a, *, a)", f="a * a", c=_PRODUCT.format(b="a"))
_ufunc(np.divide, f="a / b", c="F(divide)(a, b)")
# NumPy casts 1.0 / a back to an integer, so zero gives what infinity does.
_ufunc(
    np.reciprocal,
    i="a == (S)0 ? (T)(BITS < 32 ? 0 : (S)1 << (BITS - 1)) : a == (S)1 || a == (S)-1 ? a : (T)0",
    u="a == (S)1 ? a : (T)0",
    f="(S)1 / a",
    c="F(reciprocal_with_pole)(a)" if numpy_release.is_at_least("2.6") else "F(reciprocal)(a)",
)
_ufunc(np.positive, biufc="a")
_ufunc(np.negative, iu="WRAP((T)0, -, a)", f="-a", c="COMPLEX(-a.x, -a.y)")
_ufunc(np.conjugate, iuf="a", c="COMPLEX(a.x, -a.y)")
_ufunc(np.absolute, bu="a", i="a < (S)0 ? WRAP((T)0, -, a) : a", f="fabs(a)", c="F(absolute)(a)")
_ufunc(np.fabs, f="fabs(a)")
_ufunc(np.sign, iuf="a > (S)0 ? (T)1 : a < (S)0 ? (T)-1 : a == (S)0 ? (T)0 : a", c="F(sign)(a)")
_ufunc(np.heaviside, f="a > (S)0 ? (T)1 : a < (S)0 ? (T)0 : a == (S)0 ? b : a")
_ufunc(np.deg2rad, f="a * (REAL_PI / (S)180)")
_ufunc(np.radians, f="a * (REAL_PI / (S)180)")
_ufunc(np.rad2deg, f="a * ((S)180 / REAL_PI)")
_ufunc(np.degrees, f="a * ((S)180 / REAL_PI)")

# Division with a remainder.
UFUNCS[np.divmod] = (
    _ufunc(np.floor_divide, costly=True, iu="F(floor_divide)(a, b)", f="F(floor_divide)(a, b)"),
    _ufunc(
        np.remainder,
        costly=True,
        iu="F(remainder_after)(a, b, F(floor_divide)(a, b))",
        f="F(remainder)(a, b)",
    ),
)
_ufunc(np.fmod, costly=True, iu="F(fmod)(a, b)", f="fmod(a, b)")
_ufunc(np.gcd, costly=True, iu=Lanes("F(gcd)(a, b)"))
_ufunc(np.lcm, costly=True, iu=Lanes("F(lcm)(a, b)"))

# Powers, logarithms and trigonometry.
_transcendental(np.sqrt, "sqrt", costly=False)
_transcendental(np.power, "pow", iu="F(power)(a, b)", f="F(pow)(a, b)")
_transcendental(np.float_power, "pow", f="F(pow)(a, b)")
_ufunc(np.logaddexp, costly=True, f="F(logaddexp)(a, b)")
_ufunc(np.logaddexp2, costly=True, f="F(logaddexp2)(a, b)")
_ufunc(np.cbrt, costly=True, f="cbrt(a)")
_ufunc(np.hypot, costly=True, f="hypot(a, b)")
_transcendental(np.exp, "exp")
_transcendental(np.exp2, "exp2")
_transcendental(np.expm1, "expm1")
_transcendental(np.log, "log")
_transcendental(np.log2, "log2", f="F(log2)(a)")
_transcendental(np.log10, "log10", f="F(log10)(a)")
_transcendental(np.log1p, "log1p")
_transcendental(np.sin, "sin", f="CIRCULAR(sin, a)")
_transcendental(np.cos, "cos", f="CIRCULAR(cos, a)")
_transcendental(np.tan, "tan", f="CIRCULAR(tan, a)")
_transcendental(np.sinh, "sinh")
_transcendental(np.cosh, "cosh")
_transcendental(np.tanh, "tanh")
_transcendental(np.arcsin, "asin")
_transcendental(np.arccos, "acos")
_transcendental(np.arctan, "atan")
_ufunc(np.arctan2, costly=True, f="atan2(a, b)")
_transcendental(np.arcsinh, "asinh")
_transcendental(np.arccosh, "acosh")
_transcendental(np.arctanh, "atanh")

# Rounding, and the parts of a float.
_ufunc(np.floor, biu="a", f="floor(a)")
_ufunc(np.ceil, biu="a", f="ceil(a)")
_TRUNC = _ufunc(np.trunc, biu="a", f="trunc(a)")
_ufunc(np.rint, f="rint(a)", c="COMPLEX(rint(a.x), rint(a.y))")
UFUNCS[np.modf] = (declare("fraction", lambda a: np.modf(a)[0], f="F(fraction)(a)"), _TRUNC)
UFUNCS[np.frexp] = (
    declare("mantissa", lambda a: np.frexp(a)[0], f="F(mantissa)(a)"),
    declare("exponent", lambda a: np.frexp(a)[1], f="F(exponent)(a)"),
)
_ufunc(np.ldexp, f="F(ldexp)(a, CAT(VECTOR(convert_int), _sat)(b))")
_ufunc(np.copysign, f="copysign(a, b)")
_ufunc(np.nextafter, f="F(nextafter)(a, b)")
_ufunc(np.spacing, f="F(spacing)(a)")
_ufunc(np.signbit, f="BOOL(AS(SIGNED, a) < (SIGNED)0)")
_ufunc(np.isnan, biu="BOOL(a != a)", f="BOOL(isnan(a))", c="BOOL(isnan(a.x) || isnan(a.y))")
_ufunc(np.isinf, biu="BOOL(a != a)", f="BOOL(isinf(a))", c="BOOL(isinf(a.x) || isinf(a.y))")
_ufunc(np.isfinite, biu="BOOL(a == a)", f="BOOL(isfinite(a))", c="BOOL(isfinite(a.x) && isfinite(a.y))")

# Comparisons.
_ordering(np.equal, "==", c="a.x == b.x && a.y == b.y")
_ordering(np.not_equal, "!=", c="a.x != b.x || a.y != b.y")
_ordering(np.less, "<", c="F(less)(a, b)")
_ordering(np.less_equal, "<=", c="F(less_equal)(a, b)")
_ordering(np.greater, ">", c="F(less)(b, a)")
_ordering(np.greater_equal, ">=", c="F(less_equal)(b, a)")
_extreme(np.maximum, ">", keeps_a_if_nan="a")
_extreme(np.minimum, "<", keeps_a_if_nan="a")
_extreme(np.fmax, ">", keeps_a_if_nan="b")
_extreme(np.fmin, "<", keeps_a_if_nan="b")
_ufunc(
    clip_ufunc,
    biu="min(max(a, b), c)",
    f="F(clip)(a, b, c, IS_HALF)",
    c="F(clip)(a, b, c)",
)

# Logic and bits. OpenCL C takes a shift count modulo the width; NumPy shifts everything out.
_logical(np.logical_and, "&&")
_logical(np.logical_or, "||")
_logical(np.logical_xor, "!=")
_ufunc(np.logical_not, biuf="BOOL(a == (S)0)", c="BOOL(a.x == (S)0 && a.y == (S)0)")
_ufunc(np.bitwise_and, biu="a & b")
_ufunc(np.bitwise_or, biu="a | b")
_ufunc(np.bitwise_xor, biu="a ^ b")
_ufunc(np.invert, b="a ^ (S)1", iu="~a")
_ufunc(np.left_shift, iu="b >= (S)0 && b < (S)BITS ? WRAP(a, <<, b) : (T)0")
_ufunc(np.right_shift, iu="b >= (S)0 && b < (S)BITS ? (T)(a >> b) : a < (S)0 ? (T)-1 : (T)0")
_ufunc(np.bitwise_count, iu="CONVERT(uchar, popcount(F(magnitude)(a)))")


# Parts of the formula of an array that is written in pieces: see `engine/rewrites.pyx`.
def _within(value: Any, other: Any, *bounds: Any) -> Any:
    inside = np.True_
    for index, start, stop in zip(bounds[::3], bounds[1::3], bounds[2::3], strict=True):
        inside = inside & (start <= index) & (index < stop)
    return np.where(inside, value, other)


_TESTS = ("IS_WITHIN(c, d, e)", "IS_WITHIN(f, g, h)", "IS_WITHIN(i, j, k)")
#: `a` within a box and `b` outside it. Up to three axes bound it, each with an index, start and stop.
WITHIN = tuple(
    Op(f"within{rank}", _within, {ALL: f"F(select)({' & '.join(_TESTS[:rank])}, a, b)"}, costly=True)
    for rank in (1, 2, 3)
)
#: A copy that marks a new array whose pieces are still to be written.
CANVAS = Op("canvas", COPY.numpy, COPY.code)
