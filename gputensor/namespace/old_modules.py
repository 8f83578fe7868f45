"""The internal modules that the pickles of release 0.1 name, which must import even once their files move.

The finder here goes last, so it answers only for a module that no file provides. One that still exists, as a
file or as a package, must itself keep the names that the table lists for it. The table never grows, because
`pickle_names.py` keeps such names out of new pickles.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# For each public module, the old modules whose names it has. "Old=New" is a name that differs there: a type
# that is not public, or a base class, which the pickle of a method names.
_TABLE = {
    "gputensor": {
        "backends.discovery": "devices",
        "backends.host": "HostBackend=_HostBackend",
        "core.config": "Config=_Config",
        "core.device": "Device default_device use_device",
        "core.errors": "BufferSizeError CompileError DeviceError DriverError FallbackError FallbackWarning "
        "FreedBufferError GradientError NoGradient=_NoGradient ReplayError",
        "core.profiling": "Profile profile",
        "core.storage": "TensorStorage",
        "functions.command_buffer": "CommandBuffer",
        "functions.memory_pool": "MemoryPool",
        "functions.random_stream": "Stream=_Stream",
        "functions.topk": "TopKResult",
        "functions.user_elementwise": "ElementwiseKernel",
        "functions.user_raw": "RawKernel",
        "integrations.workers": "pin_workers",
        "namespace.array_type": "isscalar",
        "namespace.iterators": "ndenumerate nditer vectorize",
        "namespace.makers": "_DenseGrid _Joiner _OpenGrid asmatrix bmat",
        "namespace.standard": "__array_namespace_info__ clip unique_values",
        "tape.mode": "no_grad",
        "tensor.axes": "AxisMethods=TensorBuffer",
        "tensor.buffer": "TensorBuffer",
        "tensor.flags": "Flags=_Flags",
        "tensor.formats": "compute_strides",
        "tensor.gradients": "Gradients=TensorBuffer",
        "tensor.handle": "Handle=TensorBuffer",
        "tensor.memory": "Memory=TensorBuffer",
        "tensor.methods": "Methods=TensorBuffer",
        "tensor.protocols": "Protocols=TensorBuffer",
    },
    "gputensor.fft": {"functions.fft": "fftfreq rfftfreq"},
    "gputensor.lib.stride_tricks": {"functions.views": "as_strided"},
    "gputensor.nn": {
        "nn.activations": "gelu log_softmax relu sigmoid silu softmax",
        "nn.aft": "aft_full",
        "nn.attention": "scaled_dot_product_attention",
        "nn.convolution": "conv2d",
        "nn.dense": "dropout linear",
        "nn.lookup": "embedding scatter_add_rows",
        "nn.losses": "cross_entropy",
        "nn.normalisation": "layer_norm rms_norm",
        "nn.optimisers": "Adam SGD Optimiser=SGD",
        "nn.pooling": "avg_pool2d max_pool2d min_pool2d",
        "nn.windows": "im2col",
    },
    "gputensor.random": {
        "functions.random_arrays": "seed",
        "functions.random_distributions": "Distributions=DeviceGenerator",
        "functions.random_generator": "DeviceGenerator",
        "namespace.generators": "default_rng",
    },
}
#: Each old module, with the public module that has its names, and those names.
MOVED = {
    f"gputensor.{old}": (public, names) for public, olds in _TABLE.items() for old, names in olds.items()
}
_PACKAGES = {old.rpartition(".")[0] for old in MOVED}


class Finder:
    """Makes an old module, or the package that held it, out of the public names."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in MOVED or name in _PACKAGES:
            return ModuleSpec(name, self, is_package=name in _PACKAGES)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in MOVED:
            public, names = MOVED[module.__name__]
            for name in names.split():
                old, _, new = name.partition("=")
                setattr(module, old, getattr(importlib.import_module(public), new or old))


sys.meta_path.append(Finder())
