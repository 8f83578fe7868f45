"""Going between NumPy's modules and objects, and the drop-in's."""

import importlib
import sys
from types import ModuleType
from typing import Any

import numpy as np

from gputensor.engine.marks import Marking
from gputensor.namespace.exports import DROP_IN_MODULES
from gputensor.namespace.wrapping import StandIn


def counterpart(name: str) -> ModuleType:
    """The drop-in's module for one of NumPy's, which has been imported. It may be that very module."""
    suffix = name.removeprefix("numpy")
    return importlib.import_module(f"gputensor.{name}") if suffix in DROP_IN_MODULES else sys.modules[name]


def original_of(value: Any) -> Any:
    """NumPy's own module, function or class, for one of the drop-in's. Anything else passes through."""
    if type(value) is Marking:
        return value.original
    if isinstance(value, StandIn) and "stands_for" in vars(value):
        return value.stands_for[0]
    if type(value) is ModuleType and (name := getattr(value.__spec__, "name", "")).startswith("gputensor."):
        suffix = name.removeprefix("gputensor").removeprefix(".numpy")
        if suffix in DROP_IN_MODULES and sys.modules.get(f"gputensor.numpy{suffix}") is value:
            return importlib.import_module(f"{np.__name__}{suffix}")
    return value
