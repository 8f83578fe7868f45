"""From a kernel's coordinates to the addresses of strided operands.

A kernel sees an array as a few groups of axes, with one flat, C-order coordinate for each group, and
works on vectors that run along the last group. How each operand moves through a group is its mode,
which is part of the kernel's structure; lengths and strides are arguments.
"""

from collections.abc import Callable, Sequence

from gputensor.engine.patterns import CONSTANT, STRIDED, UNIT, Pattern

Groups = tuple[tuple[int, ...], ...]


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
