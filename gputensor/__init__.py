"""NumPy on any OpenCL device."""

from gputensor import fft, random
from gputensor.backends.discovery import devices
from gputensor.core.config import config
from gputensor.core.device import Device, default_device, use_device
from gputensor.core.errors import (
    BufferSizeError,
    DeviceError,
    FallbackError,
    FallbackWarning,
    FreedBufferError,
)
from gputensor.core.profiling import Profile, profile
from gputensor.core.storage import TensorStorage
from gputensor.functions.conversion import (
    array,
    asanyarray,
    asarray,
    asarray_chkfinite,
    ascontiguousarray,
    asfortranarray,
    astype,
    copy,
    require,
)
from gputensor.functions.creation import (
    empty,
    empty_like,
    eye,
    fromfunction,
    full,
    full_like,
    identity,
    indices,
    ones,
    ones_like,
    tri,
    zeros,
    zeros_like,
)
from gputensor.functions.files import frombuffer, fromfile, fromiter, fromstring, genfromtxt, load, loadtxt
from gputensor.functions.random_arrays import rand, randn
from gputensor.functions.ranges import arange, geomspace, linspace, logspace
from gputensor.functions.runtime import synchronize
from gputensor.functions.topk import TopKResult, topk
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.buffer import _unpickle as _unpickle  # pickles name it here
from gputensor.tensor.formats import compute_strides

__all__ = [
    "BufferSizeError",
    "Device",
    "DeviceError",
    "FallbackError",
    "FallbackWarning",
    "FreedBufferError",
    "Profile",
    "TensorBuffer",
    "TensorStorage",
    "TopKResult",
    "arange",
    "array",
    "asanyarray",
    "asarray",
    "asarray_chkfinite",
    "ascontiguousarray",
    "asfortranarray",
    "astype",
    "compute_strides",
    "config",
    "copy",
    "default_device",
    "devices",
    "empty",
    "empty_like",
    "eye",
    "fft",
    "frombuffer",
    "fromfile",
    "fromfunction",
    "fromiter",
    "fromstring",
    "full",
    "full_like",
    "genfromtxt",
    "geomspace",
    "identity",
    "indices",
    "linspace",
    "load",
    "loadtxt",
    "logspace",
    "ones",
    "ones_like",
    "profile",
    "rand",
    "randn",
    "random",
    "require",
    "synchronize",
    "topk",
    "tri",
    "use_device",
    "zeros",
    "zeros_like",
]
