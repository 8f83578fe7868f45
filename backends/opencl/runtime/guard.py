"""What stands between the launchers and a driver that we have not tested. A tested one has no guard.

A *family* is the kernels of one module of `primitives/`, or those of one sort of formula. For each call:

1. The family gets the first shape that passes its self-check: the device's own, then a portable one.
2. The launcher runs on a `Shaped` back end, which refuses any kernel that the driver allows a smaller
   work-group than it may be launched with. The call is then made again, in a shape with smaller groups.
3. With no shape left, or if the check cannot be made, NumPy does the work, on copies.

Each step follows from the driver and the call alone, so a warm cache gives the same bits as a cold one.
"""

import dataclasses
import importlib
import os
import pkgutil
from collections.abc import Callable
from typing import Any, TypeVar

from gputensor.backends import primitives, stand_in
from gputensor.backends.base import Primitive
from gputensor.backends.opencl.codegen.source import Parts
from gputensor.backends.opencl.runtime import verdicts
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.programs import group_sizes
from gputensor.backends.opencl.runtime.traits import PORTABLE_GROUP_SIZE, Traits
from gputensor.backends.opencl.runtime.verdicts import FAILED, UNCHECKED, Verdict
from gputensor.core.origins import give_notice
from gputensor.core.rounding import power_below
from gputensor.engine.queue import Kernel

R = TypeVar("R")

#: The families of `launchers/formulas.py`. The names of their kernels start with theirs.
FORMULAS = ("map", "permute", "reduce")
_PORTABLE_LOCAL_BYTES = 32 << 10


def families() -> list[str]:
    """Every family. A new module of primitives is one as soon as it exists."""
    found = set(FORMULAS)
    for each in pkgutil.walk_packages(primitives.__path__, f"{primitives.__name__}."):
        names = vars(importlib.import_module(each.name))
        found |= {value.family for value in names.values() if isinstance(value, Primitive)}
    return sorted(found)


def shapes_of(traits: Traits) -> dict[str, Traits]:
    """The shapes to try on a device, by name. The portable one has no PTX, and the least limits."""
    portable = dataclasses.replace(
        traits,
        nvidia=False,
        compute_capability=0,
        max_group_size=min(traits.max_group_size, PORTABLE_GROUP_SIZE),
        local_bytes=min(traits.local_bytes, _PORTABLE_LOCAL_BYTES),
    )
    return {"usual": traits} | ({"portable": portable} if traits.gpu_shaped and portable != traits else {})


def replacement(family: str) -> str:
    """What is done for a family that has passed in no shape, in words."""
    return "The plain map does their work" if family == "permute" else "NumPy does their work, on the host"


def _has_group_limits(traits: Traits) -> bool:
    """NVIDIA's driver reports 256 for every kernel, and fits each to the group that it requires."""
    return traits.gpu_shaped and not traits.nvidia


class NoShape(Exception):
    """No shape of a family's kernels can take this call."""


class GroupTooLarge(Exception):
    """The driver allows a kernel at most `args[0]` work-items in a group, and it may need more."""


class Shaped(OpenCLBackend):
    """A back end as launchers see it in one shape. Its queue, memory and programs are the real one's."""

    def __init__(self, real: OpenCLBackend, traits: Traits) -> None:
        vars(self).update(vars(real), traits=traits, empty=real.empty, plan=real.plan)
        for name in ("device", "pool", "commands", "argument_bytes", "has_float64", "works_in_place"):
            setattr(self, name, getattr(real, name))
        self._start_caches()

    def kernel(
        self, file: str, name: str, parts: Parts = (), /, *, wide: bool = False, **defines: object
    ) -> Kernel:
        kernel = super().kernel(file, name, parts, wide=wide, **defines)
        if _has_group_limits(self.traits):
            required, allowed = group_sizes(kernel, self.queue.device)
            if allowed < (required or min(self.traits.max_group_size, PORTABLE_GROUP_SIZE)):
                raise GroupTooLarge(allowed)
        return kernel


