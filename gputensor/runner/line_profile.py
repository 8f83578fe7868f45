"""`--profile`: which lines of the user's code cost time, transfers and fallbacks."""

import linecache
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from types import FrameType
from typing import Any

from gputensor.core.profiling import Profile, Timing, recording
from gputensor.runner.importlib_bootstrap import UserCode

# The slowest lines are shown, and so is any other that fell back or made over this share of the transfers.
_SLOWEST = 20
_SHARE_OF_TRANSFERS = 0.01
_SOURCE_WIDTH = 70

#: A file's name and a line number.
_Line = tuple[str, int]


class LineProfile(Profile):
    """Charges everything to the innermost line of the user's code that is running in this thread.

    A pending value costs the line that computes it, and a kernel's time is also that of the line that waits.
    """

    def __init__(self, user: UserCode) -> None:
        super().__init__()
        self._user = user
        self._is_users: dict[str, bool] = {}
        #: The line that each of the user's frames has reached. The first entry stands for none.
        self._stack: list[_Line] = [("", 0)]
        self._since = perf_counter()
        self._wall: defaultdict[_Line, float] = defaultdict(float)
        self._lines: defaultdict[_Line, Profile] = defaultdict(Profile)

    def _record_launch(self, name: str, timing: Timing) -> None:
        super()._record_launch(name, timing)
        self._lines[self._stack[-1]]._record_launch(name, timing)

    def _record_compile(self) -> None:
        super()._record_compile()
        self._lines[self._stack[-1]]._record_compile()

    def _record_transfer(self, to_host: int, to_device: int) -> None:
        super()._record_transfer(to_host, to_device)
        self._lines[self._stack[-1]]._record_transfer(to_host, to_device)

    def _record_fallback(self, name: str) -> None:
        super()._record_fallback(name)
        self._lines[self._stack[-1]]._record_fallback(name)

    def _charge(self) -> None:
        now = perf_counter()
        self._wall[self._stack[-1]] += now - self._since
        self._since = now

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        file = frame.f_code.co_filename
        if (is_users := self._is_users.get(file)) is None:
            is_users = self._user.includes(frame.f_globals)
            if not file.startswith("<"):  # a name that any module's generated code may have
                self._is_users[file] = is_users
        if not is_users:
            return None
        self._charge()
        self._stack.append((file, frame.f_lineno))
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._charge()
        if event == "return":
            self._stack.pop()
        elif event == "line":
            self._stack[-1] = frame.f_code.co_filename, frame.f_lineno
        return self._on_line

    def _row(self, line: _Line) -> tuple[str, ...]:
        (file, number), costs = line, self._lines[line]
        fallbacks = ", ".join(f"{name} ({count})" for name, count in Counter(costs.fallbacks).items())
        times = (self._wall[line], costs._device_seconds())
        counts = (costs.launches, costs.compiles, costs.bytes_to_device, costs.bytes_to_host)
        return (
            *(f"{seconds * 1e3:,.1f}" if seconds else "" for seconds in times),
            *(f"{count:,}" if count else "" for count in counts),
            fallbacks,
            f"{file.removeprefix(os.path.join(self._user.folder, ''))}:{number}",
            linecache.getline(file, number).strip()[:_SOURCE_WIDTH],
        )

    def _stands_out(self, costs: Profile) -> bool:
        moved, in_all = (each.bytes_to_device + each.bytes_to_host for each in (costs, self))
        return bool(costs.fallbacks) or moved > _SHARE_OF_TRANSFERS * in_all

    def __str__(self) -> str:
        ranked = sorted((line for line in self._wall if line[1]), key=lambda line: -self._wall[line])
        shown = ranked[:_SLOWEST] + [
            line for line in ranked[_SLOWEST:] if self._stands_out(self._lines[line])
        ]
        numbers = ("wall ms", "device ms", "launches", "compiles", "bytes to device", "bytes to host")
        rows = [(*numbers, "fallbacks", "line", ""), *map(self._row, shown)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        aligns = [str.rjust] * len(numbers) + [str.ljust] * 3
        table = (
            "  ".join(align(cell, width) for align, cell, width in zip(aligns, row, widths, strict=True))
            for row in rows
        )
        return "\n".join([*map(str.rstrip, table), "", super().__str__()])


@contextmanager
def printed_profile(user: UserCode) -> Iterator[None]:
    """Profile this thread within the block, and print the table to stderr however it ends."""
    profile, process, before = LineProfile(user), os.getpid(), sys.gettrace()
    with recording(profile):
        sys.settrace(profile._on_call)
        try:
            yield
        finally:
            sys.settrace(before)
            if os.getpid() == process:
                print(f"\n{profile}", file=sys.__stderr__)
