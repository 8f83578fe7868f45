"""The vocabulary that every layer shares: dtypes, layouts, storages, operations and formulas."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Old scripts reach into `np.core`, whose name this package has taken."""
        if name.startswith("_") or find_spec(f"{__name__}.{name}"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("numpy.core"), name)
