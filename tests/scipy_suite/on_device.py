"""A pytest plugin that sends the calls in SciPy's own tests to `gputensor.scipy`, at every size.

Each function that we implement is replaced by one that uploads its ndarrays, with their strides, and
downloads the results. So the tests check our kernels, and not how our arrays pass through their helpers.
Each test's report says how many of its calls ran in our code, and how many fell back.
"""

import functools
import importlib
import inspect
import os
import sys
import threading
from collections import Counter
from contextlib import ExitStack

import numpy as np
import pytest
from scipy._lib._array_api import xp_capabilities_table
from scipy.sparse import issparse
from support import make_device, put

import gputensor as gt
from gputensor.core.dtypes import DTYPES
from gputensor.engine.hosted import arrays_in, replacing_arrays
from gputensor.runner.mirrors import is_transform
from gputensor.scipy._mirroring import IMPLEMENTATIONS, Declined

_calls = Counter()
_running = set()  # the threads that are within a call


def _upload(array, uploaded):
    is_plain = type(array) is np.ndarray and array.dtype in DTYPES and array.dtype.isnative
    if not is_plain or any(stride % array.itemsize for stride in array.strides):
        return array
    if id(array) not in uploaded:
        ours = put(array)
        ours.flags.writeable = array.flags.writeable
        uploaded[id(array)] = array, ours
    return uploaded[id(array)][1]


def _download(array, uploaded):
    if not isinstance(array, gt.TensorBuffer):
        return array
    original = next((theirs for theirs, ours in uploaded.values() if ours is array), None)
    return original if original is not None else array.download()[()] if array._scalar else array.download()


def _attempt(theirs, args, kwargs):
    uploaded = {}
    given = replacing_arrays((args, kwargs), functools.partial(_upload, uploaded=uploaded))
    has_sparse = any(map(issparse, args))
    if not (has_sparse or any(isinstance(each, gt.TensorBuffer) for each in arrays_in(given))):
        return Declined.SMALL
    result = IMPLEMENTATIONS[theirs].attempt(*given, arrays_in(given))
    if type(result) is not Declined:
        for array, ours in uploaded.values():
            if array.flags.writeable and (values := ours.download()).tobytes() != array.tobytes():
                array[...] = values
    return replacing_arrays(result, functools.partial(_download, uploaded=uploaded))


def _on_device(theirs):
    @functools.wraps(theirs)
    def function(*args, **kwargs):
        if (thread := threading.get_ident()) in _running:  # our code or SciPy's is using one
            return theirs(*args, **kwargs)
        _running.add(thread)
        try:
            _calls["ours"] += 1
            if type(result := _attempt(theirs, args, kwargs)) is not Declined:
                return result
            _calls["ours"] -= 1
            _calls["fallbacks"] += result is Declined.NO_KERNEL
            return theirs(*args, **kwargs)
        finally:
            _running.remove(thread)

    if theirs in xp_capabilities_table:  # where tests look up the libraries that a function supports
        xp_capabilities_table[function] = xp_capabilities_table[theirs]
    return function


def pytest_configure(config):
    gt.config.min_device_size, gt.config.fallback = 0, "allow"
    stack = ExitStack()
    stack.enter_context(gt.use_device(make_device(os.environ["SUITE_DEVICE"])))
    config.add_cleanup(stack.close)
    name = os.environ["SUITE_MODULE"]
    importlib.import_module(f"gputensor.scipy.{name}")
    if name == "sparse":
        config.pluginmanager.import_plugin("our_classes")
    names = vars(sys.modules[f"scipy.{name}"])
    classes = {base for each in names.values() if isinstance(each, type) for base in each.__mro__}
    inside = [each for key, each in sys.modules.items() if f"{key}.".startswith(f"scipy.{name}.")]
    packages = [each for each in inside if "__path__" in vars(each)]  # some tests import from a private one
    for holder in {sys.modules[f"scipy.{name}"], *packages, *classes}:
        for key, value in list(vars(holder).items()):
            if (inspect.isroutine(value) or is_transform(type(value))) and value in IMPLEMENTATIONS:
                setattr(holder, key, _on_device(value))


@pytest.fixture(autouse=True)
def _count_calls(record_property):
    _calls.clear()
    _calls["ours"] += os.environ["SUITE_MODULE"] == "sparse"  # each of its tests is of one of our classes
    yield
    for kind in ("ours", "fallbacks"):
        record_property(kind, _calls[kind])
