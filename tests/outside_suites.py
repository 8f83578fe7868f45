"""Judging a run of NumPy's or SciPy's own tests by a list of the failures that are expected.

In such a list a reason comes first, and its tests are indented below it.
"""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree


class Outcome(NamedTuple):
    #: Such as `lib/io::TestSavezLoad::test_big_arrays`.
    test: str
    #: "passed", "skipped" or "failed". What the suite itself expects to fail counts as skipped.
    kind: str
    message: str = ""


class Expectation(NamedTuple):
    """A line of such a list, with the reason that it stands under."""

    reason: str
    name: str
    is_only_on_device: bool

    def covers(self, test: str) -> bool:
        """`*` is any text, and a test's name stands for all of its parameters."""
        pattern = ".*".join(map(re.escape, self.name.split("*"))) + r"(\[.*\])?"
        return re.fullmatch(pattern, test, re.DOTALL) is not None


def read_expected(file: Path, on_device: bool = True) -> list[Expectation]:
    expected, reason = [], ""
    for line in file.read_text().splitlines():
        if match := re.fullmatch(r" +(device )?(.+)", line):
            expected.append(Expectation(reason, match[2], bool(match[1])))
        elif line and not line.startswith("#"):
            reason = line
    return [each for each in expected if on_device or not each.is_only_on_device]


def outcome_of(file: str, case: ElementTree.Element) -> Outcome:
    classes = case.get("classname", "").partition(f"test_{file.rpartition('/')[2]}")[2].split(".")[1:]
    test = "::".join([file, *classes, case.get("name", "")])
    for problem in (*case.findall("failure"), *case.findall("error")):
        return Outcome(test, "failed", problem.get("message", ""))
    return Outcome(test, "passed" if case.find("skipped") is None else "skipped")


def rate(outcomes: list[Outcome]) -> str:
    counts = Counter(outcome.kind for outcome in outcomes)
    ran = counts["passed"] + counts["failed"]
    return f"{counts['passed']:,} of {ran:,} pass ({counts['passed'] / max(ran, 1):.2%})"


def summarise(outcomes: list[Outcome], expected: list[Expectation], library: str) -> bool:
    """Print the failures by reason, and say whether each had one."""
    reasons, unexpected = Counter[str](), []
    for outcome in outcomes:
        if outcome.kind == "failed":
            if reason := next((each.reason for each in expected if each.covers(outcome.test)), None):
                reasons[reason] += 1
            else:
                unexpected.append(outcome)
    for reason, count in reasons.most_common():
        print(f"{count:6,}  {reason}")
    for each in expected:
        start = each.name.partition("*")[0]
        if {x.kind for x in outcomes if x.test.startswith(start) and each.covers(x.test)} == {"passed"}:
            print(f"Listed as failing, but passes: {each.name}")
    for outcome in unexpected:
        print(f"UNEXPECTED {outcome.test}: {' '.join(outcome.message.split())[:200]}")
    print(f"{library}: {rate(outcomes)}; {len(unexpected):,} unexpected failures")
    return not unexpected
