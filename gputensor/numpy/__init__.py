"""The drop-in: `import gputensor.numpy as np` has NumPy's names, with NumPy's meaning throughout.

Its arrays are TensorBuffers with a mark, which gives them NumPy's scalars and plain pickles. What shares
memory in NumPy shares it here. Every name that is not replaced below is NumPy's own.
"""

# ruff: noqa: F403, I001
import typing as _typing

if _typing.TYPE_CHECKING:
    from gputensor.numpy import fft as fft, lib as lib, random as random
    from numpy import *  # type: ignore[no-redef]
else:
    import numpy as _numpy

    import gputensor.dispatch.protocols as _protocols  # noqa: F401
    from gputensor.engine import hooks as _hooks, thrift as _thrift
    from gputensor.interop.importlib_bootstrap import follow as _follow
    from gputensor.namespace.exports import complete as _complete
    from gputensor.numpy._replaced import REPLACED as _REPLACED

    _follow({"numba.core.bytecode": f"{__name__}._for_numba"})
    if not _thrift.begin():
        _hooks.load_functions()
    globals().update(_REPLACED)
    _complete(__name__, _numpy, ("ctypeslib", "fft", "lib", "polynomial", "random", "testing"))
    # Code that takes NumPy or CuPy tells them apart by this, and a function that is pickled by value names
    # its modules by it.
    __name__ = "numpy"
