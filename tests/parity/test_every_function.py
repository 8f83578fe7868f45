"""A TensorBuffer goes to every function that NumPy can dispatch. It may fall back, but must not differ."""

import contextlib
import importlib
import io
import os
from types import SimpleNamespace

import numpy as np
import pytest
from interpreter import interpreter
from numpy.testing import overrides
from support import assert_equal, make_device, put, sample

import gputensor as gt
from gputensor.engine.calls import FUNCTIONS

# NumPy lists only the functions of modules that have been imported.
for _module in ("char", "fft", "lib.recfunctions", "lib.scimath", "linalg", "polynomial", "strings"):
    importlib.import_module(f"numpy.{_module}")

_SQUARE = sample((4, 4), np.float64, 3)
OPERANDS = {
    "v": sample(4, np.float64),
    "w": sample(4, np.float64, 1),
    "rising": np.array([-1.0, 0.25, 0.5, 2.0]),
    "m": sample((4, 4), np.float64, 2),
    "spd": _SQUARE @ _SQUARE.T + np.eye(4),
    "t": sample((2, 4, 4), np.float64, 4),
    "holes": np.array([[1, np.nan, 3, -2], [np.nan, 5, 0, 7]]),
    "z": sample(4, np.complex128),
    "i": np.array([3, 0, 1, 1]),
    "j": np.array([1, 2, 2, 3]),
    "mask": np.array([True, False, True, True]),
    "bytes": np.array([7, 200], np.uint8),
}


def written(save, *arrays):
    file = io.BytesIO()
    save(file, *arrays)
    file.seek(0)
    return file


def around_pivot(values):
    return set(np.asarray(values[:2]).tolist()), float(values[2])


def described(array):
    return isinstance(array, (np.ndarray, gt.TensorBuffer)), array.shape, array.dtype


