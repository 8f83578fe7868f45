"""`import gputensor as gt`: every name is there, and what reaches neither protocol is still right."""

import abc
import copy
import functools
import importlib
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import assert_equal, copy_package

import gputensor as gt
from gputensor.core import numpy_release

pytestmark = pytest.mark.usefixtures("native")


@pytest.mark.parametrize(
    "suffix", ["", ".fft", ".linalg", ".random", ".lib", ".testing", ".typing", ".ma", ".polynomial"]
)
def test_every_public_name_is_offered(suffix):
    ours, theirs = (importlib.import_module(name + suffix) for name in ("gputensor", "numpy"))
    assert set(theirs.__all__) <= set(ours.__all__) <= set(dir(ours))
    assert [name for name in ours.__all__ if not hasattr(ours, name)] == []
    assert not hasattr(ours, "no_such_name")


def test_what_we_do_not_replace_is_numpys_own():
    import gputensor.lib.recfunctions
    import gputensor.polynomial.chebyshev
    from gputensor.linalg import norm
    from gputensor.ma import masked

    assert (gt.sum, gt.float32, norm, gt.__version__) == (np.sum, np.float32, np.linalg.norm, np.__version__)
    assert masked is np.ma.masked
    assert gputensor.polynomial.chebyshev.chebfit is np.polynomial.chebyshev.chebfit
    assert gputensor.lib.recfunctions is sys.modules["numpy.lib.recfunctions"]
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("gputensor.ma.no_such_module")


def test_importing_loads_nothing_heavy(tmp_path):
    code = "import numpy, sys; had = {*sys.modules}; from gputensor import ones; print(*{*sys.modules} - had)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert "gputensor.functions.fft" in loaded
    assert {"pyopencl", "numpy.testing", "numpy.random", "numpy.ma", "multiprocessing"}.isdisjoint(loaded)


# The stubs of NumPy 2.1 do not list their names, so mypy sees none of those that we take from it.
NUMPYS_NAMES = """
from gputensor.lib.stride_tricks import as_strided
from gputensor.linalg import norm
from gputensor.typing import NDArray

def size(x: np.ndarray, y: NDArray[np.float32]) -> float:
    np.testing.assert_allclose(np.fft.rfft(x), as_strided(y), atol=np.pi)
    return float(norm(np.linalg.inv(x)) + np.ma.sum(y))

size(np.zeros(3, label="ours"), np.random.default_rng(0).random(3, np.float32))
np.lib.stride_tricks.sliding_window_view(np.sin(np.random.rand(4)), 2)
"""
TYPED = f"""
import gputensor as np
{NUMPYS_NAMES if numpy_release.is_at_least("2.2") else ""}
np.topk(np.hanning(3), 1), np.random.DeviceGenerator(0), np.fft.Fft1dPlan(4)
np.no_such_name
np.cumsum(1, no_such_keyword=2)
"""


def test_mypy_sees_the_names(tmp_path):
    copy_package(tmp_path)
    (tmp_path / "user.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-implicit-reexport", "user.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    lines = {
        TYPED.splitlines()[int(each.split(":")[1]) - 1] for each in report.splitlines() if "error:" in each
    }
    assert lines == set(TYPED.splitlines()[-2:]), report


def test_ndarray_is_both_kinds_of_array_but_no_scalar():
    x = gt.arange(3.0)
    for array in (x, gt.array(1), np.ones(2), np.ma.ones(2)):
        assert isinstance(array, gt.ndarray)
        assert issubclass(type(array), gt.ndarray)
        assert not gt.isscalar(array)
    for scalar in (x.sum(), x[0], np.float32(1), 1.0):
        assert not isinstance(scalar, gt.ndarray)
        assert gt.isscalar(scalar)
    assert type(x) in (list, gt.ndarray)
    assert isinstance(x, gt.ndarray | None)
    assert gt.ndarray[tuple, np.dtype].__origin__ is gt.ndarray
    assert list(map(gt.ndarray.tolist, [x, np.ones(1)])) == [[0, 1, 2], [1]]


def test_singledispatch_on_ndarray_finds_both_kinds():
    is_array = functools.singledispatch(lambda _: False)
    is_array.register(gt.ndarray, lambda _: True)
    assert [is_array(each) for each in (gt.ones(1), np.ones(1), [1])] == [True, True, False]


