"""Launches `ufunc.at`. A CPU goes in order; a GPU takes one of the three `scatter/fold_*.cl`."""

from functools import cache
from typing import Any

import numpy as np

from gputensor.backends.opencl.codegen.functions import cast_function, loop_function
from gputensor.backends.opencl.codegen.source import Parts, element_type, type_name
from gputensor.backends.opencl.launchers.scatter import Scatter
from gputensor.backends.opencl.launchers.walks import Tally, filled, plan_tally
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.primitives.scatter import scatter_fold
from gputensor.backends.primitives.sort import argsort
from gputensor.core.dtypes import INT64, DType, real_dtype
from gputensor.core.operation import Loop
from gputensor.core.rounding import ceil_div
from gputensor.engine.formula import NARROW_LIMIT, Formula
from gputensor.engine.plan import run_formula
from gputensor.engine.storage import View

_SIGNS: dict[Any, int] = {np.add: 1, np.subtract: -1}
_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)
_IDEMPOTENT = (*_EXTREMES, np.bitwise_and, np.bitwise_or, np.logical_and, np.logical_or)
# Fixed-point sums take 20 bytes for each element of the rows. Past this many elements, and past the
# number of values, few rows are named often and sorting is cheaper.
_SMALL_TABLE = 1 << 20
# A limb is no wider than a double's fraction, so that it converts exactly.
_MAX_LIMB_BITS = 52
_WORD_BYTES = 4


@cache
def _fold_parts(loop: Loop, dtype: DType, width: int) -> Parts:
    """FOLD(old, value): the loop, from and to the rows' dtype."""
    function = loop_function(loop, width)
    parts = list(function.parts)

    def converted(text: str, source: DType, target: DType) -> str:
        if source == target:
            return text
        cast = cast_function(source, target, width)
        parts.extend(cast.parts)
        return f"{cast.name}({text})"

    # An atomic hands over the stored byte of a bool, which may be any.
    old = f"min(old, ({type_name(dtype, width)})1)" if dtype.kind == "b" else "old"
    operands = [converted(old, dtype, loop.inputs[0]), "value"][: len(loop.inputs)]
    result = converted(f"{function.name}({', '.join(operands)})", loop.dtype, dtype)
    return (*parts, f"#define FOLD(old, value) {result}")


def _walk(call: Scatter, tally: Tally, slots: int) -> list[Any]:
    """The first arguments of each kernel that walks the values."""
    return [*call.inputs, call.access.count, call.access.columns, slots, tally.spread]


def _fold_atomic(call: Scatter, fold: Parts, sign: int) -> None:
    backend, access, rows = call.backend, call.access, call.rows
    size = access.count * access.columns
    # Only sums meet in local memory. The others soon stop changing anything, and so need few atomics.
    tally = plan_tally(backend, size, rows.size if sign else size + 1, 8)
    kernel = backend.kernel(
        "scatter/fold_atomic.cl",
        "fold_atomic",
        (*access.parts, *access.at.parts, *fold),
        wide=call.wide,
        ELEMENT=element_type(rows.dtype),
        RAW=element_type(np.dtype(f"u{rows.dtype.itemsize}")),
        BYTES=rows.dtype.itemsize,
        SIGN=sign,
        IS_REAL=rows.dtype.kind == "f",
        SINGLE=access.columns == 1,
        **tally.defines,
    )
    arguments = *_walk(call, tally, rows.size), *access.at.args(Formula.of(rows)), rows.storage.mem
    backend.launch(kernel, tally.groups, tally.group_size, *arguments)


def _fold_fixed(call: Scatter, fold: Parts, dtype: DType) -> None:
    backend, access, rows = call.backend, call.access, call.rows
    parts = dtype.itemsize // real_dtype(dtype).itemsize
    slots, bits = rows.size * parts, min(62 - access.count.bit_length(), _MAX_LIMB_BITS)
    tally = plan_tally(backend, access.count * access.columns, slots, 16)
    find_scales, add_limbs, round_sums = (
        backend.kernel(
            "scatter/fold_fixed.cl",
            name,
            (*access.parts, *access.out.parts, *access.old.parts, *fold),
            wide=call.wide or 2 * slots >= NARROW_LIMIT,
            PART=element_type(dtype),
            PARTS=parts,
            SINGLE=access.columns == 1,
            **tally.defines,
        )
        for name in ("find_scales", "add_limbs", "round_sums")
    )
    scales, limbs = filled(backend, slots, np.int32(0)), filled(backend, 2 * slots, np.int64(0))
    walk, sums = _walk(call, tally, slots), (scales.storage.mem, limbs.storage.mem, bits)
    backend.launch(find_scales, tally.groups, tally.group_size, *walk, scales.storage.mem)
    backend.launch(add_limbs, tally.groups, tally.group_size, *walk, *sums)
    arguments = *call.old_and_new(), access.columns, slots, *sums
    backend.launch(round_sums, ceil_div(rows.size, call.group_size), call.group_size, *arguments)


def _fold_sorted(call: Scatter, fold: Parts, values: Formula) -> None:
    backend, access = call.backend, call.access
    index, order = backend.empty(call.index.shape, INT64), backend.empty((access.count,), INT64)
    run_formula(backend, call.index, [index])
    argsort(backend, Formula.of(index.strided(order.shape, (1,))), order)
    parts = (*access.value.parts, *access.out.parts, *access.old.parts, *fold)
    backend.launch(
        backend.kernel("scatter/fold_sorted.cl", "fold_sorted", parts, wide=call.wide),
        ceil_div(access.count * access.columns, call.group_size),
        call.group_size,
        *access.value.args(values),
        *call.old_and_new(),
        index.storage.mem,
        order.storage.mem,
        access.count,
        access.columns,
    )


@scatter_fold.opencl
def _scatter_fold(backend: OpenCLBackend, rows: View, index: Formula, values: Formula, loop: Loop) -> None:
    call = Scatter(backend, rows, index, values, vectors=not backend.traits.gpu_shaped)
    dtype, ufunc = rows.dtype, loop.op.numpy
    fold = _fold_parts(loop, dtype, call.access.width)
    if not backend.traits.gpu_shaped:
        return call.in_order(False, fold)
    sign, kinds = _SIGNS.get(ufunc, 0), {dtype.kind, loop.dtype.kind}
    # Rounding to float16 after every step changes a sum far more than its order does.
    floats = kinds in ({"f"}, {"c"}) and dtype.char != "e"
    exact = dtype.kind in "biu" and loop.inputs == (dtype, dtype)
    idempotent = (exact and (ufunc in _IDEMPOTENT or (ufunc is np.add and kinds == {"b"}))) or (
        floats and kinds == {"f"} and ufunc in _EXTREMES
    )
    # An atomic takes the whole word around a narrow element, and another library's buffer may end within one.
    in_words = rows.storage.mem.size % _WORD_BYTES == 0
    if sign and kinds <= {"i", "u"} and in_words:
        _fold_atomic(call, fold, sign)
    elif idempotent and in_words and (dtype.itemsize < 8 or backend.traits.has_wide_atomics):
        _fold_atomic(call, fold, 0)
    elif sign and floats and rows.size <= max(call.access.count * call.access.columns, _SMALL_TABLE):
        _fold_fixed(call, fold, loop.dtype)
    else:
        _fold_sorted(call, fold, values)