# Names, without "numpy.", to a call of such a function `f` on the operands `x`.
SAMPLES = {
    """all amax amin any argmax argmin argsort argwhere around atleast_1d atleast_2d atleast_3d average copy
    corrcoef count_nonzero cov cumprod cumsum diag diag_indices_from diagflat diagonal diff ediff1d fix
    flatnonzero flip fliplr flipud gradient i0 matrix_transpose max mean median min ndim nonzero ones_like
    poly prod ptp ravel rot90 round shape sinc size sort squeeze std sum trace transpose trapezoid tril
    tril_indices_from triu triu_indices_from unstack unwrap var zeros_like common_type min_scalar_type""": (
        lambda f, x: f(x.m)
    ),
    """isneginf isposinf nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin
    nanprod nanstd nansum nanvar""": lambda f, x: f(x.holes),
    "angle imag iscomplex iscomplexobj isreal isrealobj real real_if_close sort_complex": lambda f, x: f(x.z),
    "histogram histogram_bin_edges polyder polyint roots trim_zeros vander": lambda f, x: f(x.v),
    "bincount unique unique_all unique_counts unique_inverse": lambda f, x: f(x.i),
    "unique_values": lambda f, x: np.sort(f(x.i)),  # NumPy promises no order
    """allclose append array_equal array_equiv broadcast_arrays convolve correlate dot histogram2d inner
    isclose kron may_share_memory meshgrid outer polyadd polydiv polymul polysub polyval result_type
    shares_memory vdot linalg.outer linalg.vecdot""": lambda f, x: f(x.v, x.w),
    "intersect1d isin ix_ setdiff1d setxor1d union1d": lambda f, x: f(x.i, x.j),
    "column_stack concatenate dstack hstack lexsort stack vstack": lambda f, x: f((x.v, x.w)),
    "block": lambda f, x: f([x.v, x.w]),
    "array_split dsplit hsplit split vsplit": lambda f, x: f(x.t, 2),
    "delete expand_dims pad repeat resize roll rollaxis tile": lambda f, x: f(x.m, 1),
    "moveaxis swapaxes": lambda f, x: f(x.t, 0, 2),
    "nanpercentile nanquantile percentile quantile": lambda f, x: f(x.m, [0.2, 0.9], axis=1),
    "cumulative_prod cumulative_sum": lambda f, x: f(x.v, include_initial=True),
    "linspace logspace geomspace": lambda f, x: f(x.j, x.j + 3, 5),
    "array asanyarray asarray ascontiguousarray asfortranarray require": lambda f, x: f([[1, 2]], like=x.v),
    "arange eye identity ones tri zeros": lambda f, x: f(3, like=x.v),
    "empty": lambda f, x: described(f(3, like=x.v)),
    "empty_like": lambda f, x: described(f(x.m)),
    "full": lambda f, x: f(3, 7.5, like=x.v),
    "full_like": lambda f, x: f(x.i, 7.5),
    "frombuffer": lambda f, x: f(b"abcd", np.uint8, like=x.v),
    "fromfile": lambda f, x: f(__file__, np.uint8, 4, like=x.v),
    "fromfunction": lambda f, x: f(np.add, (2, 3), like=x.v),
    "fromiter": lambda f, x: f(range(3), float, like=x.v),
    "fromstring": lambda f, x: f("1 2", sep=" ", like=x.v),
    "genfromtxt loadtxt": lambda f, x: f(["1 2", "3 4"], like=x.v),
    "save savetxt": lambda f, x: written(f, x.m).read(),
    "savez savez_compressed": lambda f, x: np.load(written(f, x.m))["arr_0"].tolist(),
    "array2string array_str": lambda f, x: f(x.m),
    "array_repr": lambda f, x: f(x.v).partition("(")[2].partition("]")[0],
    "apply_along_axis": lambda f, x: f(np.sort, 0, x.m),
    "apply_over_axes": lambda f, x: f(np.sum, x.t, [0, 2]),
    "argpartition partition": lambda f, x: around_pivot(f(x.v, 2)),
    "astype can_cast": lambda f, x: f(x.v, np.float32),
    "broadcast_to": lambda f, x: f(x.v, (2, 4)),
    "reshape": lambda f, x: f(x.m, (2, 8)),
    "choose": lambda f, x: f(x.i, x.m),
    "clip": lambda f, x: f(x.m, 0, x.j),
    "compress extract": lambda f, x: f(x.mask, x.v),
    "copyto": lambda f, x: f(x.m, x.v, where=x.mask),
    "cross linalg.cross": lambda f, x: f(x.v[:3], x.w[1:]),
    "digitize": lambda f, x: f(x.m, x.rising),
    "searchsorted": lambda f, x: f(x.rising, x.m),
    "einsum": lambda f, x: f("ij,j", x.m, x.v),
    "einsum_path": lambda f, x: f("ij,j", x.m, x.v)[0],
    "fill_diagonal": lambda f, x: f(x.m, x.v),
    "histogramdd": lambda f, x: f(x.m[:, :2], 2),
    "insert put": lambda f, x: f(x.v, x.i, x.w),
    "interp": lambda f, x: f(x.m, x.rising, x.v),
    "packbits unpackbits": lambda f, x: f(x.bytes),
    "piecewise": lambda f, x: f(x.v, [x.mask], [np.negative, 3]),
    "place putmask": lambda f, x: f(x.v, x.mask, x.w),
    "polyfit": lambda f, x: f(x.rising, x.v, 2),
    "put_along_axis": lambda f, x: f(x.m, x.i[:, None], 9, 1),
    "take_along_axis": lambda f, x: f(x.m, x.i[:, None], 1),
    "take": lambda f, x: f(x.m, x.i, 1),
    "ravel_multi_index": lambda f, x: f((x.i, x.j), (4, 4)),
    "unravel_index": lambda f, x: f(x.i, (2, 2)),
    "select": lambda f, x: f([x.mask, x.i > 0], [x.v, x.w]),
    "where": lambda f, x: f(x.mask, x.v, x.m),
    "tensordot linalg.tensordot linalg.matmul linalg.solve": lambda f, x: f(x.spd, x.m),
    "linalg.tensorsolve": lambda f, x: f(x.spd, x.v),
    """linalg.cholesky linalg.cond linalg.det linalg.diagonal linalg.eigvalsh linalg.inv linalg.matrix_norm
    linalg.matrix_rank linalg.matrix_transpose linalg.norm linalg.pinv linalg.qr linalg.slogdet linalg.svd
    linalg.svdvals linalg.trace linalg.vector_norm linalg.eig linalg.eigh linalg.eigvals""": lambda f, x: f(
        x.spd
    ),
    "linalg.lstsq": lambda f, x: f(x.m[:, :2], x.v),
    "linalg.matrix_power": lambda f, x: f(x.spd, -3),
    "linalg.multi_dot": lambda f, x: f([x.m, x.spd, x.v]),
    "linalg.tensorinv": lambda f, x: f(x.spd.reshape(2, 2, 4)),
    """fft.fft fft.fft2 fft.fftn fft.fftshift fft.hfft fft.ifft fft.ifft2 fft.ifftn fft.ifftshift fft.ihfft
    fft.irfft fft.irfft2 fft.irfftn fft.rfft fft.rfft2 fft.rfftn""": lambda f, x: f(x.m),
    """lib.scimath.arccos lib.scimath.arcsin lib.scimath.arctanh lib.scimath.log lib.scimath.log10
    lib.scimath.log2 lib.scimath.sqrt""": lambda f, x: f(x.rising * 1.5),
    "lib.scimath.logn lib.scimath.power": lambda f, x: f(x.v, x.w),
    "lib.stride_tricks.sliding_window_view": lambda f, x: f(x.m, (2, 3)),
    "lib.recfunctions.unstructured_to_structured": lambda f, x: f(x.m),
    "lib.recfunctions.merge_arrays": lambda f, x: f((x.v, x.i)),
    "lib.recfunctions.append_fields": lambda f, x: f(x.v, "i", x.i, usemask=False),
    "lib.recfunctions.rec_append_fields": lambda f, x: f(x.v, "i", x.i),
    "lib.recfunctions.stack_arrays": lambda f, x: f((x.v, x.w), usemask=False).tolist(),
    "lib.recfunctions.assign_fields_by_name": lambda f, x: f(x.v, x.w),
    "lib.recfunctions.repack_fields": lambda f, x: f(x.v),
    "lib.recfunctions.require_fields": lambda f, x: f(x.v, np.float32),
    "polynomial.polynomial.polygrid2d polynomial.polynomial.polyval2d": lambda f, x: f(x.v, x.w, x.m),
    "polynomial.polynomial.polyvalnd": lambda f, x: f((x.v, x.w), x.m),
    "busday_offset": lambda f, x: f("2024-03-01", x.i),
    "busday_count": lambda f, x: f("2024-03-01", "2024-04-01", out=x.i[0, ...]),
    "is_busday": lambda f, x: f(["2024-03-01"] * 4, out=x.mask),
    "strings.center strings.expandtabs strings.ljust strings.multiply strings.rjust strings.zfill": (
        lambda f, x: f(np.array("a\tb"), x.j * 3)
    ),
    "strings.mod": lambda f, x: f(np.array("%d"), x.i),
    "strings.replace": lambda f, x: f(np.array("aaa"), "a", "b", x.i),
    # NumPy 2.1 to 2.3 have these two.
    "in1d": lambda f, x: f(x.i, x.j),
    "trapz": lambda f, x: f(x.m),
    # NumPy 2.6 adds these two.
    "minmax": lambda f, x: f(x.m, axis=1),
    "top_k": lambda f, x: np.sort(f(x.m, 2)[0]),
}

