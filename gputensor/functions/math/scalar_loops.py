"""Loops that depend on an operand's value: cheaper ones for a number known at the call, and checks.

The number stays a kernel argument, so a new one compiles nothing. A few exponents are the exception.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from gputensor.autograd.rules import partials
from gputensor.autograd.ufuncs import CLIP_RULES
from gputensor.core import numpy_release
from gputensor.core.dtypes import DType
from gputensor.core.operation import Loop, Op, loop_of
from gputensor.core.ops import UFUNCS, clip_ufunc, declare
from gputensor.core.sizes import CACHE_SIZE
from gputensor.dispatch.operands import own
from gputensor.engine import graph
from gputensor.engine.hooks import REWRITES
from gputensor.engine.storage import View

#: A loop, and the operands to give it.
Bound = tuple[Loop, list[Any]]


def _op(ufunc: np.ufunc) -> Op:
    return UFUNCS[ufunc][0]


# Each stays within 2 ulp. Longer products would lose accuracy, so higher powers are left to pow.
_CUBE = declare("cube", lambda a: np.power(a, 3), iu="WRAP(WRAP(a, *, a), *, a)", f="a * a * a")
_FOURTH = declare(
    "fourth", lambda a: np.power(a, 4), iu="WRAP(WRAP(a, *, a), *, WRAP(a, *, a))", f="(a * a) * (a * a)"
)
partials(_CUBE, lambda g, x: g * (3 * x * x))
partials(_FOURTH, lambda g, x: g * (4 * x * x * x))
_POWER_TAKES_ROOT = numpy_release.is_at_least("2.3")
_POWERS: dict[Any, Op] = {
    -1: _op(np.reciprocal),
    0.5: _op(np.sqrt),
    1: _op(np.positive),
    2: _op(np.square),
    3: _CUBE,
    4: _FOURTH,
}


def _any_negative(exponent: Any, dtype: DType) -> bool:
    """Whether an integer exponent is negative anywhere. For an array, that waits for the device."""
    if type(exponent) is not View:
        return bool(exponent < 0)
    if exponent.dtype.kind in "bu" and exponent.dtype.itemsize < dtype.itemsize:
        return False
    strides = exponent.layout.strides
    distinct = exponent.strided(
        tuple(n if step else 1 for n, step in zip(exponent.shape, strides, strict=True)), strides
    )
    return bool(np.min(own(graph.copy(distinct, dtype))) < 0)


def _takes_root(loop: Loop) -> bool:
    """Whether NumPy takes a square root for the exponent 0.5. That differs from a power at -0 and -inf."""
    return _POWER_TAKES_ROOT and loop.op.numpy is np.power and loop.dtype.char != "e"


def _power(loop: Loop, operands: list[Any]) -> Bound:
    base, exponent = operands
    kind = loop.dtype.kind
    if kind == "i" and _any_negative(exponent, loop.dtype):
        raise ValueError("Integers to negative integer powers are not allowed.")
    op = None if type(exponent) is View or kind == "c" else _POWERS.get(float(exponent))
    if op is None or (op.numpy is np.sqrt and not _takes_root(loop)):
        return loop, operands
    return loop_of(op, loop.inputs[:1], loop.dtype), [base]


_QUOTIENT = "F(floor_divide_by)(a, b, c, d, e)"
_BY_SCALAR = {
    _op(np.floor_divide): declare("floor_divide_by", lambda a, b, *_: a // b, iu=_QUOTIENT),
    _op(np.remainder): declare(
        "remainder_by", lambda a, b, *_: a % b, iu=f"F(remainder_after)(a, b, {_QUOTIENT})"
    ),
}


@lru_cache(CACHE_SIZE)
def _reciprocal(divisor: int, dtype: DType) -> tuple[np.generic, ...]:
    """The multiplier and the two shifts that `floor_divide_by` in `integer.cl` takes."""
    magnitude, unsigned = abs(divisor) or 1, np.dtype(f"u{dtype.itemsize}").type
    digits = (magnitude - 1).bit_length()
    multiplier = (((1 << digits) - magnitude) << (8 * dtype.itemsize)) // magnitude + 1
    return unsigned(multiplier), unsigned(min(digits, 1)), unsigned(max(digits - 1, 0))


def _divide(loop: Loop, operands: list[Any]) -> Bound:
    if loop.dtype.kind == "f" or type(operands[1]) is View:
        return loop, operands
    extra = _reciprocal(int(operands[1]), loop.dtype)
    inputs = (*loop.inputs, *(each.dtype for each in extra))
    return loop_of(_BY_SCALAR[loop.op], inputs, loop.dtype), [*operands, *extra]


# Between scalar bounds, NumPy leaves the sign of a zero alone.
_CLIP_TO_SCALARS = declare("clip_to_scalars", clip_ufunc, f="F(clip)(a, b, c, true)")
partials(_CLIP_TO_SCALARS, *CLIP_RULES)


def _clip(loop: Loop, operands: list[Any]) -> Bound:
    if loop.dtype.kind != "f" or any(type(x) is View and any(x.layout.strides) for x in operands[1:]):
        return loop, operands
    return loop_of(_CLIP_TO_SCALARS, loop.inputs, loop.dtype), operands


REWRITES.update(
    {
        np.power: _power,
        np.float_power: _power,
        np.floor_divide: _divide,
        np.remainder: _divide,
        clip_ufunc: _clip,
    }
)
