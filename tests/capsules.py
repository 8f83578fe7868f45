"""Reading DLPack's capsules, as another library would."""

import ctypes
from types import SimpleNamespace

import numpy as np

from gputensor.core import numpy_release

READ_ONLY, COPIED = 1, 2
#: Before this release, NumPy makes all that it imports read-only, whatever the capsule says.
IMPORTS_ARE_WRITEABLE = numpy_release.is_at_least("2.2.5")


def flags_of(x, **options):
    """The flags in the capsule that an array exports."""
    capsule = x.__dlpack__(max_version=(1, 0), **options)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return ctypes.c_uint64.from_address(address + 24).value


def consume(x, **options):
    """`np.from_dlpack`, with a result that can be written to if the capsule allows it, in any release."""
    a = np.from_dlpack(x, **options)
    if IMPORTS_ARE_WRITEABLE or flags_of(x, **options) & READ_ONLY:
        return a
    interface = {**a.__array_interface__, "data": (a.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=a))