# Functions of text, dates or records only. They refuse a numeric TensorBuffer as they do such an ndarray.
REFUSALS = {
    """datetime_as_string strings.capitalize strings.decode strings.encode strings.lower strings.swapcase
    strings.title strings.upper strings._split strings._rsplit strings._splitlines
    lib.recfunctions.structured_to_unstructured lib.recfunctions.find_duplicates""": lambda f, x: f(x.v),
    """char.equal char.greater char.greater_equal char.less char.less_equal char.not_equal strings._join
    strings.partition strings.rpartition strings.translate lib.recfunctions.recursive_fill_fields""": (
        lambda f, x: f(x.v, x.w)
    ),
    "lib.recfunctions.apply_along_fields": lambda f, x: f(np.sum, x.v),
    "lib.recfunctions.drop_fields lib.recfunctions.rec_drop_fields": lambda f, x: f(x.v, "a"),
    "lib.recfunctions.rename_fields": lambda f, x: f(x.v, {}),
    "lib.recfunctions.join_by lib.recfunctions.rec_join": lambda f, x: f("a", x.v, x.w),
}


def name_of(function):
    """The name that users call it by. Before NumPy 2.2, `__module__` may be a private module."""
    module = function.__module__.replace("_core.defchararray", "char").replace("_core.strings", "strings")
    module = module.replace("_scimath_impl", "scimath")
    return f"{module}.{function.__name__}".removeprefix("numpy.")


