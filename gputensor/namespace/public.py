"""The names at the top of the package that are ours: additions to NumPy's, and replacements."""

import gputensor.functions.everything as _everything  # noqa: F401
from gputensor.autograd.backward import backward_hook
from gputensor.autograd.transforms import grad, value_and_grad
from gputensor.backends.discovery import devices
from gputensor.core.config import config
from gputensor.core.device import Device, default_device, use_device
from gputensor.core.errors import (
    BufferSizeError,
    CompileError,
    DeviceError,
    DriverError,
    FallbackError,
    FallbackWarning,
    FreedBufferError,
    GradientError,
    ReplayError,
)
from gputensor.core.gradient_mode import no_grad
from gputensor.core.profiling import Profile, profile
from gputensor.engine.storage import TensorStorage
from gputensor.functions.creation.conversion import (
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
from gputensor.functions.creation.files import (
    frombuffer,
    fromfile,
    fromiter,
    fromstring,
    genfromtxt,
    load,
    loadtxt,
)
from gputensor.functions.creation.filled import (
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
from gputensor.functions.creation.ranges import arange, geomspace, linspace, logspace
from gputensor.functions.random.arrays import rand, randn
from gputensor.functions.sorting.topk import TopKResult, topk
from gputensor.interop.dlpack import from_dlpack
from gputensor.interop.libraries.workers import pin_workers
from gputensor.interop.pyopencl_arrays import from_pyopencl, pyopencl_device, to_pyopencl
from gputensor.interop.user_elementwise import ElementwiseKernel
from gputensor.interop.user_raw import RawKernel
from gputensor.namespace.array_type import isscalar
from gputensor.namespace.iterators import nditer, nested_iters, vectorize
from gputensor.namespace.makers import (
    bartlett,
    blackman,
    bmat,
    c_,
    hamming,
    hanning,
    kaiser,
    mask_indices,
    meshgrid,
    mgrid,
    ogrid,
    r_,
    repeat,
    resize,
    tile,
    tril_indices,
    triu_indices,
)
from gputensor.namespace.memory_pool import MemoryPool, memory_pool
from gputensor.namespace.runtime import synchronize
from gputensor.namespace.standard import (
    __array_api_version__,
    __array_namespace_info__,
    argsort,
    clip,
    sort,
    unique_values,
)
from gputensor.replay.command_buffer import CommandBuffer
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.formats import compute_strides

__all__ = [
    "BufferSizeError",
    "CommandBuffer",
    "CompileError",
    "Device",
    "DeviceError",
    "DriverError",
    "ElementwiseKernel",
    "FallbackError",
    "FallbackWarning",
    "FreedBufferError",
    "GradientError",
    "MemoryPool",
    "Profile",
    "RawKernel",
    "ReplayError",
    "TensorBuffer",
    "TensorStorage",
    "TopKResult",
    "__array_api_version__",
    "__array_namespace_info__",
    "arange",
    "argsort",
    "array",
    "asanyarray",
    "asarray",
    "asarray_chkfinite",
    "ascontiguousarray",
    "asfortranarray",
    "astype",
    "backward_hook",
    "bartlett",
    "blackman",
    "bmat",
    "c_",
    "clip",
    "compute_strides",
    "config",
    "copy",
    "default_device",
    "devices",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "from_pyopencl",
    "frombuffer",
    "fromfile",
    "fromfunction",
    "fromiter",
    "fromstring",
    "full",
    "full_like",
    "genfromtxt",
    "geomspace",
    "grad",
    "hamming",
    "hanning",
    "identity",
    "indices",
    "isscalar",
    "kaiser",
    "linspace",
    "load",
    "loadtxt",
    "logspace",
    "mask_indices",
    "memory_pool",
    "meshgrid",
    "mgrid",
    "nditer",
    "nested_iters",
    "no_grad",
    "ogrid",
    "ones",
    "ones_like",
    "pin_workers",
    "profile",
    "pyopencl_device",
    "r_",
    "rand",
    "randn",
    "repeat",
    "require",
    "resize",
    "sort",
    "synchronize",
    "tile",
    "to_pyopencl",
    "topk",
    "tri",
    "tril_indices",
    "triu_indices",
    "unique_values",
    "use_device",
    "value_and_grad",
    "vectorize",
    "zeros",
    "zeros_like",
]
