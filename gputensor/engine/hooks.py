"""How the engine, and a TensorBuffer, reach the layers above them. Those fill these in as they load."""

import importlib
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

# From `backends`.

#: The back ends that may have work in flight.
started_backends: Callable[[], list[Any]]
#: `find_partner(backend)` fills in `route.partners` for a back end without float64.
find_partner: Callable[[Any], None]

# From the engine's own upper modules, for its lower ones.

#: `residence.copy_to_host(view)`.
copy_to_host: Callable[[Any], Any]
#: `note_step(function, arguments, result)` tells `recipes` of a step in the trace that it is making.
note_step: Callable[[Any, Arguments, Any], None]

# From `tensor`.

#: TensorBuffer.
array_type: type

# From `dispatch`.

#: `function(func, args, kwargs)` runs a NumPy function, an unbound ndarray method, or `operator.getitem`.
function: Callable[[Any, Arguments, Keywords], Any]
#: `array_function(array, func, types, args, kwargs)` is all of `__array_function__` but its commonest case.
array_function: Callable[[Any, Any, Any, Arguments, Keywords], Any]
#: `ufunc(ufunc, method, inputs, kwargs)` is the same for `__array_ufunc__`.
ufunc: Callable[[np.ufunc, str, Arguments, Keywords], Any]
#: `operate(ufunc, inputs)` is the same for an operator.
operate: Callable[[np.ufunc, Arguments], Any]
#: `plain_loop(ufunc, kinds)` is the loop for operands of these dtypes or Python types, or None.
plain_loop: Callable[[np.ufunc, Arguments], Any]
#: `fall_back(name, func, args, kwargs)` runs a call that has no kernel.
fall_back: Callable[..., Any]
#: `attempt(call)` runs an implementation under settings that need more than that. See `calls.Call`.
attempt: Callable[[Any], Any]
#: `recover(error, call)` decides what follows an exception from a call.
recover: Callable[[Exception, Any], Any]
#: For a ufunc whose kernel depends on an operand's value: `rule(loop, operands)` gives those to use instead.
REWRITES: dict[Any, Callable[[Any, list[Any]], tuple[Any, list[Any]]]] = {}

# From `replay`. They are called only while some thread is recording.

#: `capture(storage)` gets a storage ready for this thread to use.
capture: Callable[[Any], None]
#: `note_write(storage)` comes before a write.
note_write: Callable[[Any], None]
#: `carry(view, backend)` copies a view of the recorded host to a device.
carry: Callable[[Any, Any], Any]
#: `reading_gradient(array)` and `setting_gradient(array, gradient)` come before those uses of `grad`.
reading_gradient: Callable[[Any], Any]
setting_gradient: Callable[[Any, Any], None]
#: `after_error()` is called as an error that a recorded step found is raised.
after_error: Callable[[], None]

# From `autograd` and `functions`.

#: `backward(output, gradient, retain_graph)`.
backward: Callable[[Any, Any, bool], None]
#: `zero_gradient(step)` is a gradient of zero for a step of the tape.
zero_gradient: Callable[[Any], Any]
#: `gt.topk`.
topk: Callable[..., Any]

# From `runner`. Only rewritten code comes to them.
#: `classify(role, subject, example)` is one of the ways that `boundary` lists.
classify: Callable[[int, Any, Any], int]
#: `crossed(value)` is what a library gets for something that is no array or container.
crossed: Callable[[Any], Any]
#: `mirrored(function, args, kwargs, elements)` is our result for a call of SciPy's, or NotImplemented.
mirrored: Callable[[Any, tuple[Any, ...], dict[str, Any], float], Any]
#: Whether the user's function that is running was called by a library.
returns_to_library: Callable[[], bool]
#: `gputensor.numpy.ndarray`.
drop_in_type: type

#: For a function that has one, its quick way. `dispatch.quick_ways` lists them.
QUICK_WAYS: dict[Any, Callable[..., Any]] = {}
#: The same for a call that names axes. These take keywords too.
QUICK_ALONG_AXES: dict[Any, Callable[..., Any]] = {}
#: For some functions, a faster way on the host for a large array. `dispatch.host_ways` lists them.
HOST_WAYS: dict[Any, Callable[..., Any]] = {}
#: The entry for a call that has no implementation.
NO_KERNEL: Any
#: Whether all of `gputensor.functions` has been loaded, with all else that is above the protocols.
has_functions = False
# A child that was forked while another thread was loading would wait for that thread for ever.
_loading = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_loading.acquire,
        after_in_parent=_loading.release,
        after_in_child=_loading._at_fork_reinit,  # type: ignore[attr-defined]
    )


def load_functions(module: str = "everything") -> None:
    """Load them, or those of one module. A program that the drop-in runs wholly in NumPy needs few."""
    if not has_functions:
        with _loading:
            importlib.import_module(f"gputensor.functions.{module}")


def __getattr__(name: str) -> Any:
    if name.startswith("__") or has_functions:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    load_functions()
    return getattr(sys.modules[__name__], name)
