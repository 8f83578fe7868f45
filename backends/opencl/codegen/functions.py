"""The OpenCL C function for each cast and each loop, at any vector width."""

from functools import cache, lru_cache
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from gputensor.backends.opencl.codegen.source import (
    Parts,
    Prelude,
    element_type,
    generic_parts,
    scoped,
    type_defines,
    type_name,
    type_parts,
)
from gputensor.core.dtypes import DType, real_dtype
from gputensor.core.operation import Lanes, Loop
from gputensor.core.sizes import CACHE_SIZE


class Function(NamedTuple):
    name: str
    parts: Parts


class UserCall(Lanes):
    """The call of a function that a user wrote. Its `symbol`, not the user's name for it, goes in source."""

    symbol: str
    definition: Prelude


def _define(
    name: str, inputs: tuple[DType, ...], result: DType, typed: DType, width: int, body: str
) -> Parts:
    parameters = ", ".join(
        f"{type_name(d, width)} {letter}" for d, letter in zip(inputs, ascii_lowercase, strict=False)
    )
    text = f"INLINE {type_name(result, width)} {name}({parameters}) {{ {body} }}"
    types = [part for dtype in (*inputs, result) for part in type_parts(dtype, width)]
    return (*types, scoped(text, type_defines(typed, width)))


def _to_integer(value: str, source: DType, target: DType) -> str:
    """Statements that return a float as an integer.

    Out of range, C leaves the result open. This gives what NumPy's vector loops give on x86-64: the lowest
    int32 or int64, narrowed, with the upper half of an unsigned range shifted down for the conversion.
    """
    wide = target.itemsize == 8 or (target == "uint32" and source.char == "e")
    carrier, bits = ("long", 63) if wide else ("int", 31)
    limit = f"(S)0x1p{bits}f"
    shifted = target.kind == "u" and target.itemsize * 8 > bits
    body = f"T_REAL x = {value}; T_MASK upper = {f'x >= {limit}' if shifted else '0'}; "
    body += f"x = upper ? x - {limit} : x; x = fabs(x) < {limit} ? x : (T_REAL)(-{limit}); "
    top_bit = f"(CONVERT(u{carrier}, upper) << {bits})"
    return (
        body
        + f"return CONVERT({element_type(target)}, CONVERT(u{carrier}, CONVERT({carrier}, x)) ^ {top_bit});"
    )


@cache
def cast_function(source: DType, target: DType, width: int) -> Function:
    """`astype` between two different dtypes."""
    name, result = f"{type_name(source, width)}_to_{type_name(target, width)}", type_name(target, width)
    real, imaginary = ("a.x", "a.y") if source.kind == "c" else ("a", "(T)0")
    element = element_type(target)
    if target.kind == "b":
        value = f"BOOL({real} != (S)0 || {imaginary} != (S)0)"
    elif target.kind == "c":
        value = f"{result}_make(CONVERT({element}, {real}), CONVERT({element}, {imaginary}))"
    elif target.char == "e":
        # A double is rounded once, straight to half.
        exact = real if real_dtype(source).kind == "f" else f"CONVERT(float, {real})"
        body = f"ushort bits[WIDTH]; HALF_STORE({exact}, (half *)bits); return HALF_LOAD((half *)bits);"
        return Function(name, _define(name, (source,), target, source, width, body))
    elif target.kind in "iu" and source.kind in "fc":
        return Function(
            name, _define(name, (source,), target, source, width, _to_integer(real, source, target))
        )
    elif {source.kind, target.kind} == {"i", "u"} and target.itemsize > source.itemsize:
        # NVIDIA's assembler extends the sign of a uint that becomes a long, if that is shifted and added.
        wider = element_type(np.dtype(f"{source.kind}{target.itemsize}"))
        value = f"AS({element}, CONVERT({wider}, a))"
    else:
        value = f"CONVERT({element}, {real})"
    return Function(name, _define(name, (source,), target, source, width, f"return {value};"))


def _by_kind(table: dict[str, str], loop: Loop) -> str | None:
    exact = table.get(",".join(dtype.kind for dtype in loop.inputs))
    kind = loop.inputs[loop.op.typed_by].kind
    return exact or next(
        (value for kinds, value in table.items() if kind in kinds and "," not in kinds), None
    )


@lru_cache(CACHE_SIZE)
def loop_function(loop: Loop, width: int) -> Function:
    """A loop's operation, on operands that already have its dtypes."""
    op, typed = loop.op, loop.inputs[loop.op.typed_by]
    expression = _by_kind(op.code, loop)
    if expression is None:
        raise TypeError(f"{op.name} has no kernel for {', '.join(map(str, loop.inputs))}")
    user = expression if isinstance(expression, UserCall) else None
    name = "_".join(
        [user.symbol if user else op.name, *(type_name(dtype, width) for dtype in (*loop.inputs, loop.dtype))]
    )
    result = type_name(loop.dtype, width)
    if isinstance(expression, Lanes) and width > 1:
        scalar = loop_function(loop, 1)
        operands = list(zip(ascii_lowercase, loop.inputs, strict=False))
        body = "".join(
            f"{type_name(d)} {v}s[WIDTH]; {type_name(d, width)}_unpack({v}, {v}s); " for v, d in operands
        )
        body += f"{type_name(loop.dtype)} results[WIDTH]; "
        body += f"EACH_LANE(l) results[l] = {scalar.name}({', '.join(f'{v}s[l]' for v, _ in operands)}); "
        body += f"return {result}_pack(results);"
        return Function(name, (*scalar.parts, *_define(name, loop.inputs, loop.dtype, typed, width, body)))
    files = (_by_kind(op.library, loop) or "").split()
    needed = [part for file in files for part in generic_parts(file, typed, width)]
    needed += [user.definition] if user else []
    body = f"return {result}_round({expression});"
    return Function(name, (*needed, *_define(name, loop.inputs, loop.dtype, typed, width, body)))
