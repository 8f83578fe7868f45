"""Wherever a gradient would be lost, there is an error that names the place."""

import io
import math
import operator
import pickle

import numpy as np
import pytest

import gputensor as gt


@pytest.fixture(params=[0, 1 << 16])
def x(request, native):
    gt.config.min_device_size, gt.config.fallback = request.param, "allow"
    return gt.asarray(np.eye(3) + 0.25, requires_grad=True) * 2


def assign(target, key, value):
    target[key] = value


ESCAPES = {
    "asarray": np.asarray,
    "list of scalars": lambda x: np.array([x[0, 0], x[1, 1]]),
    "download": lambda x: x.download(),
    "tolist": lambda x: x.tolist(),
    "slice": lambda x: assign(np.zeros((3, 3)), slice(None), x),
    "out": lambda x: np.add(x, 1, out=np.zeros((3, 3))),
    "in place": lambda x: np.zeros((3, 3)).__iadd__(x),
    "copyto": lambda x: np.copyto(np.zeros((3, 3)), x),
    "save": lambda x: np.save(io.BytesIO(), x),
    "pickle": pickle.dumps,
    "buffer": lambda x: x.buffer,
    "bits": lambda x: x.view(np.int64) + 1,
    "scalar type": lambda x: np.float64(x[0, 0]),
    "a setting": lambda x: np.var(gt.ones(4), ddof=x[0, 1]),
    "records": lambda x: x.view([("a", "f8")]),
}


@pytest.mark.parametrize("name", ESCAPES)
def test_a_tracked_value_cannot_leave(x, name):
    with pytest.raises(gt.GradientError, match="detach"):
        ESCAPES[name](x)
    ESCAPES[name](x.detach())
    with gt.no_grad():
        ESCAPES[name](x)


@pytest.mark.parametrize(
    "write",
    [
        lambda target, element: assign(target, 0, element),
        lambda target, element: operator.setitem(target, 0, element),
        lambda target, element: target.fill(element),
        lambda target, element: target.sum(initial=element),
        lambda target, element: np.fromiter([element], float),
    ],
)
def test_an_element_cannot_be_written_into_an_ndarray(x, write):
    target, element = np.zeros(3), x[0, 0]
    with gt.no_grad():
        np.asarray(element)  # having been read once changes nothing
    with pytest.raises((gt.GradientError, ValueError)) as caught:
        write(target, element)
    assert "a tracked value has reached" in f"{caught.value} {caught.value.__cause__}"
    target[1] = float(element)
    assert target.tolist() == [0, 2.5, 0]


def test_scipy_cannot_take_a_tracked_scalar_as_a_number(x):
    integrate = pytest.importorskip("scipy.integrate")
    with pytest.raises(gt.GradientError, match="quad"):
        integrate.quad(lambda t: t * x[0, 0], 0, 1)


def test_the_math_module_raises(x):
    with pytest.raises(gt.GradientError, match=r"math\.sqrt"):
        math.sqrt(x[0, 1] / 2)
    logged = math.isfinite(x[0, 0]), math.sqrt(float(x[0, 1] / 2)), "%.1f" % x[0, 0]  # noqa: UP031
    assert logged == (True, 0.5, "2.5")
    with pytest.raises(gt.GradientError, match=r"math\.sin"):
        gt.grad(lambda t: t * math.sin(t))(1.0)
    for f in (lambda t: float(t) ** 2, lambda t: gt.asarray(t.item())):
        with pytest.raises(gt.GradientError, match="plain number"):
            gt.grad(f)(1.0)


def test_a_fallback_names_itself(x):
    with pytest.raises(gt.GradientError, match="eigvals"):
        np.linalg.eigvals(x)


def test_logging_and_deciding_are_allowed(x):
    total = x.sum()
    assert (float(total), total.item(), f"{total:.1f}", round(total), x.item(0)) == (
        10.5,
        10.5,
        "10.5",
        10,
        2.5,
    )
    assert str(x) == str(x.detach()) and repr(x) == repr(x.detach())
    assert total > 0 and np.allclose(x, x) and np.argsort(x)[0].tolist() == [1, 2, 0]


def test_backward_and_grad_need_a_tracked_output(x):
    with pytest.raises(gt.GradientError, match="requires_grad=True"):
        x.detach().sum().backward()
    with pytest.raises(gt.GradientError, match="plain number"):
        gt.grad(math.exp)(1.0)
    with pytest.raises(TypeError, match=r"one real number.*\(3, 3\)"):
        gt.grad(np.exp)(x)
    with pytest.raises(TypeError, match="int64"):
        gt.grad(np.sum)(np.arange(3))
