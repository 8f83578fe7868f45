"""`import gputensor.numpy as np`: what it shares, its scalars, its mark and its pickles are NumPy's."""

import copy
import io  # noqa: F401 (for the expressions below)
import operator  # noqa: F401
import pickle
import subprocess
import sys

import numpy as np
import pytest
from capsules import consume
from interpreter import interpreter

import gputensor as gt
import gputensor.numpy as drop_in


class Subclass(np.ndarray):
    pass


class Holder:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array.copy() if copy else self.array


@pytest.fixture(params=[0, 1000], ids=["large", "small"])
def any_size(request):
    gt.config.min_device_size, gt.config.fallback = request.param, "allow"
    with gt.use_device(interpreter()):
        yield


def _operands(module):
    """Two of the module's arrays, and one that is NumPy's in either case."""
    np.random.seed(0)
    square = module.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]])
    return {"x": module.arange(8.0) + 1, "m": square, "n": np.arange(8.0)}


def _described(result, operands):
    """A result's kind, its values, and the operands whose memory it shares."""
    if isinstance(result, (tuple, list)):
        return type(result).__name__, [_described(each, operands) for each in result]
    if isinstance(result, gt.TensorBuffer):
        assert result._is_drop_in and not result._scalar
        result = np.asarray(result)
    if not isinstance(result, (np.ndarray, np.generic, float)):
        return type(result), result
    values = np.asarray(result)
    shared = [name for name, each in operands.items() if np.shares_memory(values, np.asarray(each))]
    listed = (values.round(9) if values.dtype.kind in "fc" else values).tolist()
    return type(result), values.dtype, values.flags.writeable, listed, shared


def assert_means_the_same(expression):
    outcomes = []
    for module in (drop_in, np):
        operands = _operands(module)
        names = {**globals(), **operands, "np": module, "numpy": np, "rng": module.random.default_rng(0)}
        result = _described(eval(expression, names), operands)
        outcomes.append((result, [each.tolist() for each in operands.values()]))
    assert outcomes[0] == outcomes[1]


CONVERSIONS = """
    np.asarray({}); np.asarray({}, float); np.asarray({}, "f4"); np.asanyarray({}); np.ascontiguousarray({})
    np.ascontiguousarray({}[::2]); np.asfortranarray({}); np.require({}, float, "CAW"); np.array({})
    np.array({}, copy=False); np.array({}, copy=None, ndmin=2); np.copy({}); np.astype({}, float, copy=False)
    np.asarray_chkfinite({}); np.frombuffer({}); np.from_dlpack({}); numpy.from_dlpack({}, copy=False)
    np.ndarray(3, float, {}); np.asarray(memoryview({})); np.asarray(Holder({})); np.array(Holder({}))
    np.asarray({}.view(Subclass)); np.asanyarray({}.view(Subclass)); np.asmatrix({}); np.ma.array({})
    np.rec.array({}, copy=False); {}.view("M8[s]"); np.asarray({}, device="cpu"); np.asarray({}, like=x)
    np.asarray({}, device=x.device); {}.to_device("cpu")
    np.lib.stride_tricks.as_strided({}, (2,), (16,)); np.lib.stride_tricks.as_strided({}, (2,), (4,))
"""
SCALARS = """
    x[0]; m[0, 1]; x.flat[2]; next(x.flat); list(x); next(reversed(x)); x.sum(); x.argmax(); x.any(); x @ x
    m.trace(); x.take(1); np.array(3.0) + 1; np.array(3.0)[()]; divmod(np.array(3.0), 2); np.median(x)
    np.average(x, returned=True); np.einsum("i,i", x, x); np.add.reduce(x); np.linalg.norm(x); sum(x)
    np.linalg.slogdet(m); np.linalg.lstsq(m, m[0]); np.fft.fft(x)[0]; np.linspace(0, 1, 3, retstep=True)
    np.random.rand(); np.random.choice(x); rng.integers(5); rng.choice(x); np.unstack(x)
"""
ARRAYS = """
    np.zeros(()); np.mgrid[:2, :3]; np.r_[x, 1]; np.fromfunction(operator.add, (2, 2)); np.fft.fftfreq(4)
    np.loadtxt(io.StringIO("1 2")); np.frombuffer(bytes(16)); np.vectorize(abs)(x); x + n; n + x; x[x > 2]
    x.copy(); copy.deepcopy(x); x.flat[1:3]; np.split(x, 2); np.unique_counts(x); np.add.outer(x, x)
    np.add(x, 1, out=n); np.random.rand(3); rng.permutation(m); rng.permuted(m, out=m); rng.shuffle(m)
    rng.random(out=x); rng.spawn(1)[0].random(2); copy.deepcopy(rng).shuffle(m)
    copy.deepcopy(np.random.RandomState(0)).shuffle(m)
"""


