"""`--profile`: which lines of the user's code cost time, transfers and fallbacks."""

import linecache
import operator
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from types import FrameType
from typing import Any

from gputensor.core.profiling import Profile, Timing, active_profiles, recording
from gputensor.engine import gates, hooks, thrift
from gputensor.engine.boundary import find_tag
from gputensor.engine.marks import activity
from gputensor.runner.verdict import Activity, Line, Verdict

# The slowest lines are shown, and so is any other that fell back or made over this share of the transfers.
_SLOWEST = 20
_SHARE_OF_TRANSFERS = 0.01
_SOURCE_WIDTH = 70


class LineProfile(Profile):
    """Charges everything to the innermost line of the user's code that is running in this thread.

    A pending value costs the line that computes it, and a kernel's time is also that of the line that waits.
    """

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder = folder
        #: For each of the user's frames, how many calls of libraries it is in.
        self._crossings = [0]
        self._verdict = Verdict()
        #: What has happened since the time was last charged.
        self._has_used_device = self._has_fallen_back = False
        self._compiling = 0.0
        self._counts = activity(), len(sys.modules)
        #: The line that each of the user's frames has reached. The first entry stands for none.
        self._stack: list[Line] = [("", 0)]
        self._since = perf_counter()
        self._wall: defaultdict[Line, float] = defaultdict(float)
        self._lines: defaultdict[Line, Profile] = defaultdict(Profile)

    def _record_launch(self, name: str, timing: Timing) -> None:
        super()._record_launch(name, timing)
        self._lines[self._stack[-1]]._record_launch(name, timing)
        self._has_used_device = True

    def _record_wait(self) -> None:
        self._has_used_device = True

    def _record_preparing(self, seconds: float) -> None:
        self._compiling += seconds

    def _record_compile(self) -> None:
        super()._record_compile()
        self._lines[self._stack[-1]]._record_compile()

    def _record_transfer(self, to_host: int, to_device: int) -> None:
        super()._record_transfer(to_host, to_device)
        self._lines[self._stack[-1]]._record_transfer(to_host, to_device)
        self._has_used_device = True

    def _record_fallback(self, name: str) -> None:
        super()._record_fallback(name)
        self._lines[self._stack[-1]]._record_fallback(name)
        self._has_fallen_back = True

    def _activity(self, has_used_arrays: bool, has_imported: bool) -> Activity:
        if self._crossings[-1]:
            return Activity.LIBRARIES
        if self._has_fallen_back or self._has_used_device:
            return Activity.FALLBACKS if self._has_fallen_back else Activity.DEVICE
        if has_used_arrays:
            return Activity.SMALL_ARRAYS
        return Activity.IMPORTS if has_imported else Activity.PYTHON

    def _charge(self) -> None:
        seconds, line = perf_counter() - self._since, self._stack[-1]
        before, self._counts = self._counts, (activity(), len(sys.modules))
        self._wall[line] += seconds
        compiling = min(self._compiling, seconds)
        self._verdict.add(Activity.COMPILING, line, compiling)
        self._verdict.add(self._activity(*map(operator.ne, before, self._counts)), line, seconds - compiling)
        self._has_used_device, self._has_fallen_back, self._compiling = False, False, 0.0
        self._since = perf_counter()

    def _on_crossing(self, is_entering: bool) -> None:
        if self in active_profiles():
            self._charge()
            self._crossings[-1] += 1 if is_entering else -1

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if find_tag(frame.f_code) is None:
            return None
        self._charge()
        self._stack.append((frame.f_code.co_filename, frame.f_lineno))
        self._crossings.append(0)
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._charge()
        if event == "return":
            self._stack.pop()
            self._crossings.pop()
        elif event == "line":
            self._stack[-1] = frame.f_code.co_filename, frame.f_lineno
        return self._on_line

    def _name(self, line: Line) -> str:
        return f"{line[0].removeprefix(os.path.join(self._folder, ''))}:{line[1]}"

    def _row(self, line: Line) -> tuple[str, ...]:
        (file, number), costs = line, self._lines[line]
        fallbacks = ", ".join(f"{name} ({count})" for name, count in Counter(costs.fallbacks).items())
        times = (self._wall[line], costs._device_seconds())
        counts = (costs.launches, costs.compiles, costs.bytes_to_device, costs.bytes_to_host)
        return (
            *(f"{seconds * 1e3:,.1f}" if seconds else "" for seconds in times),
            *(f"{count:,}" if count else "" for count in counts),
            fallbacks,
            self._name(line),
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
        return "\n".join([*map(str.rstrip, table), "", super().__str__(), "", self._verdict.text(self._name)])


@contextmanager
def printed_profile(folder: str) -> Iterator[None]:
    """Profile this thread within the block, and print the table to stderr however it ends."""
    profile, process, before = LineProfile(folder), os.getpid(), sys.gettrace()
    hooks.load_functions()
    thrift.end()  # or a short program would show nothing of what the device can do for it
    with recording(profile):
        gates.observe(profile._on_crossing)
        sys.settrace(profile._on_call)
        try:
            yield
        finally:
            sys.settrace(before)
            gates.observe(None)
            if os.getpid() == process:
                print(f"\n{profile}", file=sys.__stderr__)
