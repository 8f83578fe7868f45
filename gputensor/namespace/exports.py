"""Offering the names of one of NumPy's modules from one of ours, without importing more than NumPy does."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# NumPy's submodules that have no file here: each is NumPy's own, apart from what `ADAPTED` lists.
_ALIASED = tuple(
    f"gputensor.{name}."
    for name in (
        "char", "ctypeslib", "dtypes", "exceptions", "f2py", "ma", "matlib", "matrixlib", "polynomial", "rec",
        "strings", "version", "lib.array_utils", "lib.format", "lib.introspect", "lib.mixins", "lib.npyio",
        "lib.recfunctions", "lib.scimath", "lib.user_array",
    )
)  # fmt: skip
_POLYNOMIALS = ("", ".chebyshev", ".hermite", ".hermite_e", ".laguerre", ".legendre", ".polynomial")
# The drop-in's submodules that are gputensor's of the same name.
_SHARED = {
    ".ctypeslib",
    ".lib.stride_tricks",
    ".testing",
    *(f".polynomial{each}" for each in _POLYNOMIALS),
}
_OWN_FILES = ("._for_numba", "._originals", "._replaced")
#: What follows "numpy" in the name of each module that the drop-in replaces. The rest are NumPy's own.
DROP_IN_MODULES = {"", ".fft", ".lib", ".random", *_SHARED}


def complete(name: str, numpy: ModuleType, submodules: Sequence[str] = ()) -> None:
    """Give our module `name` whatever it lacks of NumPy's: `from numpy import *`, but lazy where NumPy is.

    A real star import would load every submodule, `numpy.testing` and `numpy.f2py` included.
    `submodules` are our own, which are imported on first use.
    """
    names = vars(sys.modules[name])
    public = getattr(numpy, "__all__", None) or [each for each in dir(numpy) if not each.startswith("_")]
    for each in public:
        if each in vars(numpy) and each not in submodules:
            names.setdefault(each, vars(numpy)[each])

    def missing(attribute: str) -> Any:
        if attribute in submodules:
            return importlib.import_module(f"{name}.{attribute}")
        if attribute in ("__path__", "__wrapped__"):  # they would describe NumPy's module, not this one
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        return getattr(numpy, attribute)

    exported = names["__all__"] = sorted({*names.get("__all__", ()), *public})
    names["__getattr__"], names["__dir__"] = missing, lambda: sorted({*names, *exported})


class _Aliases:
    """Makes `import gputensor.char` give `numpy.char`, and likewise for the rest of `_ALIASED`.

    It also finds the drop-in's submodules that have no file.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        suffix = name.removeprefix("gputensor.numpy")
        is_drop_ins = suffix.startswith(".") and suffix not in DROP_IN_MODULES - _SHARED
        if not (is_drop_ins or f"{name}.".startswith(_ALIASED)) or suffix in _OWN_FILES:
            return None
        from importlib.util import find_spec

        return find_spec(_in_numpy(name)) and ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from gputensor.namespace.adapters import ADAPTED  # late, since it loads every function

        name, numpy = module.__name__, importlib.import_module(_in_numpy(module.__name__))
        key = name.removeprefix("gputensor.")
        if (suffix := key.removeprefix("numpy")) in _SHARED:
            sys.modules[name] = importlib.import_module(f"gputensor{suffix}")
            return
        if key not in ADAPTED:
            sys.modules[name] = numpy
            return
        adapt, functions = ADAPTED[key]
        vars(module).update({each: adapt(getattr(numpy, each), name) for each in functions})
        module.__doc__, module.__path__ = numpy.__doc__, []
        complete(
            name, numpy, [each.removeprefix(f"{key}.") for each in ADAPTED if each.startswith(f"{key}.")]
        )


def _in_numpy(name: str) -> str:
    return "numpy" + name.removeprefix("gputensor").removeprefix(".numpy")


# It goes first, or Python would find the files of `numpy.ma` and load them again under our name.
sys.meta_path.insert(0, _Aliases())
