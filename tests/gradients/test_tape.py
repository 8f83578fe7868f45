"""The tape itself: inputs, accumulation, views, writes, and the values that it saves."""

import copy
import gc
import pickle
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from finite_differences import assert_gradients
from support import kernels_run

import gputensor as gt

A = np.arange(1.0, 13.0).reshape(3, 4) / 7


@pytest.fixture(params=["host", "small", "native"])
def place(request, native):
    """The host, small arrays on their short ways to NumPy, and kernels."""
    if request.param == "small":
        gt.config.min_device_size = 1 << 16
    with gt.use_device("host" if request.param == "host" else native):
        yield request.param


def tracked(values=A, **extras):
    return gt.asarray(values, requires_grad=True, **extras)


def assert_close(tensor, expected):
    np.testing.assert_allclose(np.asarray(tensor.detach()), expected, rtol=1e-12, strict=True)


def test_gradients_accumulate_until_they_are_cleared(place):
    x = tracked()
    y = (x * x).sum()
    assert x.grad is None and x.creator is None and y.creator.name == "sum"
    y.backward()
    y.backward()
    assert_close(x.grad, 4 * A)
    assert not x.grad.requires_grad
    x.zero_grad()
    assert x.grad is None and y.grad is not None
    y.backward()
    assert_close(x.grad, 2 * A)
    y.zero_graph_grads()
    assert x.grad is None and y.grad is None


def test_a_given_gradient_seeds_the_pass_and_is_not_shared(place):
    x, z, seed = tracked(), tracked(), A[::-1].copy()
    y = x + z
    y.backward(seed)
    seed[...] = 0
    x.grad *= 2
    assert_close(x.grad, 2 * A[::-1])
    assert_close(z.grad, A[::-1])
    assert_close(y.grad, A[::-1])
    with pytest.raises(ValueError, match=r"output's shape \(3, 4\)"):
        y.backward(np.ones(4))


def test_a_view_has_a_view_of_its_bases_gradient(place):
    x = tracked(np.asfortranarray(A))
    (x * A).backward()
    assert_close(x.T[1:, ::-1].grad, A.T[1:, ::-1])
    x[0].grad = np.zeros(4)
    assert_close(x.grad, A * [[0], [1], [1]])


def test_a_gradient_has_its_arrays_dtype_and_device(native):
    x, z = tracked(A.astype(np.float32), device="host"), tracked()
    (x * z + z.to_device("host")).sum().backward()
    assert (x.grad.dtype, str(x.grad.device), z.grad.device) == (np.float32, "host", native)
    assert_close(z.grad, A.astype(np.float32) + np.float64(1))


def shifted(x):
    y = x * 1
    y[1:] += y[:-1] ** 2
    return y


def recurrence(x):
    y = np.zeros_like(x)
    earlier_view = y[:, ::-1]
    y[0] = x[0]
    for i in (1, 2):
        y[i] = y[i - 1] * x[i]
    return earlier_view


def swapped(x):
    y = x * x
    y[0, 0], y[1, 1] = y[1, 1], y[0, 0]
    y[2] = 3
    return y * y


def overwritten_result(x):
    y = np.exp(x)
    z = y * x
    y *= y
    y[:3, :3] = y[:3, :3].T
    return y + z


def masked(x):
    y = x * 2
    np.multiply(y, x, out=y, where=A > 0.6)
    return y


def complex_parts(x):
    z = x * (1 + 2j)
    z.imag[0] = x[1] * x[2]
    return z.real * z.imag + z.view(float)[:, 1:5]


def overwritten_input(x):
    x[0] *= x[1]
    return x * x


PROGRAMS = {
    "transposed": lambda x: x.T.reshape(2, 6) * x.reshape(6, 2).T,
    "reversed": lambda x: x[::-1] * x[:, ::-1],
    "overlapping": lambda x: x[1:, :-1] * x[:-1, 1:] + x[0, 0],
    "broadcast": lambda x: np.broadcast_to(x[:, None, 1:2], (2, 3, 2, 4)) * x[0],
    "diagonal": lambda x: np.diagonal(x) * np.diagonal(x, 1),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x * x, (2, 2)) * A[:2, :2],
    "iterated": lambda x: sum(element * element for element in x[1]) * sum(x),
    "empty": lambda x: x + (x[:0] * 2).sum(),
    **{
        f.__name__: f
        for f in (shifted, recurrence, swapped, overwritten_result, masked, complex_parts, overwritten_input)
    },
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_views_and_writes_match_finite_differences(place, name):
    assert_gradients(lambda x: PROGRAMS[name](x.copy()), A)


