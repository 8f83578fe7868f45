"""The Attention Free Transformer, against its definition in float64."""

import numpy as np
import pytest
from finite_differences import assert_gradients, gradients_of
from support import assert_equal, kernels_run, make_device, put, sample

import gputensor as gt


@pytest.fixture
def host():
    with gt.use_device(make_device("host")):
        yield


def plain(q, k, v, bias):
    exponents = k[..., None, :, :].astype(np.float64) + bias[..., None]
    weights = np.exp(exponents - np.maximum(exponents.max(-2, keepdims=True), -1e300))
    mean = (weights * v[..., None, :, :]).sum(-2) / np.maximum(weights.sum(-2), 1)
    return (mean / (1 + np.exp(-q))).astype(q.dtype)


def operands(case, dtype, batch=(2,), bias_batch=()):
    """Keys and biases are multiples of 1/8, so that even float32 adds them exactly."""
    q, k, v = (sample((*batch, length, 5), dtype, seed) for seed, length in enumerate((7, 9, 9)))
    k, bias = np.round(k * 8) / 8, np.round(sample((*bias_batch, 7, 9), dtype, 3) * 8) / 8
    if case == "large":
        k, bias = k + 5000, bias - 3000
    elif case == "opposed":  # the largest key has the lowest bias
        k[..., 4, :] += 2000
        bias[..., 4] -= 2000
    elif case == "masked":  # the largest key is hidden from the first queries, and the very first sees none
        k[..., 3, :3] += 1e4
        bias[..., ~np.tri(7, 9, -1, dtype=bool)] = -np.inf
    return q, k, v, bias


CASES = ["modest", "large", "opposed", "masked"]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("batches", [((), ()), ((2, 3), ()), ((2, 3), (2, 1)), ((), (2,))], ids=str)
def test_values_and_gradients(host, case, batches):
    arrays = operands(case, np.float64, *batches)
    assert_equal(gt.nn.aft_full(*arrays), plain(*arrays), atol=1e-12)
    assert_gradients(gt.nn.aft_full, *arrays, rtol=1e-5, step=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_float32_on_a_device(native, case):
    arrays = operands(case, np.float32)
    with gt.profile() as profile:
        assert_equal(gt.nn.aft_full(*put(arrays)), plain(*arrays), atol=1e-5)
    assert "fold_exponentials" in kernels_run(profile)


@pytest.mark.load
@pytest.mark.parametrize("case", CASES)
def test_float32_gradients_on_a_device(native, case):
    seeds = [sample((2, 7, 5), seed=9)]
    got = gradients_of(gt.nn.aft_full, *operands(case, np.float32), seeds=seeds)
    with gt.use_device(make_device("host")):
        want = gradients_of(gt.nn.aft_full, *operands(case, np.float64), seeds=seeds)
    for mine, exact in zip(got, want, strict=True):
        np.testing.assert_allclose(mine, exact, atol=1e-5)


def test_a_replay_meets_keys_that_the_recording_did_not(native):
    arrays = put(operands("modest", np.float32))
    with gt.CommandBuffer() as tape:
        out = gt.nn.aft_full(*arrays)
    for array, new in zip(arrays, operands("masked", np.float32), strict=True):
        array.upload(new)
    tape.run()
    assert_equal(out, plain(*operands("masked", np.float32)), atol=1e-5)


def test_float16_and_empty_operands(host):
    q, k, v, bias = operands("opposed", np.float16)
    assert_equal(gt.nn.aft_full(q, k, v, bias), plain(q, k, v, bias), atol=2e-3)
    assert_equal(gt.nn.aft_full(q, k[:, :0], v[:, :0], bias[:, :0]), np.zeros_like(q))
    assert gt.nn.aft_full(q[:, :0], k, v, bias[:0]).shape == (2, 0, 5)


def test_a_second_derivative_is_refused(host):
    q, k, v, bias = operands("masked", np.float64)
    slope = gt.grad(lambda k: gt.nn.aft_full(q, k, v, bias).sum())
    with pytest.raises(gt.GradientError, match="aft_full"):
        gt.grad(lambda k: slope(k).sum())(gt.asarray(k))


def test_bad_arguments(host):
    q, k, v, bias = operands("modest", np.float32)
    for bad in [(q, k, v, bias.T), (q, k, v[..., :2], bias), (q[..., :2], k, v, bias)]:
        with pytest.raises(ValueError, match="shape"):
            gt.nn.aft_full(*bad)
    with pytest.raises(TypeError, match="position_bias"):
        gt.nn.aft_full(q, k, v, bias > 0)