class Guard:
    """Chooses how each family runs on one back end. Its methods need the lock."""

    def __init__(self, backend: OpenCLBackend, checks: bool = True) -> None:
        self._backend, self._checks = backend, checks
        self._shaped: dict[Traits, Shaped] = {}
        self._verdicts: dict[tuple[str, Traits], Verdict] = {}
        self._chosen: dict[str, Shaped | None] = {}
        self._noticed: set[str] = set()

    def verdict(self, family: str, traits: Traits) -> Verdict:
        if not self._checks:
            return Verdict(verdicts.PASSED, "")
        if (family, traits) not in self._verdicts:
            self._verdicts[family, traits] = verdicts.verdict_on(self._backend.queue.device, traits, family)
        return self._verdicts[family, traits]

    def _in_shape(self, traits: Traits) -> Shaped:
        if traits not in self._shaped:
            self._shaped[traits] = Shaped(self._backend, traits)
        return self._shaped[traits]

    def chosen(self, family: str) -> Shaped | None:
        """The back end in the first shape that this family has passed in."""
        if family in self._chosen:
            return self._chosen[family]
        outcome, detail = self.verdict(family, self._backend.traits)
        shapes = () if outcome == UNCHECKED else shapes_of(self._backend.traits).values()
        traits = next((each for each in shapes if self.verdict(family, each).allows_kernels), None)
        self._chosen[family] = self._in_shape(traits) if traits else None
        if outcome == FAILED:
            instead = "A portable shape of them runs instead" if traits else replacement(family)
            self.notice(family, f"the {family} kernels failed their self-check: {detail}. {instead}")
        elif outcome == UNCHECKED:
            self.notice(
                UNCHECKED,
                f"the {family} kernels could not be checked, since {detail}. NumPy does the work of all "
                "that cannot be, on the host. Set GPUTENSOR_SELF_CHECK=never to run them unchecked",
            )
        return self._chosen[family]

    def attempt(self, family: str, launch: Callable[[OpenCLBackend], R], narrows: bool = True) -> R:
        """Call a launcher in the family's shape. If it `narrows`, its groups may shrink to fit."""
        shaped = self.chosen(family)
        while shaped is not None:
            try:
                return launch(shaped)
            except GroupTooLarge as refusal:
                shaped = self._narrowed(family, shaped.traits, refusal.args[0]) if narrows else None
        raise NoShape

    def _narrowed(self, family: str, traits: Traits, allowed: int) -> Shaped | None:
        narrow = dataclasses.replace(traits, max_group_size=power_below(max(allowed, 1)))
        if narrow.max_group_size < traits.max_group_size and self.verdict(family, narrow).allows_kernels:
            return self._in_shape(narrow)
        self.notice(
            family,
            f"the driver allows some {family} kernels only {allowed} work-items in a group. "
            + replacement(family),
        )
        return None

    def run(self, primitive: Primitive[..., R], _: object, /, *args: Any, **kwargs: Any) -> R:
        """A primitive's implementation."""
        try:
            return self.attempt(primitive.family, lambda shaped: primitive.launcher(shaped, *args, **kwargs))
        except NoShape:
            pass
        return stand_in.run_primitive(self._backend, primitive, args, kwargs)

    def notice(self, topic: str, text: str) -> None:
        """Warn, once for each topic."""
        if topic in self._noticed:
            return
        self._noticed.add(topic)
        # A partner back end has the `device` of the GPU that it serves, and other hardware.
        device, hardware = self._backend.device, self._backend.queue.device.name.strip()
        message = f"on {device} ({hardware}), {text}. `python -m gputensor --check` prints a report."
        give_notice(message)


def guard_for(backend: OpenCLBackend) -> Guard | None:
    """The guard that a new back end needs, if any."""
    setting = os.environ.get("GPUTENSOR_SELF_CHECK") or "untested"
    if setting not in ("untested", "always", "never"):
        raise ValueError(f"GPUTENSOR_SELF_CHECK cannot be {setting!r}; it is 'untested', 'always' or 'never'")
    if setting != "always" and verdicts.is_tested(backend.queue.device, backend.traits):
        return None
    if setting == "never":
        return Guard(backend, checks=False) if _has_group_limits(backend.traits) else None
    return Guard(backend)
