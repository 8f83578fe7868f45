"""What the engine repeats or reuses: recipes, planned launchers, donated buffers and fresh zeros.

Recipes and plans act from the third call with like operands, so each test goes on past that, with new values.
"""

import operator
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from interpreter import interpreter
from support import sample

import gputensor as gt
from gputensor import nn
from gputensor.engine.recipes import repeatable

ROUNDS = 5


@pytest.fixture
def lazy():
    """A device on which values are pending as on a GPU, but nothing is compiled."""
    with gt.use_device(interpreter()) as device:
        yield device


@contextmanager
def python_calls():
    """The names of gputensor's own Python functions that run in a block."""
    names, before = set(), sys.getprofile()

    def note(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("gputensor."):
            names.add(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        yield names
    finally:
        sys.setprofile(before)


def counted(function):
    """A repeatable function, and a list that grows whenever its body runs."""
    runs = []

    def body(*args, **kwargs):
        runs.append(None)
        return function(*args, **kwargs)

    return repeatable(body), runs


def at_offset(array, offset):
    """An array on the device, that many elements into a larger storage."""
    padded = np.concatenate([np.zeros(offset, array.dtype), array.ravel(), np.zeros(3, array.dtype)])
    return gt.asarray(padded)[offset : offset + array.size].reshape(array.shape)


def assert_close(got, want, tolerance=1e-11):
    want = want.download() if isinstance(want, gt.TensorBuffer) else want
    np.testing.assert_allclose(got.download(), want, tolerance, tolerance, strict=True)


def test_a_recipe_takes_the_place_of_the_body(lazy):
    repeated, runs = counted(lambda x, y: (x[1:] * y[:-1]).sum(1) + 1)
    for seed in range(ROUNDS):
        a, b = sample((2, 4, 6), np.float64, seed)
        assert_close(repeated(at_offset(a, seed), at_offset(b, 7 - seed)), (a[1:] * b[:-1]).sum(1) + 1)
    assert len(runs) == 2


def test_equal_numbers_of_other_types_and_signs_have_their_own_recipes(lazy):
    repeated, runs = counted(operator.mul)
    a, numbers = np.arange(1, 5, dtype=np.int8), [1, 1.0, True, np.float32(1), np.int32(1), 0.0, -0.0]
    for number in numbers * ROUNDS:
        got, want = repeated(gt.asarray(a), number).download(), a * number
        assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())
    assert len(runs) == 2 * len(numbers)


def test_a_function_that_reads_values_is_never_repeated(lazy):
    repeated, runs = counted(lambda x: x + 1 if x.sum() > 0 else x - 1)
    for sign in (1, 1, 1, 1, -1, 1, -1):
        assert repeated(gt.full(4, sign)).tolist() == [2 * sign] * 4
    assert len(runs) == 7


def test_a_warning_comes_from_every_call(lazy):
    for _ in range(ROUNDS):
        with pytest.warns(np.exceptions.ComplexWarning):
            np.concatenate([gt.ones(4, complex)] * 2, dtype=float, casting="unsafe")


def test_errstate_is_obeyed_once_there_is_a_recipe(lazy):
    x = gt.asarray([1e308, -1e308])
    for _ in range(ROUNDS):
        np.diff(x)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        np.diff(x)


def test_operands_may_come_to_overlap(lazy):
    def update(target, source):
        old = target * 2
        target[...] = source + 1
        return old + source

    repeated, runs = counted(update)
    for shift in (None, 0, 1, -1, 6) * ROUNDS:
        results = []
        for xp, function in ((np, update), (gt, repeated)):
            x, y = xp.asarray(sample(16, np.float64)), xp.asarray(sample(16, np.float64, 1))
            results.append((function(x[2:8], y[2:8] if shift is None else x[2 + shift : 8 + shift]), x))
        for want, got in zip(*results, strict=True):
            assert_close(got, want)
    assert len(runs) == 10


def test_a_repeated_view_belongs_to_its_own_operand(lazy):
    repeated, runs = counted(lambda x: x[1:].T)
    for offset in range(ROUNDS):
        x = at_offset(np.zeros((3, 2)), offset)
        view = repeated(x)
        view[...] = 1
        assert view.base is x.base and x.tolist() == [[0, 0], [1, 1], [1, 1]]
    assert len(runs) == 2
    assert not repeated(np.broadcast_to(x, x.shape)).flags.writeable


def test_a_repeated_result_ignores_a_later_write(lazy):
    for seed in range(ROUNDS):
        x = gt.asarray(a := sample(8, np.float64, seed))
        rolled, steps = np.roll(x, 3), np.diff(x)
        x[...] = 0
        assert_close(rolled, np.roll(a, 3))
        assert_close(steps, np.diff(a))


def test_a_recipe_survives_its_operands_going_to_the_host(lazy):
    repeated, runs = counted(lambda x: np.cumsum(np.concatenate([x, x * 2]), 0).T @ np.tile(x, (2, 1)))
    for seed in range(3 * ROUNDS):
        a = sample((3, 4), np.float64, seed)
        gt.config.min_device_size = 0
        x = at_offset(a, seed)
        gt.config.min_device_size = 20
        assert_close(repeated(x), np.cumsum(np.concatenate([a, a * 2]), 0).T @ np.tile(a, (2, 1)))
    assert len(runs) < 3 * ROUNDS


FUNCTIONS = {
    "concatenate": lambda m, i: np.concatenate([m, m[::-1], m[1:2]]),
    "stack": lambda m, i: np.stack([m[0], m[2]], 1),
    "roll": lambda m, i: np.roll(m, (1, -2), (0, 1)),
    "pad": lambda m, i: np.pad(m, (1, 2), "reflect"),
    "cumsum": lambda m, i: np.cumsum(m.T, 0),
    "var": lambda m, i: np.var(m, 1, ddof=1),
    "einsum": lambda m, i: np.einsum("ij,kj->ki", m, m[1:]),
    "fft2": lambda m, i: np.fft.fft2(m),
    "take": lambda m, i: np.take(m, i, 1),
    "_read": lambda m, i: m[i, i[::-1]],
    "_write": lambda m, i: operator.setitem(m, i, 2.5) or m,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_repeated_at_any_offset(lazy, name):
    for seed in range(ROUNDS):
        a, indices = sample((4, 6), np.float64, seed), np.random.default_rng(seed).integers(-4, 4, 5)
        x, i = at_offset(a, seed), at_offset(indices, 2 * seed)
        with python_calls() as calls:
            got = FUNCTIONS[name](x, i)
        assert_close(got, FUNCTIONS[name](a, indices))
    assert name not in calls


@pytest.mark.parametrize("bad", [9, -9])
@pytest.mark.parametrize(
    "use",
    [
        operator.getitem,
        lambda m, i: np.take(m, i, 0),
        lambda m, i: operator.setitem(m, i, 1),
        lambda m, i: np.add.at(m, i, 1),
        lambda m, i: nn.embedding(i, m),
        lambda m, i: nn.cross_entropy(m, i),
    ],
)
def test_a_bad_index_is_found_on_a_later_call(lazy, use, bad):
    a, i = sample((4, 6), np.float64), gt.asarray([3, 0, 1, 1])
    for _ in range(ROUNDS):
        use(gt.asarray(a), i)
    x, i[2] = gt.asarray(a), bad
    with pytest.raises(IndexError):
        use(x, i)
    assert_close(x, a, 0)


LAYERS = {
    "linear": (nn.linear, (3, 4), (5, 4), (5,)),
    "layer_norm": (nn.layer_norm, (3, 4), (4,), (4,)),
    "rms_norm": (nn.rms_norm, (3, 4), (4,)),
    "relu": (nn.relu, (3, 4)),
    "gelu": (nn.gelu, (3, 4)),
    "softmax": (nn.softmax, (3, 4)),
    "log_softmax": (nn.log_softmax, (3, 4)),
    "conv2d": (lambda x, w, b: nn.conv2d(x, w, b, padding=1), (2, 2, 4, 4), (3, 2, 3, 3), (3,)),
    "max_pool2d": (lambda x: nn.max_pool2d(x, 2), (2, 2, 4, 4)),
    "embedding": (lambda w: nn.embedding(np.argsort(w[:, 0])[:3], w), (5, 4)),
    "cross_entropy": (lambda x: nn.cross_entropy(x, np.argmin(x, 1)), (3, 4)),
}


def through_layer(name, seed, is_tracked=lambda place: True):
    """A layer's result, the gradients of its inputs, and the Python functions that its call ran."""
    layer, *shapes = LAYERS[name]
    inputs = [
        gt.asarray(sample(shape, np.float64, 9 * seed + place), requires_grad=is_tracked(place))
        for place, shape in enumerate(shapes)
    ]
    with python_calls() as calls:
        result = layer(*inputs)
    if result.requires_grad:
        result.backward(gt.asarray(sample(result.shape, np.float64, seed)))
    return result, [each.grad for each in inputs], calls


def assert_layer_is_as_on_the_host(name, *args):
    result, gradients, calls = through_layer(name, *args)
    with gt.use_device("host"):
        want, wanted_gradients, _ = through_layer(name, *args)
    assert (result.requires_grad, result.layout) == (want.requires_grad, want.layout)
    assert_close(result.detach(), want.detach())
    for got, wanted in zip(gradients, wanted_gradients, strict=True):
        assert (got is None) == (wanted is None)
        if wanted is not None:
            assert_close(got, wanted)
    return calls


@pytest.mark.parametrize("name", LAYERS)
def test_a_tracked_layer_is_repeated_with_its_gradients(lazy, name):
    for seed in range(ROUNDS):
        calls = assert_layer_is_as_on_the_host(name, seed)
    assert name not in calls


@pytest.mark.parametrize("name", LAYERS)
def test_what_is_tracked_may_change_between_calls(lazy, name):
    for seed in range(ROUNDS):
        assert_layer_is_as_on_the_host(name, seed, lambda place: place == 0)
        assert_layer_is_as_on_the_host(name, seed, lambda place: place != 0)
        with gt.no_grad():
            assert_layer_is_as_on_the_host(name, seed)


def test_a_layer_that_raises_leaves_gradients_on(lazy):
    w = gt.asarray(sample((4, 6)), requires_grad=True)
    for _ in range(ROUNDS):
        nn.embedding(gt.asarray([1, 2]), w)
    with pytest.raises(IndexError):
        nn.embedding(gt.asarray([1, 4]), w)
    assert (w * 2).requires_grad


def test_one_array_may_be_two_operands_of_a_layer(lazy):
    for seed, is_same in enumerate([False] * ROUNDS + [True] * ROUNDS + [False]):
        a = sample((4, 4), np.float64, seed)
        x, w = gt.asarray(a, requires_grad=True), gt.asarray(a, requires_grad=True)
        nn.linear(x, x if is_same else w).sum().backward()
        assert_close(x.grad, np.ones((4, 4)) @ a * (1 + is_same))


def test_a_repeated_layer_saves_a_value_that_is_overwritten(lazy):
    for seed in range(ROUNDS):
        x, w = gt.asarray(a := sample((3, 4), np.float64, seed)), gt.ones((2, 4), requires_grad=True)
        y = nn.linear(x, w)
        x[...] = 0
        y.sum().backward()
        assert_close(w.grad, np.ones((2, 3)) @ a)


def test_a_label_stays_with_its_own_call(lazy):
    for number in range(ROUNDS):
        x = gt.asarray(sample(4), requires_grad=True, label=f"x{number}")
        y, seen = nn.relu(x), []
        assert y.label is None
        y.label = f"y{number}"
        with gt.backward_hook(lambda node, _, seen=seen: seen.append(node.label)):
            y.backward(gt.ones(4, np.float32))
        assert seen == [f"y{number}", f"x{number}"]


def test_second_derivatives_through_repeated_layers(lazy):
    def curvature(a):
        slope = gt.grad(lambda x: (nn.softmax(nn.gelu(nn.linear(x, x))) ** 2).sum())
        return gt.grad(lambda x: (slope(x) ** 2).sum())(gt.asarray(a))

    for seed in range(ROUNDS):
        got = curvature(a := sample((3, 4), np.float64, seed))
        with gt.use_device("host"):
            assert_close(got, curvature(a), 1e-9)


@pytest.mark.parametrize(("rows", "inner", "columns"), [(24, 40, 32), (4, 8192, 4)])
def test_a_planned_product_uses_each_call_s_buffers(cl_device, rows, inner, columns):
    results = []
    for seed in range(ROUNDS):
        a, b = sample((rows, inner), seed=seed), sample((inner, columns), seed=seed + 9)
        x, y = gt.asarray(a), gt.asarray(b)
        with python_calls() as calls:
            results.append((x @ y, a @ b))
    assert "_matmul" not in calls
    for got, want in results:
        assert_close(got, want, 2e-3)


def test_a_plan_minds_offsets_scalars_and_shared_buffers(native):
    a = sample((3, 16, 16))
    x, y = gt.asarray(a), gt.asarray(-a)
    for first, second, factor, is_shared in [
        (0, 1, 2, True),
        (0, 1, 2, False),
        (2, 0, 2, True),
        (0, 1, 3, True),
    ]:
        for _ in range(ROUNDS):
            got = (x[first] * factor) @ (x if is_shared else y)[second]
            assert_close(got, (a[first] * factor) @ (a if is_shared else -a)[second], 1e-4)


def test_planned_rows_follow_new_indices(native):
    x = gt.asarray(a := sample((9, 1024)))
    for seed in range(ROUNDS):
        i = gt.asarray(indices := np.random.default_rng(seed).integers(-9, 9, 6))
        with python_calls() as calls, gt.profile() as profile:
            got = x[i]
        assert_close(got, a[indices], 0)
    assert "take_rows" in str(profile) and "_plan" not in calls


def test_attention_and_its_gradients_are_repeated(native):
    def attend(seed):
        inputs = [gt.asarray(each, requires_grad=True) for each in sample((3, 2, 64, 32), seed=seed)]
        with python_calls() as calls:
            result = nn.scaled_dot_product_attention(*inputs)
            result.backward(gt.asarray(sample(result.shape, seed=seed)))
        return [result.detach(), *(each.grad for each in inputs)], calls

    for seed in range(ROUNDS):
        results, calls = attend(seed)
        with gt.use_device("host"):
            for got, want in zip(results, attend(seed)[0], strict=True):
                assert_close(got, want, 1e-4)
    assert "scaled_dot_product_attention" not in calls


class AdamByHand:
    """Kingma and Ba's algorithm 1 for one parameter, with Loshchilov and Hutter's decay."""

    def __init__(self, values):
        self.values, self.mean, self.square, self.count = values.astype(float), 0, 0, 0

    def step(self, g, rate, decay):
        self.count += 1
        self.mean, self.square = 0.9 * self.mean + 0.1 * g, 0.999 * self.square + 0.001 * g * g
        mean, square = self.mean / (1 - 0.9**self.count), self.square / (1 - 0.999**self.count)
        self.values = self.values * (1 - rate * decay) - rate * mean / (np.sqrt(square) + 1e-8)


@pytest.mark.parametrize("threshold", [0, 1 << 16])
def test_adam_updates_many_parameters_of_any_layout(native, threshold):
    gt.config.min_device_size = threshold
    arrays = [sample(shape, seed=k) for k, shape in enumerate([(), (0, 3), (70_001,), *range(1, 16)])]
    params = [gt.asarray(each, requires_grad=True) for each in arrays]
    params.append(gt.asarray(np.asfortranarray(sample((3, 5))), requires_grad=True))
    params.append(gt.asarray(sample(7, np.float64), requires_grad=True))
    flat = gt.asarray(sample(30), requires_grad=True)
    params += [flat[3:11], flat[12::2]]
    models = [AdamByHand(np.array(each.detach().download())) for each in params]
    optimiser = nn.Adam(params, weight_decay=0.1, decoupled_weight_decay=True)
    for step in range(8):
        optimiser.lr = rate = 0.1 / (1 + step)
        flat.grad = None
        optimiser.zero_grad()
        for k, (p, model) in enumerate(zip(params, models, strict=True)):
            if step < 6 or k != step - 1:  # later steps leave one out, and so shift the others
                p.grad = gt.asarray(g := sample(p.shape, p.dtype, 50 * step + k))
                model.step(g.astype(float), rate, 0.1)
        before = params[2].detach() + 0
        old = np.array(params[2].detach().download())
        with python_calls() as calls:
            optimiser.step()
        assert step != 5 or "_adam" not in calls
        assert_close(before, old, 0)
        for p, model in zip(params, models, strict=True):
            assert_close(p.detach(), np.asarray(model.values, p.dtype), 1e-5)


SIZE = 1 << 14


def values_and_growth(array):
    """The values of an array, and by how many bytes computing it raised the pool's peak."""
    pool = gt.memory_pool()
    pool.reset_peak()
    start = pool.used
    return array.download(), pool.peak - start


def test_a_result_takes_the_buffer_of_a_dead_input(cl_device):
    a = sample(SIZE)
    values, growth = values_and_growth(gt.asarray(a) * 2 + 1)
    assert growth == 0 and np.array_equal(values, a * 2 + 1)


@pytest.mark.parametrize(
    "survivor", [lambda x: x, lambda x: x[5:], lambda x: x[::-1] * 2 + 1, lambda x: x.reshape(-1, 64).max(1)]
)
def test_a_buffer_that_something_else_reads_is_not_taken(native, survivor):
    x = gt.asarray(a := sample(SIZE))
    other, result = survivor(x), x * 2 + 1
    del x
    assert_close(result, a * 2 + 1, 0)
    assert_close(other, survivor(a), 0)


def test_a_buffer_that_a_gradient_needs_is_not_taken(native):
    w, x = gt.ones(SIZE, np.float32, requires_grad=True), gt.asarray(a := sample(SIZE))
    y = w * x
    del x
    gt.synchronize(y)
    y.backward(gt.ones(SIZE, np.float32))
    assert_close(w.grad, a, 0)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: x + x.T,
        lambda x, y: x + y.T,  # whose tiles may overlap at the edges
        lambda x, y: x - x[::-1],
        lambda x, y: x - x[0],
        lambda x, y: x - x.max(1, keepdims=True),
        lambda x, y: x.view(np.int32) + 1,
    ],
)
def test_a_dead_input_is_read_before_it_is_overwritten(cl_device, formula):
    a, b = sample((2, 131, 131))
    assert_close(formula(gt.asarray(a), gt.asarray(b)), formula(a, b), 0)