def by_name(table):
    return {name: call for names, call in table.items() for name in names.split()}


CALLS, REFUSED = by_name(SAMPLES), by_name(REFUSALS)
NAMES = sorted({name_of(function) for function in overrides.get_overridable_numpy_array_functions()})
UFUNCS = sorted({each for each in vars(np).values() if isinstance(each, np.ufunc)}, key=lambda f: f.__name__)


@pytest.fixture(params=["host", "native"])
def compare(request):
    """Runs a call on ndarrays and on TensorBuffers. The results must agree, and the operands afterwards."""
    gt.config.fallback = "allow"
    theirs = SimpleNamespace(**{name: array.copy() for name, array in OPERANDS.items()})
    ours = SimpleNamespace(
        **{name: put(array, make_device(request.param)) for name, array in OPERANDS.items()}
    )

    def run(function, call, refused=False):
        if refused:
            with pytest.raises((TypeError, ValueError, AttributeError)) as error:
                call(function, theirs)
            with pytest.raises(error.type):
                call(function, ours)
        else:
            assert_equal(call(function, ours), call(function, theirs), rtol=1e-10, atol=1e-12)
        assert_equal(list(vars(ours).values()), list(vars(theirs).values()), rtol=1e-10)

    return run


def function_named(name):
    module, _, function = f"numpy.{name}".rpartition(".")
    module = "numpy._core.strings" if module == "numpy.strings" else module
    return getattr(importlib.import_module(module), function)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", NAMES)
def test_function(compare, name):
    assert name in CALLS or name in REFUSED, f"add a sample call of numpy.{name}"
    compare(function_named(name), (CALLS | REFUSED)[name], name in REFUSED)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", [name for name in NAMES if function_named(name) in FUNCTIONS])
@pytest.mark.parametrize("min_device_size", [0, 5])
def test_function_with_intermediates_on_the_host(native, name, min_device_size):
    """Scalars are NumPy's own, and with a size of 5 the vectors are small but the matrices are not."""
    gt.config.scalars, gt.config.min_device_size, gt.config.fallback = "numpy", min_device_size, "allow"
    theirs = SimpleNamespace(**{key: array.copy() for key, array in OPERANDS.items()})
    ours = SimpleNamespace(**{key: put(array) for key, array in OPERANDS.items()})
    got, want = (CALLS[name](function_named(name), operands) for operands in (ours, theirs))
    assert_equal([got, *vars(ours).values()], [want, *vars(theirs).values()], rtol=1e-10, atol=1e-12)
    if isinstance(got, gt.TensorBuffer):
        assert got.device == ours.v.device


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufunc(compare, ufunc):
    floats = any(types.startswith("d" * ufunc.nin) for types in ufunc.types)
    names = (("m", "spd") if floats else ("i", "j"))[: ufunc.nin]
    compare(ufunc, lambda f, x: f(*(getattr(x, name) for name in names)), refused=ufunc is np.isnat)


