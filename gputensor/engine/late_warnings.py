"""Giving NumPy's floating-point warning for an operation that ran in a batch, some lines after its own."""

import sys
import warnings
from functools import lru_cache
from types import CodeType
from typing import Any

from gputensor.core.sizes import CACHE_SIZE

# In the order of NumPy's flags.
_ERRORS = ("divide by zero", "overflow", "underflow", "invalid value")


@lru_cache(CACHE_SIZE)
def _module_of(filename: str) -> tuple[str | None, dict[Any, Any]]:
    """The name of a file's module, and its record of the warnings that were shown."""
    for module in [*sys.modules.values()]:
        names = object.__getattribute__(module, "__dict__") if isinstance(module, type(sys)) else {}
        if names.get("__file__") == filename:
            return names.get("__name__"), names.setdefault("__warningregistry__", {})
    return None, {}


def give(code: CodeType, instruction: int, name: str, errors: int) -> None:
    """Warn of the `errors` in the ufunc `name`, as from an instruction of some code."""
    line = next((line for _, end, line in code.co_lines() if instruction < end), None) or code.co_firstlineno
    module, shown = _module_of(code.co_filename)
    for bit, error in enumerate(_ERRORS):
        if errors >> bit & 1:
            message = f"{error} encountered in {name}"
            warnings.warn_explicit(
                message, RuntimeWarning, code.co_filename, line, module or "__main__", shown
            )
