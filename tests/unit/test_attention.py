"""Attention, against its plain formula in float64."""

import tracemalloc

import numpy as np
import pytest
from finite_differences import assert_gradients, gradients_of
from hypothesis import given
from hypothesis import strategies as st
from support import assert_equal, kernels_run, make_device, put, sample, strided_arrays

import gputensor as gt
from gputensor.backends.primitives import attention as primitives
from gputensor.nn import attention as functions

attention = gt.nn.scaled_dot_product_attention
KERNELS = {"attention", "attention_queries", "attention_keys"}


def plain(q, k, v, mask=None, causal=False, scale=None, g=0):
    """The result, then the gradients of q, k, v and the scores for the seed `g`."""
    q, k, v = (np.asarray(each, np.float64) for each in (q, k, v))
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores = q @ k.mT * scale
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), -1e300))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1)
    out = weights @ v
    g = np.broadcast_to(g, out.shape)
    slopes = weights * (g @ v.mT - (g * out).sum(-1, keepdims=True))
    return out, slopes @ k * scale, slopes.mT @ q * scale, weights.mT @ g, slopes


def operands(batch, queries, keys, width, value_width, dtype=np.float32):
    shapes = (queries, width), (keys, width), (keys, value_width)
    return [sample((*batch, *shape), dtype, seed) for seed, shape in enumerate(shapes)]


def check(q, k, v, mask=None, *, tolerance=2e-5, **options):
    """The result and three gradients are right, and on an OpenCL device they come from the kernels."""
    g = sample((*q.shape[:-1], v.shape[-1]), q.dtype, 7)
    outputs = []

    def loss(*arrays):
        outputs.append(attention(*arrays, put(mask), **options))
        return (outputs[0] * g).sum()

    with gt.profile() as profile:
        gradients = gt.grad(loss, (0, 1, 2))(*put([q, k, v]))
    want = [each.astype(q.dtype) for each in plain(q, k, v, mask, g=g, **options)[:4]]
    assert_equal([outputs[0].detach(), *gradients], want, tolerance, tolerance)
    assert gt.default_device().kind == "host" or kernels_run(profile) >= KERNELS


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("sizes", [(64, 64, 64, 64), (70, 200, 36, 40), (150, 67, 33, 47), (33, 1, 35, 34)])
def test_any_lengths_and_widths(device, sizes, causal):
    check(*operands((2,), *sizes), causal=causal)


@given(st.data())
def test_any_strides(device, data):
    shapes = (2, 40, 36), (2, 75, 36), (2, 75, 44)
    arrays = [data.draw(strided_arrays(np.float32, shape)) for shape in shapes]
    want = plain(*arrays, causal=True, scale=-0.2)[0].astype(np.float32)
    assert_equal(attention(*put(arrays), causal=True, scale=-0.2), want, atol=2e-5)


def test_gradients_of_strided_operands(device):
    q, k, v = operands((2,), 80, 75, 36, 44)
    check(q[:, ::-2], np.asfortranarray(k), v[::-1, :, ::-1])


@pytest.mark.parametrize("variant", ["host", "native", "small-gpu"])
def test_wide_heads_and_an_additive_mask_in_float64(variant):
    mask = np.where(sample((40, 70), bool), sample((40, 70), np.float64), -np.inf)
    mask[3], mask[20] = -np.inf, -1e200  # no weights, and equal ones
    with gt.use_device(make_device(variant)):
        check(*operands((), 40, 70, 300, 270, np.float64), mask, causal=True, tolerance=1e-12)


@pytest.mark.parametrize("variant", ["host", "wide", pytest.param("wide-gpu", marks=pytest.mark.load)])
def test_short_sequences_with_a_boolean_mask(variant):
    mask = sample((3, 1, 9, 20), bool)
    mask[:, :, 2] = False
    with gt.use_device(make_device(variant)):
        check(*operands((3, 2), 9, 20, 5, 8), mask)


@pytest.mark.parametrize(("variant", "queries"), [("host", 2), ("host", 40), ("native", 40)])
def test_hidden_keys_have_no_effect_and_a_query_that_sees_none_gives_zeros(variant, queries):
    q, k, v = operands((), queries, 100, 8, 8)
    mask = np.arange(100) >= np.array([100] + [70] * (queries - 1))[:, None]
    want = plain(q, k, v, mask)[0].astype(np.float32)
    k[:70] = np.nan
    assert not want[0].any()
    assert_equal(attention(*put([q, k, v, mask], make_device(variant))), want, atol=1e-5)


def test_huge_scores_and_nan(device):
    q, k, v = operands((2,), 70, 130, 36, 36)
    q, k = np.round(q * 8), np.round(k * 8)  # whole numbers, whose products are exact
    check(q, k, v, scale=1.0, tolerance=1e-3)
    q[0, 5, 0] = np.nan
    assert np.argwhere(np.isnan(np.asarray(attention(*put([q, k, v])))).any(-1)).tolist() == [[0, 5]]


