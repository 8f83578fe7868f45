"""Checking gradients against central differences.

A complex gradient follows PyTorch's convention: for a real loss L it is dL/dx + i dL/dy, so that along any
direction `d` the loss changes at the rate `sum(real(conj(gradient) * d))`.
"""

import numpy as np
from support import make_device, sample

import gputensor as gt

# Near the cube root of float64's epsilon, where truncation and rounding errors are both about 1e-10.
STEP = 1e-6
# A wrong gradient agrees along one random direction only by chance, and along two it practically never does.
DIRECTIONS = 2


def _is_inexact(value):
    return isinstance(value, (np.ndarray, np.generic, gt.TensorBuffer)) and value.dtype.kind in "fc"


def _outputs(result):
    """The floating arrays in a result, however it nests them."""
    if isinstance(result, (list, tuple)):
        return [each for item in result for each in _outputs(item)]
    return [result] if _is_inexact(result) else []


def _values(function, arguments):
    """The outputs, from the host, which compiles nothing."""
    with gt.use_device(make_device("host")), gt.no_grad():
        given = [gt.asarray(each) if isinstance(each, np.ndarray) else each for each in arguments]
        return [np.asarray(each) for each in _outputs(function(*given))]


def _widened(value):
    return np.asarray(value, np.result_type(value.dtype, np.float64)) if _is_inexact(value) else value


def _inner(a, b):
    return np.sum((np.conj(a) * b).real)


def gradients_of(function, *arguments, seeds=None):
    """The gradient for each floating ndarray among the arguments, on the default device; None for the rest.

    Each floating output is seeded with its item of `seeds`, by default with ones.
    """
    given = [
        gt.asarray(each, requires_grad=_is_inexact(each)) if isinstance(each, np.ndarray) else each
        for each in arguments
    ]
    outputs = _outputs(function(*given))
    seeds = seeds or [np.ones(each.shape) for each in outputs]
    tracked = [
        (y, seed) for y, seed in zip(outputs, seeds, strict=True) if getattr(y, "requires_grad", False)
    ]
    if len(tracked) == 1:
        ((y, seed),) = tracked
        y.backward(gt.asarray(seed.astype(y.dtype)))
    elif tracked:
        sum(np.sum(np.real(y * seed.conj())) for y, seed in tracked).backward()
    found = []
    for argument, tensor in zip(arguments, given, strict=True):
        if not (isinstance(argument, np.ndarray) and _is_inexact(argument)):
            found.append(None)
        elif tensor.grad is None:
            found.append(np.zeros_like(argument))
        else:
            assert (tensor.grad.shape, tensor.grad.dtype) == (argument.shape, argument.dtype)
            found.append(np.asarray(tensor.grad))
    return found


def assert_gradients(function, *arguments, rtol=1e-6, atol=1e-7, step=STEP):
    """`function` has the right gradient, on the default device, for each floating ndarray that it is given.

    It gets every ndarray as a TensorBuffer, and returns an array or a tuple of them. To write to an argument
    it must copy it first. The differences are taken in double precision, whatever the arguments' own.
    Elements of the result that are not finite get no weight.
    """
    exact = [_widened(each) if isinstance(each, np.ndarray) else each for each in arguments]
    with np.errstate(all="ignore"):
        centre = _values(function, exact)
        counts = [np.isfinite(y) for y in centre]
        seeds = [np.asarray(sample(y.shape, y.dtype, 1000 + k) * counts[k]) for k, y in enumerate(centre)]
        gradients = gradients_of(function, *arguments, seeds=seeds)

        def moved(number, change):
            return _values(
                function, [*exact[:number], np.asarray(exact[number] + change), *exact[number + 1 :]]
            )

        for number, gradient in enumerate(gradients):
            for turn in range(0 if gradient is None else DIRECTIONS):
                direction = sample(gradient.shape, exact[number].dtype, 2000 + turn)
                ends = zip(moved(number, step * direction), moved(number, -step * direction), strict=True)
                slopes = [(ahead - behind) / (2 * step) for ahead, behind in ends]
                want = sum(map(_inner, seeds, map(np.where, counts, slopes, [0] * len(slopes))))
                got, scale = _inner(gradient, direction), np.sum(np.abs(gradient * direction))
                assert abs(got - want) <= atol + rtol * scale < np.inf, (
                    f"argument {number}: the gradient gives a slope of {got}, and differences give {want}\n"
                    f"gradient: {gradient}"
                )


def assert_second_derivatives(function, *arguments, **tolerances):
    """`assert_gradients`, for the gradient of a loss that is not linear in the function's result."""

    def loss(*given):
        terms = [np.real(y * sample(y.shape, y.dtype, 3000)) for y in _outputs(function(*given))]
        return sum(np.sum(term + np.square(term) / 4) for term in terms)

    floating = [number for number, each in enumerate(arguments) if _is_inexact(each)]
    assert_gradients(gt.grad(loss, floating), *arguments, **tolerances)
