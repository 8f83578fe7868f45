"""How a reduction is shared among work-items.

That fixes the order of its arithmetic, so it depends only on the geometry and the dtype, and never on
whether the values are in memory or fused.
"""

import math
from typing import NamedTuple

from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES, Traits
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div, power_above, power_below

#: The most that one summary of one lane takes: a float64 variance.
SUMMARY_BYTES = 32

_GPU_GROUP_SIZE = 256
# Vectors that a GPU thread loads before it uses any: enough bytes in flight to fill the memory bus.
_GPU_BLOCK = 4
# Threads to aim for on each compute unit: several full waves, so that the last one matters little.
_GPU_THREADS_PER_UNIT = 8192
# Rows up to this long are a thread's work, not a team's.
_GPU_SHORT_ROW = 4
# In rows under this length, a last vector that is not full would be much of the work.
_NARROW_ROW = 12
_WARP = 32
# Past a team of this size, each thread takes twice as much of a row that is held in registers. What a team
# does together is then spread over more elements.
_GPU_SMALL_TEAM = 4
# Columns of this many elements in all take less time than a second launch would. So a work-group takes only a
# few vectors of them, and its team goes down the whole of each if that takes a few rounds.
_GPU_BRIEF = 1 << 19
_FEW_COLUMNS = 4
_BRIEF_ROUNDS = 8

# Rows up to this long are never cut into chunks, so that they can fuse with what uses them.
_WHOLE_ROW = 1 << 16
# A CPU adds this many vectors plainly between compensated flushes, as NumPy does in each of its lanes.
_CPU_ROW_BLOCK = 16
# Rows swept together: as many streams as a prefetcher and an 8-way cache can follow.
_CPU_COLUMN_BLOCK = 8
#: Vectors in a CPU's strip: a page of each row, with their states in the first-level cache.
CPU_STRIP = 64
# Elements for each CPU work-item: enough to repay its dispatch.
_CPU_RUN = 1 << 15
_CPU_TASKS_PER_UNIT = 8


class Geometry(NamedTuple):
    #: Whether vectors run along each row (`rows.cl`) or across rows (`columns.cl`).
    along_rows: bool
    width: int
    block: int
    group_size: int
    #: How many work-items share the reduced axes; a power of two.
    team: int
    #: For rows, the tasks of a work-group. For columns, its vectors.
    across: int
    #: The reduced axes are cut into `chunks` of `span` elements.
    chunks: int
    span: int
    fusable: bool = False


def _cut(length: int, chunks: int, unit: int) -> tuple[int, int]:
    """At most `chunks` chunks, and their span, which is a multiple of `unit`."""
    span = ceil_div(ceil_div(length, max(chunks, 1)), unit) * unit
    return ceil_div(length, span), span