@pytest.mark.parametrize("shape", [(), (7,), (9, 1), (9, 7), (2, 1, 1, 7), (3, 9, 7), (4, 2, 3, 9, 7)])
def test_gradients_with_broadcasting_and_a_tracked_mask_in_blocks(shape, monkeypatch):
    monkeypatch.setattr(functions, "_BLOCK_SCORES", 1)
    monkeypatch.setattr(primitives, "_BLOCK_SCORES", 1)
    monkeypatch.setattr(primitives, "_LEAST_ROWS", 4)
    arrays = [
        sample(each, np.float64, n) for n, each in enumerate([(2, 3, 9, 4), (2, 1, 7, 4), (7, 5), shape])
    ]
    with gt.use_device(make_device("host")):
        assert_equal(attention(*arrays, True), plain(*arrays, True)[0], atol=1e-12)
        assert_gradients(lambda *x: attention(*x, True), *arrays)


@pytest.mark.load
def test_the_gradient_of_a_mask_on_a_device(native):
    q, k, v = operands((2,), 40, 70, 8, 8)
    mask, g = sample((40, 70), seed=5), sample((2, 40, 8), seed=6)
    got = gradients_of(attention, q, k, v, mask, seeds=[g])[3]
    np.testing.assert_allclose(got, plain(q, k, v, mask, g=g)[4].sum(0), atol=1e-5)


@pytest.mark.parametrize(
    "mask", [None, sample((6, 5), bool), sample((6, 5), np.float64)], ids=["-", "?", "f"]
)
def test_second_derivatives(mask):
    def gradients(*arrays):
        floating = [n for n, each in enumerate(arrays) if each is not None and each.dtype.kind == "f"]
        return gt.grad(lambda *x: (attention(*x, causal=True) ** 2).sum(), floating)(*arrays)

    q, k, v = operands((2,), 6, 5, 3, 4, np.float64)
    with gt.use_device(make_device("host")):
        assert_gradients(gradients, q, k[0], v, mask)


def test_a_tracked_scale():
    arrays = operands((), 6, 5, 3, 4, np.float64)
    with gt.use_device(make_device("host")):
        assert_equal(attention(*arrays, scale=gt.asarray(0.7)), plain(*arrays, scale=0.7)[0], atol=1e-12)
        assert_gradients(lambda scale: attention(*arrays, scale=scale), np.array(0.7))


def test_dtypes():
    q, k, v = operands((), 6, 5, 4, 3, np.float16)
    with gt.use_device(make_device("host")):
        assert_equal(
            attention(q * 200, k * 200, v), plain(q * 200, k * 200, v)[0].astype(np.float16), atol=2e-3
        )
        assert attention(q, k, v, np.zeros(5)).dtype == np.float16
        assert attention(q, k.astype(np.float32), v).dtype == np.float32
        assert attention(*(each.astype(int) for each in (q, k, v))).dtype == np.float64


@pytest.mark.parametrize("sizes", [(0, 6, 5, 4, 3), (2, 0, 5, 4, 3), (2, 6, 0, 4, 3), (2, 6, 5, 4, 0)])
def test_empty_operands(native, sizes):
    arrays = operands(sizes[:1], *sizes[1:])
    assert_equal(attention(*put(arrays)), np.zeros((*sizes[:2], sizes[-1]), np.float32))


def test_pytorch_keywords_and_bad_arguments():
    q, k, v = operands((), 6, 5, 4, 3)
    mask = sample((6, 5), bool)
    with gt.use_device(make_device("host")):
        want = np.asarray(attention(q, k, v, mask, True))
        assert_equal(attention(q, k, v, attn_mask=mask, is_causal=True), want)
        for bad in [(q[0], k, v), (q, v, v), (q, k, q), (q, k, v, mask.T), ([q] * 2, [k] * 3, v)]:
            with pytest.raises(ValueError, match="shape"):
                attention(*bad)
        # The last is PyTorch's dropout_p, by position.
        for bad in [
            (q * 1j, k, v),
            (q, k, v, mask.astype(int)),
            (q, k, v, None, False, q),
            (q, k, v, None, 0.1),
        ]:
            with pytest.raises(TypeError):
                attention(*bad)


@pytest.mark.parametrize("variant", ["host", "native"])
def test_memory_is_linear_in_the_length(variant):
    device, length = make_device(variant), 2048
    pool = getattr(device._backend, "pool", None)
    q, k, v = (gt.asarray(x, device=device, requires_grad=True) for x in operands((2,), length, length, 8, 8))
    if pool:
        before = pool.peak_bytes = pool.used
    else:
        tracemalloc.start()
    # Since k and v are tracked, so is this gradient.
    gt.synchronize(gt.grad(lambda q: attention(q, k, v, causal=True).sum())(q))
    peak = pool.peak_bytes - before if pool else tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * length * length  # a quarter of the scores


def test_split_heads_merge_without_a_copy_and_replay(native):
    x = gt.asarray(sample((40, 3, 2, 36)), requires_grad=True)
    with gt.CommandBuffer() as tape:
        x.zero_grad()
        out = attention(*x.transpose(1, 2, 0, 3), causal=True).transpose(1, 0, 2)
        out.backward()
    assert out.flags.c_contiguous
    new = sample(x.shape, seed=1)
    x.upload(new)
    tape.run()
    want, *gradients, _ = plain(*new.transpose(1, 2, 0, 3), causal=True, g=1)
    assert_equal(out.detach(), want.transpose(1, 0, 2).astype(np.float32), atol=1e-5)
    assert_equal(x.grad, np.transpose(gradients, (2, 0, 1, 3)).astype(np.float32), atol=1e-5)