LATER = {
    name: np.flip(array) * (1.5 if array.dtype.kind in "fc" else True) for name, array in OPERANDS.items()
}
LATER["rising"] = OPERANDS["rising"] * 0.75
# Exactly the sample calls that raise ReplayError, with words from its message. All others must replay.
NOT_REPLAYED = by_name(
    {
        # They look at values on the host: for a shape, a check, a choice of method, or to return them.
        """allclose argpartition argwhere array2string array_equal array_equiv array_repr array_str bincount
    compress digitize extract flatnonzero geomspace histogram histogram2d histogram_bin_edges histogramdd
    insert intersect1d lib.scimath.arccos lib.scimath.arcsin lib.scimath.arctanh lib.scimath.log
    lib.scimath.log10 lib.scimath.log2 lib.scimath.logn lib.scimath.power lib.scimath.sqrt linalg.cholesky
    linalg.cond linalg.eigh linalg.eigvalsh linalg.matrix_rank linalg.pinv linalg.qr linalg.svd linalg.svdvals
    linalg.inv linalg.matrix_power linalg.solve linalg.tensorinv linalg.tensorsolve linspace logspace
    nanargmax nanargmin nonzero partition piecewise place ravel_multi_index real_if_close save savetxt savez
    savez_compressed setdiff1d setxor1d strings.center strings.expandtabs strings.ljust strings.multiply
    strings.replace strings.rjust strings.zfill tril_indices_from trim_zeros triu_indices_from union1d unique
    unique_all unique_counts unique_inverse unique_values
    lib.recfunctions.unstructured_to_structured""": "a read on the host",
        # They have no kernel.
        """apply_along_axis apply_over_axes busday_count busday_offset in1d is_busday
    lib.recfunctions.append_fields lib.recfunctions.assign_fields_by_name lib.recfunctions.merge_arrays
    lib.recfunctions.rec_append_fields lib.recfunctions.repack_fields lib.recfunctions.require_fields
    lib.recfunctions.stack_arrays linalg.eig
    linalg.eigvals linalg.lstsq poly polyadd polyder polydiv polyfit polyint polymul
    polynomial.polynomial.polygrid2d polynomial.polynomial.polyval2d polynomial.polynomial.polyvalnd polysub
    roots strings.mod trapz""": "falls back",
    }
)


@pytest.fixture(params=os.environ.get("REPLAY_SWEEP", "host").split(","))
def replays(request):
    """Records a call, and checks a run of it on new data.

    The host compiles nothing, so it takes the sweep. REPLAY_SWEEP lists other variants, with commas between.
    """
    gt.config.fallback, gt.config.min_device_size = "allow", 1 << 16

    def check(function, call):
        ours = SimpleNamespace(**{key: put(x, make_device(request.param)) for key, x in OPERANDS.items()})
        theirs = SimpleNamespace(**{key: array.copy() for key, array in LATER.items()})
        with gt.CommandBuffer() as tape:
            got = call(function, ours)
        for key, array in LATER.items():
            getattr(ours, key).upload(array)
        tape.run()
        want = call(function, theirs)
        assert_equal([got, *vars(ours).values()], [want, *vars(theirs).values()], rtol=1e-10, atol=1e-12)

    return check


@pytest.mark.parametrize("name", [name for name in NAMES if name in CALLS])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
def test_function_replayed(replays, name):
    reason = NOT_REPLAYED.get(name)
    with pytest.raises(gt.ReplayError, match=reason) if reason else contextlib.nullcontext():
        replays(function_named(name), CALLS[name])


@pytest.mark.parametrize("ufunc", [each for each in UFUNCS if each is not np.isnat], ids=lambda f: f.__name__)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_ufunc_replayed(replays, ufunc):
    floats = any(types.startswith("d" * ufunc.nin) for types in ufunc.types)
    names = (("m", "spd") if floats else ("i", "j"))[: ufunc.nin]
    replays(ufunc, lambda f, x: f(*(getattr(x, name) for name in names)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [name for name in NAMES if function_named(name) in FUNCTIONS])
@pytest.mark.parametrize("scalars", ["device", "numpy"])
def test_function_repeated_from_its_recipe(name, scalars):
    """The second call with such operands is traced, and later ones follow the trace, on other values."""
    gt.config.fallback, gt.config.scalars, call = "allow", scalars, CALLS[name]
    for values in (OPERANDS, OPERANDS, LATER, OPERANDS):
        theirs = SimpleNamespace(**{key: array.copy() for key, array in values.items()})
        ours = SimpleNamespace(**{key: put(array.copy(), interpreter()) for key, array in values.items()})
        try:
            want = call(function_named(name), theirs)
        except ValueError:  # the later values do not suit every function
            assert values is LATER
            continue
        got = call(function_named(name), ours)
        assert_equal([got, *vars(ours).values()], [want, *vars(theirs).values()], rtol=1e-10, atol=1e-12)
