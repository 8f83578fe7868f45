"""From a kernel's coordinates to the addresses of strided operands.

A kernel sees an array as a few groups of axes, with one flat, C-order coordinate for each group, and
works on vectors that run along the last group. How each operand moves through a group is its mode,
which is part of the kernel's structure; lengths and strides are arguments.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gputensor.engine.aliases import Shape
from gputensor.engine.layout import Layout, collapse

Groups = tuple[tuple[int, ...], ...]

# What one step of the coordinate does to the address, along the last group's fastest axis.
CONSTANT, UNIT, STRIDED = "constant", "unit", "strided"


class Mode(NamedTuple):
    #: Whether the address is a multiple of the flat coordinate, so that it needs no division.
    linear: bool
    step: str


class Pattern(NamedTuple):
    """The structure of an access: each group's collapsed rank, and each operand's mode in each group."""

    ranks: tuple[int, ...]
    modes: tuple[tuple[Mode, ...], ...]


def magic_for(divisor: int) -> tuple[int, int]:
    """The multiplier, as a signed int, and the shift that divide by `divisor` (Granlund and Montgomery)."""
    shift = (divisor - 1).bit_length()
    multiplier = ((1 << 32) * ((1 << shift) - divisor) // divisor + 1) & 0xFFFFFFFF
    return multiplier - (multiplier >> 31 << 32), shift


def analyse(shape: Shape, layouts: Sequence[Layout], groups: Groups) -> tuple[Pattern, list[int]]:
    """The pattern of these layouts, and the values of `Addressing.parameters` for it."""
    ranks, modes, values = [], [[] for _ in layouts], []  # type: list[int], list[list[Mode]], list[int]
    length = 1
    for number, axes in enumerate(groups):
        last = number == len(groups) - 1
        lengths, strides = collapse(
            tuple(shape[a] for a in axes), [tuple(x.strides[a] for a in axes) for x in layouts]
        )
        ranks.append(max(len(lengths), 1))
        for inner in lengths[1:]:
            values += [inner, *magic_for(max(inner, 1))]
        for operand, own in zip(modes, strides, strict=True):
            linear = len(collapse(lengths, [own])[0]) <= 1
            # A group of one element takes the commonest mode, so that it needs no kernel of its own.
            fastest = own[-1] if own else 1
            step = {0: CONSTANT, 1: UNIT}.get(fastest, STRIDED) if last else STRIDED
            operand.append(Mode(linear, step))
            values += [*(() if linear else own[:-1]), *([fastest] if step == STRIDED else [])]
        length = 1
        for each in lengths:
            length *= each
    return Pattern(tuple(ranks), tuple(map(tuple, modes))), [*values, length]


class Addressing:
    """Writes the address arithmetic for a pattern. Operand `k` starts at the parameter `<name>_offset<k>`."""

    def __init__(self, name: str, pattern: Pattern, width: int) -> None:
        self._name, self._pattern, self._width = name, pattern, width
        self._last = len(pattern.ranks) - 1
        #: The coordinates that generated functions take.
        self.coordinates = [f"i{group}" for group in range(len(pattern.ranks))]
        self.declared = ", ".join(f"idx_t {each}" for each in self.coordinates)
        #: The names of the `idx_t` parameters.
        self.parameters: list[str] = []
        for group, rank in enumerate(pattern.ranks):
            for axis in range(1, rank):
                self.parameters += [f"{name}_{what}{group}_{axis}" for what in ("length", "magic", "shift")]
            for operand, modes in enumerate(pattern.modes):
                axes = [] if modes[group].linear else list(range(rank - 1))
                axes += [rank - 1] if modes[group].step == STRIDED else []
                self.parameters += [self._stride(operand, group, axis) for axis in axes]
        self.parameters.append(f"{name}_length")

    def _stride(self, operand: int, group: int, axis: int) -> str:
        return f"{self._name}_stride{operand}_{group}_{axis}"

    def _step(self, operand: int, group: int) -> str:
        step = self._pattern.modes[operand][group].step
        return {CONSTANT: "0", UNIT: "1"}.get(step) or self._stride(
            operand, group, self._pattern.ranks[group] - 1
        )

    def _split(self, group: int, flat: str, width: int) -> list[str]:
        """Statements that turn a flat coordinate into `<flat>_<axis>` for each collapsed axis."""
        kind, rest, lines = f"idx{width}_t", flat, []
        for axis in range(self._pattern.ranks[group] - 1, 0, -1):
            length, magic, shift = (
                f"{self._name}_{what}{group}_{axis}" for what in ("length", "magic", "shift")
            )
            above = f"{flat}_0" if axis == 1 else f"{flat}_above{axis}"
            lines.append(f"{kind} {above} = divide{width}({rest}, {length}, {magic}, {shift});")
            lines.append(f"{kind} {flat}_{axis} = {rest} - {above} * {length};")
            rest = above
        return lines

    def _distance(self, operand: int, group: int, flat: str) -> str:
        rank = self._pattern.ranks[group]
        if self._pattern.modes[operand][group].linear:
            return f"{flat} * {self._step(operand, group)}"
        terms = [f"{flat}_{axis} * {self._stride(operand, group, axis)}" for axis in range(rank - 1)]
        return " + ".join([*terms, f"{flat}_{rank - 1} * {self._step(operand, group)}"])

    def body(
        self, operands: Sequence[int], run: Callable[[int, str, str], str], lanes: Callable[[int, str], str]
    ) -> str:
        """Statements that reach one vector of each of these operands.

        `run(operand, address, step)` writes the statement for a vector whose lanes are evenly spaced,
        and `lanes(operand, addresses)` for one that wraps around an axis or passes the end. Lanes past
        the end have the address of the last element.
        """
        last, width, name = self._last, self._width, self._name
        flat = self.coordinates[last]
        lines = [line for group, own in enumerate(self.coordinates) for line in self._split(group, own, 1)]
        for k in operands:
            outer = [self._distance(k, group, self.coordinates[group]) for group in range(last)]
            lines.append(f"idx_t base{k} = {' + '.join([f'{name}_offset{k}', *outer])};")
        inner = self._pattern.ranks[last] - 1
        for linear in (True, False):
            chosen = [k for k in operands if self._pattern.modes[k][last].linear == linear]
            even = [run(k, f"base{k} + {self._distance(k, last, flat)}", self._step(k, last)) for k in chosen]
            if width == 1 or not chosen:
                lines += even
                continue
            fits = (
                f"{flat} + {width} <= {name}_length"
                if linear
                else f"{flat}_{inner} + {width} <= {name}_length{last}_{inner}"
            )
            uneven = [f"idx{width}_t j = min({flat} + LANES{width}, (idx{width}_t)({name}_length - 1));"]
            uneven += [] if linear else self._split(last, "j", width)
            uneven += [lanes(k, f"base{k} + {self._distance(k, last, 'j')}") for k in chosen]
            lines += [f"if ({fits}) {{", *even, "} else {", *uneven, "}"]
        return "\n    ".join(lines)
