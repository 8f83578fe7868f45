"""Times what `python -m gputensor` costs Python code that uses no arrays."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks import report

SCRIPT = Path(__file__).with_name("plain_python.py")
# The two take turns, so that a busy spell of the machine falls on both.
TURNS = 5


def run(*runner: str) -> dict[str, Any]:
    done = subprocess.run([sys.executable, *runner, SCRIPT], capture_output=True, check=True)
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="rewrite the table in docs/performance.md")
    options = parser.parse_args()
    ours, theirs = zip(*[(run("-m", "gputensor"), run()) for _ in range(TURNS)], strict=True)
    times = {}
    for name, (want, _) in theirs[0].items():
        if any(each[name][0] != want for each in ours):
            raise SystemExit(f"{name}: the runner changes the result")
        times[name] = min(each[name][1] for each in ours) * 1e3, min(each[name][1] for each in theirs) * 1e3
    print(text := report.speed_ups(["A loop of", "Speed-up", "Under the runner, ms", "Plain"], times))
    if options.write:
        report.replace_section("runner", text)


if __name__ == "__main__":
    main()
