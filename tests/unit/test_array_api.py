"""The Array API standard's entry points, and where they go beyond NumPy. `make conformance` does the rest."""

import dataclasses

import numpy as np
import pytest
from support import assert_equal, make_device, sample, start_device

import gputensor as gt


@pytest.fixture(params=[0, 1000], ids=["kernels", "small"])
def either_size(request, native):
    gt.config.min_device_size = request.param


def test_the_namespace_is_gputensor_at_numpys_version(native):
    x = gt.ones(3)
    assert x.__array_namespace__() is x.sum().__array_namespace__(api_version="2022.12") is gt
    assert gt.__array_api_version__ == np.__array_api_version__
    with pytest.raises(ValueError, match="1999"):
        x.__array_namespace__(api_version="1999.12")


def test_inspection_lists_our_devices_and_numpys_dtypes():
    ours, theirs = gt.__array_namespace_info__(), np.__array_namespace_info__()
    assert list(ours.devices()) == gt.devices()
    with gt.use_device("host"):
        assert ours.default_device() == "host"
    assert ours.capabilities() == theirs.capabilities()
    assert ours.default_dtypes(device=gt.default_device()) == theirs.default_dtypes()
    for kind in (None, "bool", "integral", ("real floating", "complex floating")):
        assert ours.dtypes(device="host", kind=kind) == theirs.dtypes(kind=kind)
    for ask in (ours.dtypes, ours.default_dtypes):
        with pytest.raises(gt.DeviceError, match="cuda"):
            ask(device="cuda")


def test_inspection_leaves_out_doubles_where_there_are_none():
    real = make_device("native")
    traits = dataclasses.replace(real._backend.traits, has_float64=False)
    device = start_device("single", traits)
    found = gt.__array_namespace_info__().dtypes(device=device, kind=("real floating", "complex floating"))
    assert list(found) == ["float32", "complex64"]


MAKERS = {
    "arange": lambda x, **to: gt.arange(3, **to),
    "asarray": lambda x, **to: gt.asarray(x, **to),
    "astype": lambda x, **to: gt.astype(x, gt.int8, **to),
    "empty": lambda x, **to: gt.empty(3, **to),
    "empty_like": lambda x, **to: gt.empty_like(x, **to),
    "eye": lambda x, **to: gt.eye(3, **to),
    "fftfreq": lambda x, **to: gt.fft.fftfreq(4, **to),
    "from_dlpack": lambda x, **to: gt.from_dlpack(np.ones(3), **to),
    "full": lambda x, **to: gt.full(3, 1, **to),
    "full_like": lambda x, **to: gt.full_like(x, 1, **to),
    "linspace": lambda x, **to: gt.linspace(0, 1, 3, **to),
    "ones": lambda x, **to: gt.ones(3, **to),
    "ones_like": lambda x, **to: gt.ones_like(x, **to),
    "rfftfreq": lambda x, **to: gt.fft.rfftfreq(4, **to),
    "zeros": lambda x, **to: gt.zeros(3, **to),
    "zeros_like": lambda x, **to: gt.zeros_like(x, **to),
}


@pytest.mark.parametrize("name", MAKERS)
def test_every_function_with_a_device_argument_obeys_it(either_size, name):
    host, native = make_device("host"), make_device("native")
    for default, wanted in ((host, native), (native, host)):
        with gt.use_device(default):
            result = MAKERS[name](gt.asarray([1.0, 2.0]), device=wanted)
        assert (type(result), result.device) == (gt.TensorBuffer, wanted)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_descending_sort_keeps_ties_in_order(either_size, dtype):
    a = (sample(40, np.uint8) % 5).astype(dtype)
    order = np.array(sorted(range(len(a)), key=a.__getitem__, reverse=True))
    assert_equal(gt.argsort(gt.asarray(a), descending=True, stable=True), order)
    assert_equal(gt.sort(gt.asarray(a), descending=True), a[order])
    assert gt.sort([1, 3, 2], descending=True).tolist() == [3, 2, 1]


def test_unique_values_are_sorted_at_any_size(either_size):
    a = sample(50, np.int64)
    assert_equal(gt.unique_values(gt.asarray(a)), np.unique(a))
    assert np.isnan(gt.unique_values(np.array([np.nan, np.nan]))).tolist() == [True, True]


def test_clip_takes_the_standards_arguments_and_numpys(native):
    gt.config.min_device_size = 1000
    x, out = gt.arange(4), gt.zeros(4, int)
    for result in (gt.clip(x, 1), gt.clip(x, min=1), gt.clip(x, a_min=1, a_max=None)):
        assert result.tolist() == [1, 1, 2, 3]
    for result in (gt.clip(x, 1, max=2), gt.clip(x, 1, a_max=2), gt.clip(x, 1, 2, out), out):
        assert result.tolist() == [1, 1, 2, 2]
    with pytest.raises(ValueError, match="not both"):
        gt.clip(x, a_min=0, a_max=1, max=2)


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
def test_frequencies_take_a_dtype(native, name):
    gt.config.min_device_size = 1000
    ours, theirs = getattr(gt.fft, name), getattr(np.fft, name)
    assert_equal(ours(7, d=0.3, dtype=gt.float32), theirs(7, 0.3).astype(np.float32))
    with pytest.raises(ValueError, match="floating"):
        ours(7, dtype=gt.int32)
