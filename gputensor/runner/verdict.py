"""The last lines of `--profile`: where the time went, and the one change that would help most."""

from collections import defaultdict
from collections.abc import Callable
from enum import Enum

#: A file's name and a line number.
Line = tuple[str, int]


class Activity(Enum):
    """What a program spends time on, and what to do if that is the most. `{}` is its costliest line."""

    DEVICE = "on the device", "Most of it is at {}. Work in float32 there if that is accurate enough."
    SMALL_ARRAYS = (
        "in small arrays",
        "Replace the many small operations around {} by a few on whole arrays, which can run as kernels.",
    )
    LIBRARIES = (
        "in libraries",
        "A library runs at its usual speed. Call it less often at {}, or write that step in NumPy.",
    )
    COMPILING = (
        "in compiling",
        "Run the program again, since kernels are kept on disk. Without --profile, little work starts no "
        "driver.",
    )
    FALLBACKS = (
        "in fallbacks",
        "The function at {} has no kernel, so it runs in NumPy. Call it less often, or on less data.",
    )
    IMPORTS = "in imports", "Import less at {}, or give the program more work to do in one run."
    PYTHON = "in plain Python", "The code around {} touches no array. Write it with whole arrays."


_ALWAYS_SHOWN = (Activity.DEVICE, Activity.SMALL_ARRAYS, Activity.LIBRARIES, Activity.COMPILING)
_LEAST_SHOWN = 0.005


class Verdict:
    def __init__(self) -> None:
        self._seconds: dict[Activity, defaultdict[Line, float]] = {
            each: defaultdict(float) for each in Activity
        }

    def add(self, activity: Activity, line: Line, seconds: float) -> None:
        if line[1]:
            self._seconds[activity][line] += seconds

    def text(self, name_of: Callable[[Line], str]) -> str:
        totals = {activity: sum(lines.values()) for activity, lines in self._seconds.items()}
        if not (whole := sum(totals.values())):
            return "Verdict: none of the program's own lines ran."
        shown = [each for each in Activity if each in _ALWAYS_SHOWN or totals[each] >= _LEAST_SHOWN * whole]
        shares = ", ".join(f"{totals[each] / whole:.0%} {each.value[0]}" for each in shown)
        most = max(totals, key=totals.__getitem__)
        advice = most.value[1].format(name_of(max(self._seconds[most], key=self._seconds[most].__getitem__)))
        return f"Verdict: of {whole:,.2f} s, {shares}.\nWhat would help most: {advice}"
