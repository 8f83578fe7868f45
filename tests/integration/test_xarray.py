"""xarray over TensorBuffers gives what it gives over ndarrays, and keeps the data on the device."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import sample

import gputensor as gt

pytestmark = pytest.mark.usefixtures("native")

VALUES = sample((12, 6, 5), np.float64)
VALUES[VALUES > 1.8] = np.nan
POINTS = xr.DataArray([0, 3, 1], dims="point")


def field(place):
    coords = {"time": pd.date_range("2020", periods=12, freq="10D"), "y": np.arange(6.0) * 10}
    return xr.DataArray(place(VALUES), coords, ("time", "y", "x"), name="field")


def assigned(key, value):
    def assign(a):
        a[key] = value
        return a

    return assign


CASES = {
    "arithmetic": lambda a: np.sin(a) * a.y - a.isel(y=slice(1, 4)),
    "named reduction": lambda a: a.std(["time", "x"]),
    "weighted": lambda a: a.weighted(np.cos(np.deg2rad(a.y))).mean("y"),
    "rolling": lambda a: a.rolling(time=3, center=True).mean(),
    "groupby": lambda a: a.groupby("time.month").mean(),
    "coarsen": lambda a: a.coarsen(time=4).max(),
    "where": lambda a: a.where(a > 0, -1),
    "concat": lambda a: xr.concat([a, a], "run"),
    "dot": lambda a: xr.dot(a, a, dim="x"),
    "one element": lambda a: a[0, 1, 2],
    "labels": lambda a: a.sel(time="2020-02", y=[0, 30]),
    "outer indexing": lambda a: a.isel(y=[0, 2], x=[1, 3, 4]),
    "vectorised indexing": lambda a: a.isel(y=POINTS, x=POINTS),
    "outer assignment": assigned({"y": [0, 2], "x": [1, 3]}, 7),
    "vectorised assignment": assigned({"y": POINTS, "x": POINTS}, POINTS * 1.5),
}


@pytest.mark.parametrize("name", CASES)
def test_the_data_stays_on_the_device(name):
    with gt.profile() as profile:
        got = CASES[name](field(gt.asarray))
        gt.synchronize(got.data)
    assert isinstance(got.data, gt.TensorBuffer)
    assert profile.bytes_to_host == 0
    xr.testing.assert_allclose(got.as_numpy(), CASES[name](field(np.array)))


def test_an_indexer_may_be_on_the_device():
    ours, theirs = (a.isel(time=a.argmax("time")) for a in (field(gt.asarray), field(np.array)))
    assert isinstance(ours.data, gt.TensorBuffer)
    xr.testing.assert_identical(ours.as_numpy(), theirs)


def test_to_numpy_gives_an_ndarray():
    values = field(gt.asarray).to_numpy()
    assert type(values) is np.ndarray
    np.testing.assert_array_equal(values, VALUES, strict=True)


def test_a_large_dataset_prints_as_numpys_does_from_a_few_values():
    values = sample((500, 400))
    ours, theirs = (xr.Dataset({"v": (("y", "x"), place(values))}) for place in (gt.asarray, np.array))
    with gt.profile() as profile:
        assert repr(ours) == repr(theirs)
        assert "x: 400" in repr(ours.v)
    assert profile.bytes_to_host < 1000


def test_other_arrays_keep_their_adapter():
    class Standard:
        def __array_namespace__(self):
            return np

    assert type(xr.core.indexing.as_indexable(Standard())).__name__ == "ArrayApiIndexingAdapter"


@pytest.mark.parametrize("convert", [lambda array: array.to_numpy(), lambda array: array.as_numpy().data])
def test_writes_to_a_conversion_count(device, convert):
    array = xr.DataArray(gt.asarray(np.zeros(3)))
    convert(array)[0] = 5
    assert array.data.tolist() == [5, 0, 0]
