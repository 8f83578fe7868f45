"""`python -m gputensor --check`: the self-check of every family on the default device, as a report."""

import dataclasses
import platform
import textwrap
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from gputensor.backends.opencl.runtime import guard, verdicts
from gputensor.backends.opencl.runtime.verdicts import FAILED, NO_CASE, PASSED, Verdict
from gputensor.core.cores import cores_to_use

# Each child has a context of its own, which takes some hundreds of megabytes of a GPU.
_MOST_CHILDREN = 4


def _facts(backend: Any) -> dict[str, str]:
    device, traits = backend.queue.device, backend.traits
    return {
        "System": f"{platform.platform()}, Python {platform.python_version()}",
        "Device": f"{backend.device}, {backend.device.name} ({backend.device.kind})",
        "Platform": f"{device.platform.name}, {device.platform.version.strip()}",
        "Driver": f"{device.driver_version}, {device.opencl_c_version.strip()}",
        "Tested": "yes" if verdicts.is_tested(device, traits) else "no",
        "Traits": ", ".join(f"{name}={value}" for name, value in dataclasses.asdict(traits).items()),
    }


def _check(backend: Any, family: str) -> dict[str, Verdict]:
    """The verdict in each shape, up to the first that does not fail."""
    found = {}
    for name, traits in guard.shapes_of(backend.traits).items():
        found[name] = verdicts.check(backend.queue.device, traits, family)
        if found[name].outcome != FAILED:
            break
    return found


def print_report(backend: Any) -> bool:
    """Check each family afresh, and say whether all have passed in the usual shape."""
    for name, fact in _facts(backend).items():
        print(textwrap.fill(f"{name:<10}{fact}", 110, subsequent_indent=" " * 10))
    print(flush=True)
    families, outcomes = guard.families(), []
    workers = ThreadPoolExecutor(min(cores_to_use(), _MOST_CHILDREN))
    try:
        for family, found in zip(families, workers.map(partial(_check, backend), families), strict=True):
            lines = [
                f"{outcome}{'' if shape == 'usual' else f' in the {shape} shape'}: {detail}"
                for shape, (outcome, detail) in found.items()
            ]
            if not any(verdict.allows_kernels for verdict in found.values()):
                lines.append(guard.replacement(family))
            print(f"{family:<15}" + f"\n{'':<15}".join(lines), flush=True)
            outcomes.append(found["usual"].outcome)
    finally:
        workers.shutdown(cancel_futures=True)
    passed, used = outcomes.count(PASSED), len(outcomes) - outcomes.count(NO_CASE)
    print(f"\n{passed} of {used} families passed.")
    return passed == used