@pytest.mark.parametrize("value", [0.0, -0.0])
def test_large_zeros_are_zeros_whatever_the_pool_holds(native, value):
    size, pool = 1 << 20, gt.memory_pool()
    for has_idle in (False, True):
        pool.release()
        if has_idle:
            gt.synchronize(gt.ones(size))
        zeros = gt.full(size, value)
        with gt.profile() as profile:
            gt.synchronize(zeros)
        is_fresh = native._backend.works_in_place and not (has_idle or np.signbit(value))
        assert profile.launches == (0 if is_fresh else 1)
        assert zeros.download().tobytes() == np.full(size, value).tobytes()
        del zeros


@pytest.mark.parametrize(
    "join",
    [
        lambda x, i: np.append(x, x[i]),
        lambda x, i: np.diff(x, prepend=x[i]),
        lambda x, i: np.concatenate([x[i : i + 1].copy(), x]),
    ],
)
def test_joining_a_pending_element_takes_the_one_that_was_asked_for(lazy, join):
    a = sample(40)
    x = gt.asarray(a)
    for i in range(ROUNDS):
        np.testing.assert_array_equal(join(x, i).download(), join(a, i))


def test_tracing_keeps_no_result_alive(cl_device):
    @repeatable
    def summed_often(x):
        for _ in range(8):
            x = np.cumsum(x)
        return x

    x, pool, peaks = gt.zeros(100_000, "i4") + 1, gt.memory_pool(), []
    gt.synchronize(x)
    for _ in range(ROUNDS):
        pool.reset_peak()
        start = pool.used
        gt.synchronize(summed_often(x))
        peaks.append(pool.peak - start)
    assert summed_often.count_recipes() == 1 and max(peaks) == peaks[0]