@pytest.mark.parametrize("name", PROGRAMS)
def test_second_derivatives_through_views_and_writes(name):
    with gt.use_device("host"):
        gradient = gt.grad(lambda x: np.sin(PROGRAMS[name](x)).sum())
        hessian_row = gt.grad(lambda x: (gradient(x) * A).sum())(A)
        step = 1e-6
        expected = (gradient(A + step * A) - gradient(A - step * A)) / (2 * step)
    np.testing.assert_allclose(np.asarray(hessian_row), np.asarray(expected), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", ["ndarray", "tensor", "view", "upload", "free", "copyto", "input"])
def test_a_saved_value_survives_a_later_write(place, kind):
    x, other = tracked(), A.copy() if kind == "ndarray" else gt.asarray(A)
    row = other[0]
    y = (x * x * other).sum()
    if kind == "input":
        with gt.no_grad():
            x -= 5
    elif kind == "upload":
        other.upload(A * 0)
    elif kind == "free":
        other.free()
    elif kind == "copyto":
        np.copyto(other, 0.0)
    else:
        (row if kind == "view" else other)[...] = 0
    y.backward()
    assert_close(x.grad, 2 * A * A)


def test_a_saved_value_is_copied_only_before_a_write(native):
    x = tracked()
    gt.synchronize(x)
    with gt.profile() as p:
        y = x * x
    assert p.launches == 0
    del y
    with gt.profile() as p, gt.no_grad():
        x += 1
    assert p.launches == 1


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("make", [np.array, gt.asarray])
def test_a_loop_keeps_one_copy_of_a_constant_until_that_changes(host, make, dtype):
    matrix, x = make(np.eye(200, dtype=dtype)), tracked(np.ones(200))
    tracemalloc.start()
    try:
        u = x
        for step in range(20):
            if step == 10:
                matrix[-1, -1] = 2
            u = matrix @ u
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 5 * matrix.nbytes
    matrix[...] = 0
    u.real.backward()
    assert x.grad.tolist() == [1] * 199 + [2**10]


def test_a_backward_pass_fuses(native):
    x = tracked()
    y = np.tanh(x * 2 + 1) * np.exp(-x)
    with gt.profile() as p:
        y.backward()
        gt.synchronize(x.grad)
    assert len(kernels_run(p)) == p.launches == 1
    assert_close(x.grad, np.exp(-A) * (2 / np.cosh(2 * A + 1) ** 2 - np.tanh(2 * A + 1)))


def test_an_update_after_backward_releases_the_graph_unless_it_is_retained(place):
    for retain in (False, True):
        x = tracked()
        y = (x * x).sum()
        y.backward(retain_graph=retain)
        with gt.no_grad():
            x -= x.grad
        if retain:
            y.backward()
        else:
            with pytest.raises(gt.GradientError, match="retain_graph"):
                y.backward()
        assert_close(x.grad, (4 if retain else 2) * A)


def test_an_update_leaves_the_part_of_a_graph_that_did_not_use_the_input(place):
    data, w = tracked(), tracked(np.ones_like(A))
    features = np.exp(data)
    for _ in range(20):
        (features * w).sum().backward()
        with gt.no_grad():
            w += 1
    assert_close(data.grad, 210 * np.exp(A))
    assert len(data._view.storage.tape.spent) <= 2


def test_an_update_that_is_tracked_by_mistake_is_refused(place):
    x = tracked()
    (x * x).sum().backward()
    with pytest.raises(gt.GradientError, match="no_grad"):
        x -= x.grad
    assert_close(x, A)
    w = tracked()
    w *= 0.1
    w.sum().backward()
    assert_close(w.grad, np.full_like(A, 0.1))
    with pytest.raises(gt.GradientError, match="Initialise"), gt.no_grad():
        w -= w.grad


def test_new_data_leaves_an_input_an_input(place):
    x = tracked()
    for values in (A * 2, A * 3):
        x.zero_grad()
        x.upload(values)
        (x * x).backward()
        assert x.creator is None
        assert_close(x.grad, 2 * values)


def test_an_input_that_is_reused_as_scratch_has_the_gradient_of_its_first_values(place):
    def f(x):
        total = (x * x).sum()
        x.T.fill(1)
        x[0] += total
        return x.sum()

    found = gt.grad(f)(A)
    assert not found.requires_grad
    assert_close(found, 8 * A)
    x = tracked()
    f(x).backward()
    assert_close(x.grad, 8 * A)


def test_a_refilled_input_has_the_gradient_of_the_values_that_were_used(place):
    x = tracked()
    before = (x * x).sum()
    x[...] = 3 * A
    (x * x).sum().backward()
    assert_close(x.grad, 6 * A)
    before.backward()
    assert_close(x.grad, 8 * A)


def test_clearing_a_part_keeps_the_rest_of_a_gradient(place):
    x = tracked()
    (x * A).backward()
    x[0].zero_grad()
    assert_close(x.grad, A * [[0], [1], [1]])


def test_backward_leaves_nothing_behind_on_an_input_that_is_never_updated():
    x = tracked(device="host")
    for _ in range(50):
        (x * x).backward()
    assert len(x._view.storage.tape.spent) <= 2


def test_a_graph_is_freed_without_the_garbage_collector(place):
    x = tracked()
    gc.disable()
    try:
        hidden = np.exp(x)
        hidden[0] *= 2
        y = np.tanh(hidden).sum()
        y.backward()
        gt.synchronize(x.grad)
        storages = [weakref.ref(each._view.storage) for each in (hidden, y)]
        del hidden, y
        assert [each() for each in storages] == [None, None]
    finally:
        gc.enable()


def test_a_deep_graph_needs_no_recursion():
    y = x = tracked(np.ones(2), device="host")
    for _ in range(5000):
        y = y + 1
    y.backward()
    assert len(y.graph_tensors()) == 5001
    del y
    assert_close(x.grad, np.ones(2))


def test_no_grad_is_a_block_a_decorator_and_per_thread(place):
    x, seen = tracked(), []
    with gt.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        assert not (x * 2).requires_grad
    doubled = gt.no_grad()(lambda: x * 2)
    assert seen == [True] and not doubled().requires_grad and not doubled().requires_grad
    assert (x * 2).requires_grad


def test_detach_stops_a_gradient(place):
    x = tracked()
    (x * x.detach() + (x * 3).detach()).backward()
    assert_close(x.grad, A)
    with pytest.raises(ValueError, match="read-only"):
        x.detach()[0] = 0
    again = x.detach()
    again.requires_grad = True
    with gt.no_grad():
        again += 1
    assert_close(again, A + 1)
    assert_close(x, A)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_saved_input_survives_a_write_through_lent_memory(place):
    x = tracked()
    with gt.no_grad():
        matrix = np.asarray(gt.asmatrix(x))
    y = (x * x).sum()
    matrix[...] = 0
    y.backward()
    assert_close(x.grad, 2 * A)


def test_a_product_of_constants_can_overwrite_tracked_values(host):
    x = tracked()
    y = x * 2
    np.matmul(A.T, A[:, 0], out=y[0])
    np.dot(A.T, A[:, 0], out=y[1])
    np.einsum("i,i->i", A[0, :2], A[1, :2], out=y[2, :2])
    y.backward()
    assert x.grad.ravel().tolist() == [0] * 10 + [2, 2]


def test_creation_functions_take_requires_grad(place):
    made = [
        gt.zeros(3, requires_grad=True),
        gt.full((2, 2), A[0, :2], requires_grad=True),
        gt.randn(3, requires_grad=True),
        gt.linspace(0, 1, 3, requires_grad=True),
        gt.array(2.0, requires_grad=True),
        gt.ones_like(tracked(), requires_grad=True),
    ]
    assert all(each.requires_grad and each.creator is None for each in made)
    plain = gt.asarray(A)
    assert tracked(plain[1:]).requires_grad and tracked(plain).requires_grad and not plain.requires_grad
    assert not gt.asarray(tracked(), requires_grad=False).requires_grad
    with pytest.raises(TypeError, match="int64"):
        tracked([1, 2])


def test_the_setting_tracks_new_floating_arrays(place):
    before = gt.asarray(A)
    gt.config.requires_grad = True
    x = gt.asarray(A)
    assert x.requires_grad and gt.ones(3).requires_grad and gt.random.rand(3).requires_grad
    assert not (gt.arange(3).requires_grad or gt.ones(3, requires_grad=False).requires_grad)
    assert not (gt.asarray(before).requires_grad or np.pad(np.triu(before), 1).requires_grad)
    with gt.no_grad():
        assert not gt.ones(3).requires_grad
    (x * x).backward()
    assert_close(x.grad, 2 * A)


def test_requires_grad_can_be_set_on_an_input(place):
    x = gt.asarray(A)
    earlier_view = x[0]
    x.requires_grad = True
    (earlier_view * 2).backward()
    assert_close(x.grad, np.array([[2.0], [0], [0]]) + 0 * A)
    with pytest.raises(gt.GradientError, match="detach"):
        (x * 2).requires_grad = False
    x.requires_grad = False
    assert not (x * 2).requires_grad


def test_a_tracked_scalar_stays_a_tensor(place):
    gt.config.scalars = "numpy"
    x = tracked()
    (x.sum() * x[0, 0] + x.mean()).backward()
    assert_close(x.grad, A[0, 0] + 1 / 12 + A.sum() * np.eye(1, 12).reshape(3, 4))
    with gt.no_grad():
        assert type(x.sum()) is np.float64


def test_an_input_is_stored_and_copied_as_an_input(place):
    x = tracked(label="weights")
    for again in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        (again * again).backward()
        assert again.label == "weights" and x.grad is None
        assert_close(again.grad, 2 * A)


def test_grad_nests(place):
    first = gt.grad(lambda x: x**3 + np.sin(x))
    assert float(first(2.0)) == pytest.approx(12 + np.cos(2))
    assert float(gt.grad(first)(2.0)) == pytest.approx(12 - np.sin(2))
    assert float(gt.grad(gt.grad(first))(2.0)) == pytest.approx(6 - np.cos(2))
    assert float(gt.grad(gt.grad(lambda x: 3 * x))(2.0)) == 0
    # The inner derivative must not mistake the outer variable for its own.
    assert float(gt.grad(lambda x: x * gt.grad(lambda y: x + y)(x))(1.0)) == 1


def test_value_and_grad_takes_containers_and_changes_nothing(place):
    def f(scale, parameters):
        parameters["w"] *= 2
        return (parameters["w"] * parameters["b"][0]).sum() * scale

    w = gt.asarray(A)
    value, (of_scale, found) = gt.value_and_grad(f, (0, 1))(3.0, {"w": w, "b": [A[0], A[1]]})
    assert not (value.requires_grad or found["w"].requires_grad or w.requires_grad)
    assert float(value) == pytest.approx(3 * float(of_scale))
    assert_close(w, A)
    assert_close(found["w"], 6 * A[0] + 0 * A)
    assert_close(found["b"][1], np.zeros(4))


def test_a_function_may_return_a_constant(place):
    gt.config.scalars = "numpy"
    for f in (lambda x: x if x > 0 else 0, lambda x: np.sum(x > 0) * 1.0, lambda x: max(x, 0.0)):
        assert [float(each) for each in gt.value_and_grad(f)(-1.0)] == [0, 0]


def test_the_setting_does_not_make_a_functions_temporaries_outer_inputs(place):
    gt.config.requires_grad = True
    assert np.asarray(gt.grad(lambda x: (x * gt.ones(4)).sum())(A)).tolist() == np.ones_like(A).tolist()


def test_joining_by_index_keeps_a_gradient(place):
    x = tracked(A[0])
    (gt.r_[x[0], 1, x].sum() + gt.c_[x, x].sum()).backward()
    assert x.grad.tolist() == [4, 3, 3, 3]


def test_a_random_permutation_keeps_a_gradient(place):
    x = tracked(A[0])
    (gt.random.default_rng(0).permutation(x) ** 2).backward()
    assert_close(x.grad, 2 * A[0])


def test_a_gradient_of_a_tracked_value_is_tracked(place):
    w = tracked()
    penalty = (gt.grad(lambda x: (w * x * x).sum())(A) ** 2).sum()
    assert w.grad is None
    penalty.backward()
    assert_close(w.grad, 8 * A**3)