def _each(table):
    return [each.strip() for line in table.strip().splitlines() for each in line.split(";")]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("source", ["x", "n"])
@pytest.mark.parametrize("conversion", _each(CONVERSIONS))
def test_a_conversion_shares_where_numpys_does(any_size, conversion, source):
    assert_means_the_same(conversion.replace("{}", source))


@pytest.mark.parametrize("expression", _each(SCALARS) + _each(ARRAYS))
def test_scalars_are_numpys_and_arrays_have_the_mark(any_size, expression):
    assert_means_the_same(expression)


def test_a_mapped_file_is_written_to(any_size, tmp_path):
    drop_in.save(path := tmp_path / "values.npy", drop_in.zeros(4))
    mapped = drop_in.load(path, mmap_mode="r+")
    drop_in.asarray(mapped)[:2] = 1
    drop_in.ascontiguousarray(mapped)[3] = 2
    mapped.flush()
    assert np.load(path).tolist() == [1, 1, 0, 2]


def test_a_new_array_goes_to_the_device_that_is_named(any_size):
    there = drop_in.ones(2, device="host")
    for made in (drop_in.asarray(range(3), device=there.device), drop_in.asarray(range(3), like=there)):
        assert made.device == "host" and made._is_drop_in
    assert drop_in.zeros(2, device="cpu").device is gt.default_device()


def test_dlpack_lends_only_while_its_consumer_lives(cl_device):
    x = drop_in.ones(8) + 1
    earlier = x + 1
    consume(x)[:] = 4
    assert set((x + 1).tolist()) == {5} and set(earlier.tolist()) == {3}
    assert not x.storage.is_on_host and not x.storage.shared


def test_a_result_has_the_mark_only_if_all_our_operands_do(any_size):
    marked, other = drop_in.ones(3), gt.ones(3)
    for mixed in (marked + other, np.concatenate([marked, other]), other):
        assert type(mixed.sum()) is gt.TensorBuffer and b"gputensor" in pickle.dumps(mixed)
    marked += other
    assert type(marked.sum()) is np.float64


def test_a_chosen_kind_of_scalar_wins(any_size):
    gt.config.scalars = "device"
    assert type(drop_in.ones(3).sum()) is gt.TensorBuffer


def test_an_in_place_product_refuses_a_vector(any_size):
    square = drop_in.eye(3)
    with pytest.raises(ValueError, match="two axes"):
        square @= drop_in.ones(3)


def test_flags_compare_with_numpys(any_size):
    assert np.ones(3).flags == drop_in.ones(3).flags != np.ones(3)[::2].flags


def test_a_function_equals_numpys_own():
    assert drop_in.zeros == np.zeros != drop_in.ones and {np.zeros: 1}[drop_in.zeros] == 1


def test_a_copied_generator_draws_on_from_the_same_point():
    for generator in (drop_in.random.RandomState(0), drop_in.random.default_rng(0)):
        generator.normal()
        assert copy.deepcopy(generator).normal(size=3).tolist() == generator.normal(size=3).tolist()


