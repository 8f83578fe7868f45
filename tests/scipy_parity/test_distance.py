"""`cdist`, `pdist` and `squareform` against SciPy's."""

import numpy as np
import pytest
from finite_differences import assert_gradients
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import distance as theirs
from support import assert_equal, kernels_run, put, sample, strided_arrays

import gputensor as gt
from gputensor.backends.primitives.pairwise import METRICS
from gputensor.scipy.spatial import distance

UNWEIGHTED = ("cosine", "correlation", "seuclidean")


def awkward(count, depth, seed):
    """Points with ties, zeros, a point of zeros, and values that are not finite."""
    points = np.round(sample((count, depth), "f8", seed), 1) * sample((count, depth), "?", seed)
    points[0], points[1, 0], points[2, 1], points[3, -1] = 0, np.nan, np.inf, np.nan
    return points


@given(
    st.integers(5, 70), st.integers(1, 70), st.integers(1, 4), st.sampled_from(["f8", "f4", "u1"]), st.data()
)
def test_any_shape_and_strides(cl_device, height, width, depth, dtype, data):
    a, b = (data.draw(strided_arrays(np.dtype(dtype), (count, depth))) for count in (height, width))
    with gt.profile() as profile:
        assert_equal(distance.cdist(put(a), put(b)), theirs.cdist(a, b), 1e-14)
        assert_equal(distance.pdist(put(a)), theirs.pdist(a), 1e-14)
    assert "pairwise" in kernels_run(profile)


@pytest.mark.parametrize("is_weighted", [pytest.param(False, marks=pytest.mark.variant), True])
@pytest.mark.parametrize("metric", [*METRICS, "correlation", "seuclidean"])
@pytest.mark.parametrize(
    "depth", [5, pytest.param(300, marks=pytest.mark.variant)], ids=["kernel", "reduction"]
)
def test_each_metric(native, depth, metric, is_weighted):
    a, b = awkward(9, depth, 0), awkward(17, depth, 1)
    options = {"p": 2.5} if metric == "minkowski" else {}
    if is_weighted and metric not in UNWEIGHTED:
        options["w"] = np.arange(depth) % 3 / 2
    elif is_weighted and metric == "seuclidean":
        options["V"] = np.arange(depth) + 1.0
    assert_equal(
        distance.cdist(put(a), put(b), metric, **options), theirs.cdist(a, b, metric, **options), 1e-13, 1e-15
    )


def test_close_points_far_away_lose_nothing(cl_device):
    points = 1e8 + sample((40, 3), "f8") * 1e-6
    assert_equal(distance.cdist(put(points), put(points)), theirs.cdist(points, points), 1e-15)


def test_out_and_errors(native):
    gt.config.fallback = "allow"
    points = sample((12, 3), "f8")
    for out in (gt.empty(66), np.empty(66)):
        assert distance.pdist(put(points), out=out) is out
        np.testing.assert_allclose(out, theirs.pdist(points), 1e-14)
    for options in ({"out": gt.empty(65)}, {"metric": "nearest"}, {"w": [1, -1, 1]}, {"w": [1, 1]}):
        with pytest.raises(ValueError, match=r"(?i)shape|unknown|weights"):
            distance.pdist(put(points), **options)
    with gt.profile() as profile:
        assert_equal(distance.pdist(put(points), "mahalanobis"), theirs.pdist(points, "mahalanobis"))
    assert profile.fallbacks


@pytest.mark.parametrize("side", [3, 12])
def test_squareform_both_ways(native, side):
    vector = sample(side * (side - 1), "f4")[::-2]
    square = distance.squareform(put(vector))
    assert_equal(square, theirs.squareform(vector))
    assert_equal(distance.squareform(square), vector)
    gt.config.fallback = "allow"
    with pytest.raises(ValueError, match="symmetric"):
        distance.squareform(np.triu(square))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "cosine", "canberra"])
def test_gradients(host, metric):
    def function(a, b):
        return distance.cdist(a, b, metric), distance.squareform(distance.pdist(a, metric))

    assert_gradients(function, sample((4, 3), "f8"), sample((5, 3), "f8", 1))
