"""How strided operands move as a kernel walks over groups of axes. `codegen/addressing.py` writes that down.

Each group's axes are merged wherever every operand walks them evenly. What is left splits in two. The
*pattern* is part of the kernel's source, and the lengths and strides are its arguments. So a new size needs
only this.
"""

from gputensor.engine.layout cimport MAX_AXES, Layout

from collections import namedtuple

# What one step of the coordinate does to the address, along the last group's fastest axis.
CONSTANT, UNIT, STRIDED = "constant", "unit", "strided"
#: An operand in one group. It is `linear` if its address is a multiple of the flat coordinate.
Mode = namedtuple("Mode", "linear step")
#: Each group's rank once merged, and each operand's mode in each group.
Pattern = namedtuple("Pattern", "ranks modes")

cdef list MODES = [Mode(linear, step) for linear in (False, True) for step in (CONSTANT, UNIT, STRIDED)]


cpdef tuple magic_for(object divisor):
    """The multiplier, as a signed int, and the shift that divide by `divisor` (Granlund and Montgomery)."""
    shift = (divisor - 1).bit_length()
    cdef unsigned multiplier = (((((<object>1) << shift) - divisor) << 32) // divisor + 1) & 0xFFFFFFFFU
    return <int>multiplier, shift


def analyse(shape, layouts, groups):
    """The pattern of these layouts, and the values of its parameters."""
    cdef Py_ssize_t lengths[MAX_AXES]
    # For each merged axis, the fastest of those that it was made from.
    cdef int fastest[MAX_AXES]
    cdef Py_ssize_t length, step, total = 1
    cdef int axis, place, rank, kind
    cdef bint joins, is_linear
    cdef Layout layout
    cdef list operands = list(layouts), ranks = [], values = [], modes = [[] for _ in operands]
    for layout in operands:
        if (<Layout?>layout).ndim != len(shape):
            raise ValueError(f"{layout} does not have the shape {shape}")
    for number, axes in enumerate(groups):
        rank, total = 0, 1
        for axis in axes:
            if not 0 <= axis < len(shape) or rank == MAX_AXES:
                raise ValueError(f"{axes} are not axes of {shape}")
            if (length := shape[axis]) == 1:
                continue
            joins, total = rank > 0, total * length
            for layout in operands:
                joins = joins and layout.steps[fastest[rank - 1]] == layout.steps[axis] * length
            rank += not joins
            lengths[rank - 1], fastest[rank - 1] = length * (lengths[rank - 1] if joins else 1), axis
        ranks.append(max(rank, 1))
        for place in range(1, rank):
            values.append(lengths[place])
            values += magic_for(max(lengths[place], 1))
        for own, layout in zip(modes, operands):
            is_linear = True
            for place in range(1, rank):
                is_linear &= layout.steps[fastest[place - 1]] == layout.steps[fastest[place]] * lengths[place]
            # A group of one element takes the commonest mode, so that it needs no kernel of its own.
            step = layout.steps[fastest[rank - 1]] if rank else 1
            kind = step if 0 <= step <= 1 and number == len(groups) - 1 else 2
            (<list>own).append(MODES[3 * is_linear + kind])
            for place in range(0 if is_linear else rank - 1):
                values.append(layout.steps[fastest[place]])
            if kind == 2:
                values.append(step)
    values.append(total)
    return tuple.__new__(Pattern, (tuple(ranks), tuple([tuple(own) for own in modes]))), values