def test_ndarray_can_be_called_and_viewed_as():
    made = gt.ndarray((2, 3), np.int8, order="F")
    assert (type(made), made.dtype, made.strides) == (gt.TensorBuffer, np.int8, (1, 2))
    memory, x = bytearray(2), gt.zeros(2, np.uint8)
    for target in (memory, x):
        gt.ndarray(1, np.uint8, buffer=target, offset=1)[0] = 7
        assert list(target) == [0, 7]
    x.view(gt.ndarray)[0] = 1
    assert x.tolist() == [1, 7]
    plain = np.ma.array([1, 2], mask=[0, 1]).view(gt.ndarray)
    assert (repr(plain), plain.sum(), type(plain + 1), type(plain[:1])) == (
        "array([1, 2])",
        3,
        *[np.ndarray] * 2,
    )


def test_ndarray_can_be_subclassed_in_the_usual_ways():
    class Tagged(gt.ndarray):
        def __new__(cls, values):
            return gt.asarray(values).view(cls)

    class Blank(gt.ndarray, abc.ABC):
        def __new__(cls, shape):
            return gt.ndarray.__new__(cls, shape)

    tagged = Tagged([1, 2])
    tagged[0] = 5
    assert (type(tagged + 1), tagged.tolist(), type(Blank(2))) == (Tagged, [5, 2], Blank)
    assert isinstance(tagged, gt.ndarray)
    assert not isinstance(gt.ones(2), Tagged)
    assert not isinstance(gt.ones(2), Blank)


def edited(edit):
    def body(xp):
        x = xp.arange(12.0).reshape(4, 3)
        return edit(xp, x), x

    return body


def write_through_nditer(xp, x):
    later = x + 1
    with xp.nditer([x[::2].T, xp.ones(2)], op_flags=[["readwrite"], ["readonly"]]) as walk:
        for element, one in walk:
            element[...] += one + float(x.sum())
    return later


def write_through_nested_iters(xp, x):
    outer, inner = xp.nested_iters(x, [[0], [1]], op_flags=["readwrite"])
    for _ in outer:
        for element in inner:
            element *= 2


def write_ahead_of_ndenumerate(xp, x):
    for (row, column), value in xp.ndenumerate(x):
        x[(row + 1) % 4, column] = value


BODIES = [
    lambda xp: xp.mgrid[0:3, 1:2:3j],
    lambda xp: xp.mgrid[-2:3, 5:0:-2, 0:1],
    lambda xp: xp.mgrid[0:1:0.3, 0:0],
    lambda xp: xp.mgrid[0 : xp.arange(4).max()],
    lambda xp: xp.ogrid[0:1:0.25, :2],
    lambda xp: xp.r_[1:4, 0, [5, 6]],
    lambda xp: xp.r_[xp.ones(2, np.float32), 0.5, np.arange(2, dtype=np.int8), xp.ones(2, np.int8)[0]],
    lambda xp: xp.r_["0,2", xp.ones(2), xp.zeros(2)],
    lambda xp: xp.r_[xp.eye(2), xp.ones((1, 2))],
    lambda xp: xp.c_[xp.arange(2), xp.eye(2)],
    lambda xp: xp.c_[1:3, [3, 4]],
    lambda xp: (xp.hanning(4), xp.hamming(4), xp.bartlett(4), xp.blackman(4), xp.kaiser(4, 2)),
    lambda xp: (xp.tril_indices(3), xp.triu_indices(3, 1), xp.mask_indices(3, xp.triu)),
    lambda xp: (xp.tile([0, 1], 3), xp.repeat(2, 3), xp.resize([1, 2], 5), xp.meshgrid(range(2), [1, 2, 3])),
    lambda xp: xp.vectorize(lambda a, b: (max(a, b), a > b))(xp.arange(4), 2),
    lambda xp: xp.bmat([[xp.eye(2), xp.ones((2, 1))]]).tolist(),
    edited(lambda xp, x: xp.lib.stride_tricks.as_strided(x, (3,), (32,)).fill(-1)),
    edited(lambda xp, x: xp.asmatrix(x[1:]).fill(5)),
    edited(lambda xp, x: xp.ma.array(x, mask=x > 4).__iadd__(1).tolist()),
    edited(lambda xp, x: xp.ma.masked_where(x[0] > 1, x[0], copy=False).put(0, 9)),
    edited(lambda xp, x: xp.ma.putmask(x, x > 4, 0)),
    edited(lambda xp, x: xp.rec.array(x, copy=False).fill(1)),
    edited(lambda xp, x: xp.polynomial.polynomial.polyvalfromroots(x, [1, 2, 3])),
    edited(lambda xp, x: xp.polynomial.chebyshev.chebval(x[0], x)),
    edited(lambda xp, x: xp.polynomial.polynomial.polyval(x, [1, 2])),
    edited(write_through_nditer),
    edited(write_through_nested_iters),
    edited(write_ahead_of_ndenumerate),
    edited(lambda xp, x: [float(each) for each in xp.nditer(x.T)]),
]


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("body", BODIES)
def test_what_reaches_neither_protocol_matches_numpy(body):
    assert_equal(body(gt), body(np))