def test_pickles_open_without_gputensor(any_size):
    x, random = drop_in.arange(6.0) + 1, drop_in.random
    named = [
        drop_in.zeros,
        drop_in.ndarray,
        drop_in.nditer,
        random.rand,
        random.Generator,
        random.RandomState,
    ]
    things = [x, x[::-2], x[0]], random.default_rng(0), random.RandomState(0), drop_in.vectorize(abs), named
    source = """if True:
        import pickle, sys
        import numpy as np
        sys.modules["gputensor"] = None
        for _ in range(2):
            arrays, rng, legacy, absolute, named = pickle.load(sys.stdin.buffer)
            assert [each.tolist() for each in arrays] == [[1, 2, 3, 4, 5, 6], [6, 4, 2], 1]
            assert rng.random() == np.random.default_rng(0).random()
            assert legacy.rand() == np.random.RandomState(0).rand() and absolute([-1]).tolist() == [1]
            assert named[:3] == [np.zeros, np.ndarray, np.nditer]
            assert named[3:] == [np.random.rand, np.random.Generator, np.random.RandomState]
    """
    pickles = pickle.dumps(things, 2) + pickle.dumps(things, 5)
    subprocess.run([sys.executable, "-c", source], input=pickles, check=True)


class OwnGenerator(drop_in.random.Generator):
    pass


def test_a_subclass_of_one_of_its_classes_pickles_as_itself():
    assert pickle.loads(pickle.dumps(OwnGenerator)) is OwnGenerator


def test_an_out_of_band_pickle_shares_memory(any_size):
    x, buffers = drop_in.zeros(4) + 1, []
    opened = pickle.loads(pickle.dumps(x, 5, buffer_callback=buffers.append), buffers=buffers)
    x[0] = 5
    assert opened.tolist() == [5, 1, 1, 1]


def test_a_labelled_or_tracked_array_keeps_our_pickle(any_size):
    labelled, tracked = drop_in.ones(2), drop_in.ones(2)
    labelled.label, tracked.requires_grad = "bias", True
    labelled, tracked = pickle.loads(pickle.dumps((labelled, tracked)))
    assert labelled.label == "bias" and tracked.requires_grad


def test_an_empty_list_with_every_size_on_the_device(native):
    assert gt.numpy.array([]).shape == gt.array(()).shape == (0,)


def test_single_draws_are_numpys():
    def draws(random):
        random.seed(1)
        new, old = random.default_rng(1), random.RandomState(1)
        singles = [
            random.rand(),
            random.randn(),
            new.random(),
            new.normal(1, 2.5),
            new.integers(9),
            old.rand(),
        ]
        arrays = [new.random(2), new.normal(1, 2, 3), new.poisson([1, 2]), old.randint(0, 9, 4), old.rand(2)]
        return [(type(each), each) for each in singles], arrays

    (got, ours), (want, numpys) = draws(drop_in.random), draws(np.random)
    assert got == want and {type(each) for each in ours} == {gt.TensorBuffer}
    assert [each.tolist() for each in ours] == [each.tolist() for each in numpys]


@pytest.mark.parametrize(
    "expression",
    [
        *(
            f"np.{name}({x})"
            for name in ("shape", "ndim", "size", "squeeze", "atleast_2d")
            for x in ("a", "a[0, 0]")
        ),
        *(f"np.ascontiguousarray({x})" for x in ("a", "a.T", "a[0, 0, 0, ...]")),
        *(f"np.expand_dims(a.T, axis={axis})" for axis in (0, -1, 3, -4, 4, (0, 1))),
        *(f"np.swapaxes(a, {axis}, -1)" for axis in (0, 2, 3)),
        *(f"np.arange({ends})" for ends in ("2, 9", "9, 2, -3", "0, 1, 0.1", "1, 1", "0, 5, 0", "0.5, 4")),
        "np.squeeze(a[:1, :, :1])",
        "np.dot(a[:, 0], a[:, 0].T)",
        "np.dot(a[:, 0], a[0, 0])",
        "np.random.default_rng(0).choice(a[0, 0], 5)",
    ],
)
def test_the_quick_ways_of_small_arrays(expression):
    gt.config.min_device_size = 65536

    def outcome(module):
        a = module.arange(6.0).reshape(2, 1, 3)
        try:
            result = eval(expression, {"np": module, "a": a})
        except (ValueError, ZeroDivisionError) as error:
            return type(error)
        values = np.asarray(result)
        shares = np.shares_memory(values, np.asarray(a))
        return (
            values.tolist(),
            values.dtype,
            values.flags.c_contiguous,
            shares,
            isinstance(result, module.ndarray),
        )

    assert outcome(drop_in) == outcome(np)
