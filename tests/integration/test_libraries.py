"""pandas, Pillow, matplotlib and einops take a TensorBuffer as they take an ndarray."""

import gc
import io
import operator
import pickle
import subprocess
import sys
from types import SimpleNamespace

import einops
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pandas.util._exceptions import find_stack_level
from PIL import Image
from support import assert_equal, assert_same_as_numpy, make_device, put, sample

import gputensor as gt

pytestmark = pytest.mark.usefixtures("native")

TABLE = sample((6, 4), np.float64)
KEYS = np.array([2, 0, 1, 1, 0, 2])
PIXELS = sample((6, 8, 4), np.uint8)


def python(code, folder):
    run = subprocess.run(
        [sys.executable, "-P", "-W", "error::RuntimeWarning", "-c", code],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr


def test_gputensor_imports_none_of_them_and_leaves_their_imports_as_they_were(tmp_path):
    code = """
import importlib.util, sys, gputensor
gputensor.ones(3)
libraries = {"dask", "distributed", "einops", "matplotlib", "pandas", "PIL", "xarray"}
assert not libraries & set(sys.modules)
assert importlib.util.find_spec("pandas").loader.is_package("pandas") and "pandas" not in sys.modules
import einops
assert type(einops._backends.__loader__) is type(einops._backends.__spec__.loader) is type(einops.__loader__)
"""
    python(code, tmp_path)


def test_importing_loads_little_and_any_first_use_loads_the_rest(no_device_named, tmp_path):
    code = """
import pickle, sys, gputensor as gt
from concurrent.futures import ThreadPoolExecutor
assert sum(name.startswith("gputensor") for name in sys.modules) < 12
uses = [
    lambda: (lambda convert, x: convert(x).sum())(*pickle.loads(%r)),
    lambda: __import__("gputensor.random").random.rand(3).size,
    lambda: __import__("gputensor.nn").nn.relu([1.0, 2.0]).sum(),
    lambda: gt.arange(3).sum(),
    lambda: gt.fft.fft(gt.ones(3))[0].real,
    lambda: len({"topk", "sin", "ndarray"} & set(dir(gt))),
]
assert list(ThreadPoolExecutor(6).map(lambda use: use(), uses)) == [3] * 6
assert "pyopencl" not in sys.modules
"""
    python(code % pickle.dumps((gt.asarray, gt.ones(3))), tmp_path)


def test_they_may_be_imported_first(tmp_path):
    """Everywhere else in the tests, gputensor is."""
    code = """
import dask.array as da, dask.sizeof, einops, pandas as pd, xarray as xr, gputensor as gt
x, points = gt.arange(6.0).reshape(2, 3), xr.DataArray([0, 1])
assert einops.rearrange(x, "a b -> b a").shape == (3, 2)
assert xr.DataArray(x, dims=("y", "x"))[points, points].data.tolist() == [0, 4]
assert pd.Series([5, 6, 7]).iloc[x[0] > 0].tolist() == [6, 7]
assert isinstance(x + da.ones(3), da.Array) and dask.sizeof.sizeof(x) == 48
"""
    python(code, tmp_path)


def test_a_release_that_we_cannot_register_with_still_imports(tmp_path):
    (tmp_path / "einops").mkdir()
    for name in ("__init__.py", "_backends.py"):
        (tmp_path / "einops" / name).touch()
    code = """
import sys, warnings, gputensor
sys.path.insert(0, ".")
with warnings.catch_warnings(record=True, action="always") as caught:
    import einops._backends
assert "could not register with einops" in str(caught[0].message)
"""
    python(code, tmp_path)


def after(change):
    return lambda frame, a, k: (change(frame, a, k), frame)[1]


PANDAS = {
    "Series": lambda frame, a, k: pd.Series(a[:, 1], k),
    "DataFrame": lambda frame, a, k: pd.DataFrame(a.T),
    "columns": lambda frame, a, k: pd.DataFrame({"a": a[:, 0], "k": k, "one": a[0, 0]}),
    "new columns": lambda frame, a, k: frame.assign(k=k, one=k[0]),
    "empty Series": lambda frame, a, k: pd.Series(a[:0, 1]),
    "empty DataFrame": lambda frame, a, k: pd.DataFrame(data=a[:0]),
    "set_index": lambda frame, a, k: frame.set_index(k),
    "set_index of a list": lambda frame, a, k: frame.set_index([k, a[:, 0]]),
    "categories": lambda frame, a, k: pd.Series(k, dtype="category"),
    "mask": lambda frame, a, k: frame[k > 0],
    "mask in iloc": lambda frame, a, k: frame.iloc[k > 0],
    "assignment through a mask": after(lambda frame, a, k: frame.loc.__setitem__((k > 0, 1), a[0, 0])),
    "scalar keys": lambda frame, a, k: frame.iloc[: k[0], k[2]],
    "list of scalars": lambda frame, a, k: pd.Series([a[0, 0], a[1, 1]]),
    "operators": lambda frame, a, k: a * frame - a[0, 0],
    "ufunc": lambda frame, a, k: np.maximum(frame[0], a[:, 1]),
    "where": lambda frame, a, k: frame.where(a > 0, a[::-1]),
    "groupby": lambda frame, a, k: frame.groupby(k).sum(),
    "unique": lambda frame, a, k: pd.Series(pd.unique(k)),
}


@pytest.mark.parametrize("name", PANDAS)
def test_pandas(name):
    got, want = (PANDAS[name](pd.DataFrame(TABLE), place(TABLE), place(KEYS)) for place in (put, np.array))
    assert type(got) is type(want)
    pd.testing.assert_frame_equal(pd.DataFrame(got), pd.DataFrame(want))


def test_pandas_looks_past_our_wrapper_for_the_line_to_warn_of():
    def level(initialise):
        initialise(frame := object.__new__(pd.DataFrame), map(operator.call, [find_stack_level]))
        return frame.iloc[0, 0]

    assert level(pd.DataFrame.__init__) == level(pd.DataFrame.__init__.__wrapped__) + 1


@pytest.mark.parametrize("copy", [{}, {"copy": False}, {"copy": True}], ids=str)
@pytest.mark.parametrize(
    "make", [pd.Series, pd.Index, pd.DataFrame, pd.array, lambda x, **copy: pd.DataFrame({"a": x}, **copy)]
)
def test_pandas_shares_our_memory_only_where_it_would_an_ndarrays(make, copy):
    outcomes = []
    for x in (put(np.zeros(3)), np.zeros(3)):
        made = make(x, **copy)
        x[0] = 1
        outcomes.append(np.asarray(made).tolist())
    assert outcomes[0] == outcomes[1]


PICTURES = {
    "RGBA": PIXELS,
    "RGB": PIXELS[..., :3],
    "LA": PIXELS[::-1, ::2, :2],
    "L": PIXELS[..., 0].T,
    "1": PIXELS[..., 0] > 50,
    "I;16": PIXELS[..., 0].astype(np.uint16),
    "I": PIXELS[..., 0].astype(np.int32),
    "F": TABLE.astype(np.float32),
}


@pytest.mark.parametrize("mode", PICTURES)
def test_pillow(mode):
    picture = Image.fromarray(put(PICTURES[mode]))
    assert picture.mode == mode
    assert picture == Image.fromarray(PICTURES[mode])


@pytest.mark.parametrize("convert", [Image.fromarray, np.asarray, np.array])
def test_a_conversion_downloads_once(convert):
    x = put(PIXELS, make_device("gpu-shaped"))
    with gt.profile() as profile:
        convert(x)
    assert profile.bytes_to_host == x.nbytes


def test_the_array_interface_is_there_however_it_is_asked_for():
    x, name = put(TABLE), "__array_interface__"
    assert not hasattr(x, "__array_struct__") and hasattr(x, name)
    for ask in (operator.attrgetter(name), lambda x: getattr(x, name), lambda x: x.__getattribute__(name)):
        assert ask(x)["data"] == (np.asarray(x).ctypes.data, False)

    class Holder:
        __array_interface__ = property(lambda self: getattr(x, name))

    np.testing.assert_array_equal(np.asarray(Holder()), TABLE, strict=True)


@pytest.mark.parametrize("values", [TABLE, TABLE.T, TABLE[::-2, 1:], TABLE[:0], np.array(1j)])
def test_the_array_interface_describes_the_arrays_own_memory(values):
    x = put(values)
    holder = SimpleNamespace(__array_interface__=x.__array_interface__)
    x += 1
    gc.collect()
    np.testing.assert_array_equal(np.asarray(holder), np.asarray(values + 1), strict=True)


@pytest.mark.parametrize(
    "convert", [lambda x: x.__array_interface__, lambda x: x.to_numpy(), Image.fromarray, pd.DataFrame]
)
def test_a_tracked_array_is_refused(convert):
    with pytest.raises(gt.GradientError):
        convert(gt.asarray(TABLE, requires_grad=True) * 2)


PLOTS = {
    "plot": lambda axes, a: axes.plot(a[:, 0], a, color=abs(a[0, :3]) / 9),
    "imshow": lambda axes, a: axes.imshow(a.T, vmax=a[0, 0]),
    "hist": lambda axes, a: axes.hist(a),
    "scatter": lambda axes, a: axes.scatter(a[:, 0], a[:, 1], c=a[:, 2]),
    "contour": lambda axes, a: axes.contour(a),
    "pcolormesh": lambda axes, a: axes.pcolormesh(a),
    "plot_surface": lambda axes, a: axes.plot_surface(a, a[::-1], a[:, ::-1]),
}


@pytest.mark.parametrize("name", PLOTS)
def test_matplotlib_draws_the_same_pixels(name):
    def draw(a):
        figure, pixels = Figure((2, 2), dpi=30), io.BytesIO()
        axes = figure.add_subplot(projection="3d" if name == "plot_surface" else None)
        axes.set_axis_off()
        PLOTS[name](axes, a)
        figure.savefig(pixels, format="raw")
        return pixels.getvalue()

    assert draw(put(TABLE)) == draw(TABLE) != draw(TABLE[::-1] ** 2)


EINOPS = {
    "rearrange": lambda a: einops.rearrange([a, a], "n (h p) w -> p (w n h)", p=2),
    "reduce": lambda a: einops.reduce(a, "(h 2) w -> h", "mean"),
    "repeat": lambda a: einops.repeat(a, "h w -> h (w 2) 3"),
    "einsum": lambda a: einops.einsum(a, a, "row k, other k -> row other"),
    "pack": lambda a: einops.unpack(*einops.pack([a, a[:, 0]], "h *"), "h *"),
}


@pytest.mark.parametrize("name", EINOPS)
def test_einops(name):
    assert_same_as_numpy(EINOPS[name], TABLE, rtol=1e-12)


@pytest.mark.parametrize("min_device_size", [0, 1 << 16])
def test_matplotlib_takes_our_scalars_for_numbers(min_device_size):
    gt.config.min_device_size = min_device_size

    def pixels(xp):
        x = xp.asarray([0.25, 0.5, 0.75])
        figure = Figure(figsize=(1, 1))
        axes = figure.add_subplot(xp.arange(2).sum(), 1, 1)
        axes.plot(x, color=(x.mean(), 0, 0), alpha=x.max(), markevery=x.argmax(), marker="o")
        axes.scatter(x, x, color=("blue", x.min()))
        axes.bar([0, 1], [1, 2], color=[(x[0], x[1], x[2]), [0, x[2], 0]], label="bars")
        axes.legend(loc=(x[0], x[1]))
        figure.savefig(file := io.BytesIO(), format="rgba")
        return file.getvalue()

    assert pixels(gt) == pixels(np)
    with pytest.raises(TypeError, match="alpha"):
        Figure().set_alpha(gt.ones(2))


def test_networkx_takes_our_array_for_an_adjacency_matrix():
    import networkx

    matrix = np.array([[0, 2], [5, 1]])
    got, want = (networkx.DiGraph(each).edges(data="weight") for each in (put(matrix), matrix))
    assert list(got) == list(want) == [(0, 1, 2), (1, 0, 5), (1, 1, 1)]


def test_gradients_pass_through_einops():
    x = gt.asarray(TABLE, requires_grad=True)
    tiled = einops.rearrange(einops.repeat(x, "h w -> h w 3"), "h w c -> (c w) h")
    packed, _ = einops.pack([tiled, tiled], "* h")
    einops.reduce(einops.einsum(packed, packed, "k h, k h -> h"), "h ->", "sum").backward()
    assert_equal(x.grad, 12 * TABLE, rtol=1e-12)
