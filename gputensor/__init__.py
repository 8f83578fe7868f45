"""NumPy on any OpenCL device.

`import gputensor as gt` offers every public name of NumPy. Those that `namespace/public.py` does not list
are NumPy's own, and run on the device when they are given one of our arrays. `gputensor.numpy` is the
drop-in.
"""

# ruff: noqa: F403, I001

import importlib as _importlib
import typing as _typing

from gputensor import _checkout

if _typing.TYPE_CHECKING:
    from gputensor.namespace.public import *
    from gputensor import fft as fft, lib as lib, linalg as linalg, nn as nn, random as random
    from gputensor import testing as testing
    from numpy import *  # type: ignore[assignment,no-redef]

    # Of two imports of one name, mypy keeps the first and editors keep the last.
    from gputensor.namespace.public import *
elif not _checkout.hand_over():
    import numpy as _numpy

    # Importing reads the environment's settings and installs three import hooks. The rest, some 180
    # modules, loads when a name is first used.
    from gputensor import interop as _interop  # noqa: F401
    from gputensor.core import config as _config  # noqa: F401
    from gputensor.namespace import exports as _exports
    from gputensor.namespace import old_modules as _old_modules  # noqa: F401
    from gputensor.runner.notebook import load_ipython_extension as load_ipython_extension
    from gputensor.runner.notebook import unload_ipython_extension as unload_ipython_extension

    _SUBMODULES = (
        "ctypeslib",
        "fft",
        "lib",
        "linalg",
        "ma",
        "nn",
        "numpy",
        "polynomial",
        "random",
        "rec",
        "special",
        "testing",
        "typing",
    )

    def _load() -> None:
        """Define every name, and then replace the two functions below. Threads may do so at once."""
        import gputensor.namespace.public as public
        from gputensor.engine import thrift
        from gputensor.namespace.array_type import ndarray
        from gputensor.namespace.pickle_names import UNLISTED

        thrift.end()
        ours = {name: getattr(public, name) for name in public.__all__}
        ours.update(UNLISTED, ndarray=ndarray, __all__=public.__all__)
        for name, value in ours.items():
            globals().setdefault(name, value)
        _exports.complete(__name__, _numpy, _SUBMODULES)

    def __getattr__(name: str) -> _typing.Any:
        # None of these is a use of our own names: the first two are drop-ins, and tools probe every module.
        if name in ("numpy", "scipy"):
            return _importlib.import_module(f"{__name__}.{name}")
        if name.startswith("__") and name not in vars(_numpy):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        _load()
        return globals()[name] if name in globals() else __getattr__(name)

    def __dir__() -> list[str]:
        _load()
        return __dir__()
