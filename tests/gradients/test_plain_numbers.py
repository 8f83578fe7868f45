"""A tracked scalar becomes a plain number only to be logged or tested, and no copy drops its gradient."""

import array
import cmath
import copy
import ctypes
import functools
import logging
import math
import operator
import pickle
import statistics
import struct
from concurrent.futures import ThreadPoolExecutor
from math import exp as e
from math import isnan as is_missing
from types import SimpleNamespace

import numpy as np
import pytest

import gputensor as gt


@pytest.fixture(autouse=True, params=[0, 1 << 16])
def _both_sides_of_the_threshold(request, native):
    gt.config.min_device_size = request.param


def shadowed(s, float=math.exp):
    return float(s)


def in_a_closure(s):
    isnan = math.exp
    return (lambda: isnan(s))()


def rebound(s):
    for convert in (float, math.exp):
        number = convert(s)
    return number


def rebound_in_the_call(s):
    convert = math.exp
    return convert((convert := float) and s)


IMPOSTOR = SimpleNamespace(isnan=math.exp)
ESCAPES = {
    "math": lambda s: math.exp(s),
    "import as": lambda s: e(s),
    "shadowed": shadowed,
    "closure": in_a_closure,
    "rebound": rebound,
    "rebound in the call": rebound_in_the_call,
    "global named float": lambda s: eval("float(s)", {"float": math.exp, "s": s}),
    "attribute named isnan": lambda s: IMPOSTOR.isnan(s),
    "chosen first": lambda s: (math.exp if s else float)(s),
    "chosen last": lambda s: (float if not s else math.exp)(s),
    "or": lambda s: (math.exp or float)(s),
    "subscript": lambda s: (float, math.exp)[1](s),
    "inside float": lambda s: float(math.exp(s)),
    "map": lambda s: sum(map(math.exp, [s])),
    "map of float": lambda s: sum(map(float, [s])),
    "map in a loop": lambda s: [each for each in map(math.exp, [s])],  # noqa: C416
    "map unpacked into float": lambda s: float(*map(math.exp, [s])),
    "partial": lambda s: functools.partial(math.pow, 2)(s),
    "reduce": lambda s: functools.reduce(math.hypot, [s, s]),
    "operator": lambda s: operator.call(math.exp, s),
    "methodcaller": lambda s: operator.methodcaller("__float__")(s),
    "fsum": lambda s: math.fsum([s]),
    "complex": lambda s: complex(s),
    "imaginary part": lambda s: complex(0, s),
    "cmath": lambda s: cmath.rect(s, 0),
    "array": lambda s: array.array("d", [s]),
    "ctypes": lambda s: ctypes.c_double(s),
    "ratio": lambda s: s.as_integer_ratio(),
    "statistics.mean": lambda s: statistics.mean([s, s]),
    "statistics.fmean": lambda s: statistics.fmean([s, s]),
    "NormalDist": lambda s: statistics.NormalDist(s),
    "dtype.type": lambda s: s.dtype.type(s),
    "float32": lambda s: np.float32(s),
    "complex128": lambda s: np.complex128(s),
    "a random draw": lambda s: np.random.default_rng(0).normal(s),
    "pickle": lambda s: pickle.dumps(s),
}


@pytest.mark.parametrize("name", ESCAPES)
def test_anything_that_may_compute_with_it_raises(name):
    def loss(v):
        ESCAPES[name](v[1])
        return v[0]

    with pytest.raises(gt.GradientError):
        gt.grad(loss)(np.array([1.0, 2.0]))
    with pytest.raises(gt.GradientError):
        loss(gt.asarray([1.0, 2.0], requires_grad=True))


def test_struct_raises_its_own_error():
    with pytest.raises(struct.error):
        gt.grad(lambda t: t * struct.unpack("d", struct.pack("d", t))[0])(1.0)


def in_a_handler(s):
    try:
        raise KeyError
    except KeyError:
        return float(s)


def in_a_coroutine(s):
    async def value():
        return s

    async def number():
        return float(await value())

    try:
        number().send(None)
    except StopIteration as stop:
        return stop.value


LOGGING = {
    "float": lambda s: float(s),
    "of a formula": lambda s: 1 * float(np.sum(s * 1, axis=None)),
    "of a choice": lambda s: float(s if s > 0 else -s),
    "of a comprehension": lambda s: float(sum([each for each in (s,) if 0 < each < 9])),
    "in a comprehension": lambda s: max([float(each) for each in (s, s)]),
    "under another name": lambda s, one=1, number=float: one * number(s),
    "at the top of a module": lambda s: eval("float(s)", {"s": s}),
    "in a handler": in_a_handler,
    "in a coroutine": in_a_coroutine,
    "item": lambda s: s.item(),
    "f-string": lambda s: float(f"{s:.1f}"),
    "percent": lambda s: float("%.1f" % s),  # noqa: UP031
    "logging": lambda s: float(logging.makeLogRecord({"msg": "%g", "args": (s,)}).getMessage()),
    "str": lambda s: float(str(s)),
    "predicates": lambda s: 2.5 * (math.isfinite(s) and not is_missing(s) and not cmath.isinf(s)),
    "with a keyword": lambda s: 2.5 * math.isclose(s, 2.5, rel_tol=1e-3),
}


@pytest.mark.parametrize("name", LOGGING)
def test_logging_and_testing_are_allowed(name):
    def loss(t):
        assert LOGGING[name](t) == 2.5
        return t * t

    assert gt.grad(loss)(2.5) == 5


@pytest.mark.parametrize("whole", [int, round, math.floor, math.trunc])
def test_a_whole_number_is_a_constant(whole):
    assert gt.grad(lambda t: t * whole(t))(2.25) == 2


def in_another_thread(value):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy.deepcopy, value).result()


COPIES = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "nested": lambda w: copy.deepcopy({"w": [w]})["w"][0],
    "view": lambda w: copy.deepcopy(w[::-1]),
    "twice": lambda w: copy.deepcopy(copy.deepcopy(w)),
    "thread": in_another_thread,
    "clone": lambda w: w.clone(),
    "array": gt.array,
    "array that asks for a gradient": lambda w: gt.array(w, requires_grad=True),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_gradient_passes_through_a_copy_of_an_argument(name):
    assert gt.grad(lambda w: 3 * COPIES[name](w).sum() + w.sum())(np.ones(2)).tolist() == [4, 4]


def test_a_second_derivative_passes_through_a_deep_copy():
    assert gt.grad(gt.grad(lambda t: copy.deepcopy(t) * t))(3.0) == 2


@pytest.mark.parametrize("store", [pickle.dumps, lambda w: pickle.dumps({"w": w[1:]}), lambda w: w.dumps()])
def test_an_argument_is_pickled_only_without_its_gradient(store):
    with pytest.raises(gt.GradientError, match="detach"):
        gt.grad(lambda w: store(w) and w.sum())(np.ones(2))
    assert gt.grad(lambda w: store(w.detach()) and w.sum())(np.ones(2)).tolist() == [1, 1]
