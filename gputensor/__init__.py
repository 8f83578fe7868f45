"""NumPy on any OpenCL device."""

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
from gputensor.functions.conversion import asarray
from gputensor.functions.runtime import synchronize
from gputensor.tensor.buffer import TensorBuffer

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
    "asarray",
    "config",
    "default_device",
    "devices",
    "profile",
    "synchronize",
    "use_device",
]
