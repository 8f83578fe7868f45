"""Whose a module, a class or a function is: the user's, or that of a library which may know our arrays."""

import builtins
import os
import sys
import types
from enum import Enum
from typing import Any

from gputensor.engine.boundary import find_tag

#: The files whose code has been rewritten.
rewritten_files: set[str] = set()

# These compute on our arrays through NumPy's protocols, or only pass them on.
_KNOWING = {
    "gputensor",
    "array_api_compat",
    "array_api_extra",
    "dask",
    "distributed",
    "einops",
    "tqdm",
    "xarray",
}
# These of Python's own may insist on an ndarray: ctypes loads libraries, and sqlite3 adapts by exact type.
_INSISTING = {"ctypes", "_ctypes", "sqlite3", "_sqlite3"}
# C types say that their module is `builtins` unless they name another. These really are Python's own.
_BUILTIN_TYPES = {
    each for module in (builtins, types) for each in vars(module).values() if type(each) is type
}


class Owner(Enum):
    USER = "the user's code, or gputensor's"
    STANDARD = "Python and its standard library, which only hold arrays"
    KNOWING = "a library that knows our arrays"
    #: It knows them only while its Array API mode is on, which may change at any time.
    SWITCHED = "scikit-learn"
    LIBRARY = "any other library"


def in_array_api_mode() -> bool:
    """Whether scikit-learn's Array API mode is on."""
    get_config: Any = getattr(sys.modules.get("sklearn"), "get_config", dict)
    return bool(get_config().get("array_api_dispatch"))


def _has_imported_us(names: dict[str, Any]) -> bool:
    modules = (each for each in list(names.values()) if type(each) is types.ModuleType)
    return any(getattr(each.__spec__, "name", "") in ("gputensor", "gputensor.numpy") for each in modules)


def of_globals(names: dict[str, Any]) -> Owner:
    name, file = str(names.get("__name__")), names.get("__file__")
    package = name.partition(".")[0]
    if file in rewritten_files or name in ("__main__", "__mp_main__") or package == "gputensor":
        return Owner.USER
    if (package in sys.stdlib_module_names and package not in _INSISTING) or package.startswith(
        "namedtuple_"
    ):
        return Owner.STANDARD
    if package in _KNOWING or _has_imported_us(names):
        return Owner.KNOWING
    # In that mode, SciPy needs the variable, and scikit-learn needs it and a setting of its own.
    if package in ("scipy", "sklearn") and os.environ.get("SCIPY_ARRAY_API"):
        return Owner.KNOWING if package == "scipy" else Owner.SWITCHED
    return Owner.LIBRARY


def of_function(function: types.FunctionType) -> Owner:
    return Owner.USER if find_tag(function.__code__) else of_globals(function.__globals__)


def _of_class_alone(kind: type) -> Owner:
    name = getattr(kind, "__module__", None)
    if name == "builtins":
        is_pythons = kind in _BUILTIN_TYPES or kind.__name__.startswith(("dict_", "odict_"))
        return Owner.STANDARD if is_pythons else Owner.LIBRARY
    if any(find_tag(each.__code__) for each in list(vars(kind).values()) if type(each) is types.FunctionType):
        return Owner.USER
    module = sys.modules.get(name) if isinstance(name, str) else None
    return of_globals({"__name__": name} if module is None else vars(module))


def of_class(kind: type) -> Owner:
    """A class that derives from a library's counts as that library's."""
    if (own := _of_class_alone(kind)) is Owner.USER and kind.__module__.startswith("gputensor"):
        return own
    owners = {_of_class_alone(each) for each in kind.__mro__}
    return next(each for each in (Owner.KNOWING, Owner.LIBRARY, Owner.SWITCHED, own) if each in owners)