def test_an_array_returns_to_its_device_after_nditer(native):
    x = gt.zeros((4, 3))
    write_through_nditer(gt, x)
    assert x.device is native


DRAWS = [
    lambda xp, source: source.normal(xp.arange(3.0), 2, size=(2, 3)),
    lambda xp, source: (source.random(), source.random(2), source.poisson(3, 4)),
    lambda xp, source: source.multivariate_normal([0, 0], xp.eye(2), 2),
    lambda xp, source: (source.choice(5, 3, replace=False), source.permutation(4)),
]
ON_ARRAYS = [
    lambda source, x: source.shuffle(x),
    lambda source, x: source.shuffle(x[:, 1]),
    lambda source, x: source.permutation(x),
    lambda source, x: (source.choice(x[0]), source.choice(x[0], (2, 2), p=[0.5, 0.25, 0.25])),
]
ONLY_GENERATORS = [
    lambda source, x: source.shuffle(x, axis=1),
    lambda source, x: (source.permutation(x, 1), source.choice(x, 2, axis=1)),
    lambda source, x: (source.permuted(x, axis=0), source.permuted(x, axis=1, out=x) is x),
    lambda source, x: source.random(out=x) is x,
    lambda source, x: source.standard_normal(None, np.float64, x[1]),
    lambda source, x: source.spawn(1)[0].integers(9, size=3),
]


def seeded_legacy(xp):
    xp.random.seed(xp.arange(2))
    return xp.random


@pytest.mark.parametrize(
    "make",
    [seeded_legacy, lambda xp: xp.random.RandomState(0), lambda xp: xp.random.default_rng(0)],
    ids=["legacy", "RandomState", "default_rng"],
)
@pytest.mark.parametrize("size", [0, 1 << 16])
def test_random_numbers_are_numpys_own(make, size):
    gt.config.min_device_size = size

    def body(xp):
        source, x = make(xp), xp.arange(12.0).reshape(4, 3)
        draws = [draw(xp, source) for draw in DRAWS]
        for draw in ON_ARRAYS + (ONLY_GENERATORS if hasattr(source, "permuted") else []):
            draws += [draw(source, x), x.copy()]
        return draws, source.random()

    assert_equal(body(gt), body(np))
    assert type(make(gt).random()) is float


@pytest.mark.parametrize("make", [gt.random.default_rng, gt.random.RandomState])
def test_generators_pickle_and_pass_for_numpys(make):
    source = make(0)
    source.standard_normal()  # RandomState keeps the second of a pair
    theirs = getattr(np.random, type(source).__name__)
    assert isinstance(source, theirs)
    assert isinstance(theirs(np.random.PCG64()), type(source))
    twins = pickle.loads(pickle.dumps(source)), copy.deepcopy(source)
    want = np.asarray(source.standard_normal(3))
    assert_equal([twin.standard_normal(3) for twin in twins], [want, want])


def test_replaced_functions_pickle_by_name():
    for function in (
        gt.random.rand,
        gt.random.shuffle,
        gt.hanning,
        gt.tile,
        gt.ndarray,
        gt.testing.assert_equal,
    ):
        assert pickle.loads(pickle.dumps(function)) is function


def test_an_archive_gives_tensors():
    file = io.BytesIO()
    gt.savez(file, numbers=gt.arange(3), words=["a"])
    file.seek(0)
    with gt.load(file) as archive:
        assert_equal(archive["numbers"], np.arange(3))
        assert type(archive["words"]) is np.ndarray


def test_frombuffer_shares_bytes_that_can_change():
    memory = bytearray(2)
    gt.frombuffer(memory, np.uint8)[1] = 7
    assert memory == b"\0\7"
    assert isinstance(gt.frombuffer(memory, np.uint8, device="host"), gt.TensorBuffer)