def _gpu_rows(traits: Traits, rows: int, length: int, width: int) -> Geometry:
    usual = power_below(min(_GPU_GROUP_SIZE, traits.max_group_size))
    largest = power_below(min(traits.max_group_size, traits.local_bytes // SUMMARY_BYTES))
    whole = rows > 1 and (
        length <= _WHOLE_ROW or (rows >= 2 * traits.compute_units and length <= 4 * _WHOLE_ROW)
    )
    # Enough threads to hold the row in registers; and for a short one, a few, so that they share sectors.
    vectors, block = ceil_div(length, width), _GPU_BLOCK
    team = max(power_above(ceil_div(vectors, block)), min(4, power_above(length // (2 * width))))
    if whole and team <= largest:
        team //= 2 if team > _GPU_SMALL_TEAM else 1
        block = 2 * ceil_div(vectors, 2 * team)  # even, for fewer kinds of kernel
        usual = max(usual // 2, team)  # smaller groups pack better with so many registers each
    team = min(team, largest if whole else usual)
    wanted = 1 if whole else ceil_div(traits.compute_units * _GPU_THREADS_PER_UNIT, rows * team)
    group_size = max(team, usual)
    cut = _cut(length, wanted, team * width * block)
    return Geometry(True, width, block, group_size, team, group_size // team, *cut, fusable=whole)


def _gpu_columns(traits: Traits, rows: int, length: int, interleaved: int, width: int) -> Geometry:
    group_size, block = power_below(min(_GPU_GROUP_SIZE, traits.max_group_size)), _GPU_BLOCK
    width, is_brief = min(width, 4), rows * length <= _GPU_BRIEF
    if interleaved == 1:  # each lane is a load of its own, and a warp's loads should stay close
        width, across = min(width, 2), group_size
    elif interleaved < min(_WARP * width, group_size) and interleaved % width:
        width, across, block = 1, interleaved, 2 * _GPU_BLOCK  # so that no group straddles two runs
    else:
        across = min(ceil_div(interleaved, width), _FEW_COLUMNS if is_brief else _WARP, group_size)
    threads = traits.compute_units * _GPU_THREADS_PER_UNIT
    team = min(power_below(group_size // across), power_below(max(length // (2 * block), 1)))
    across *= group_size // (across * team)
    groups = ceil_div(rows, across * width)
    chunks = min(threads // (groups * group_size), length // (4 * team * block))
    if is_brief and length <= _BRIEF_ROUNDS * team * block:
        chunks = 1
    return Geometry(False, width, block, group_size, team, across, *_cut(length, chunks, team * block))


def _cpu(traits: Traits, rows: int, length: int, interleaved: int, width: int) -> Geometry:
    tasks = traits.compute_units * _CPU_TASKS_PER_UNIT
    if rows == 1 or (interleaved < width and length >= width):
        whole = rows > 1 and interleaved == 1 and (length <= _WHOLE_ROW or rows >= tasks)
        # Interleaved rows take turns on short chunks, which stay in the cache.
        wanted = (
            length // (_CPU_RUN // 4) if interleaved > 1 else min(ceil_div(tasks, rows), length // _CPU_RUN)
        )
        chunks, span = _cut(length, 1 if whole else wanted, width * _CPU_ROW_BLOCK)
        each = max(_CPU_RUN // (min(span, length) * interleaved), 1) * interleaved
        return Geometry(True, width, _CPU_ROW_BLOCK, 1, 1, each, chunks, span, fusable=whole)
    vectors = ceil_div(rows, width)
    # Rows that fit one block keep no states, so their strip can be as long as we like.
    across = _CPU_RUN // (width * length) if length <= _CPU_COLUMN_BLOCK else CPU_STRIP
    if interleaved * length >= _CPU_RUN // 8:  # a strip that keeps to one run has the fewest streams
        across = min(across, ceil_div(interleaved, width))
    chunks = min(tasks // ceil_div(vectors, across), length * min(rows, across * width) // _CPU_RUN)
    return Geometry(False, width, _CPU_COLUMN_BLOCK, 1, 1, across, *_cut(length, chunks, _CPU_COLUMN_BLOCK))


def plan(traits: Traits, rows: int, length: int, interleaved: int, dtype: DType) -> Geometry:
    """The plan for `rows` results of `length` values each, `interleaved` as in `Structure`."""
    if not traits.gpu_shaped:
        return _cpu(traits, rows, length, interleaved, 16 if dtype.itemsize <= 4 else 8)
    # Integers are mostly widened from something narrower, which needs as many lanes to load as many bytes.
    width = 4 if dtype.kind in "iu" and dtype.itemsize == 8 else GPU_VECTOR_BYTES // dtype.itemsize
    if rows == 1 or (interleaved == 1 and length > _GPU_SHORT_ROW):
        if length < _NARROW_ROW and length % 2 == 0 and rows > 1:  # then each is full, and aligned
            width = math.gcd(width, length)
        return _gpu_rows(traits, rows, length, width)
    return _gpu_columns(traits, rows, length, interleaved, width)
