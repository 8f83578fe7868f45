"""A function's bits do not depend on the vector width of the kernel that it is fused into."""

import numpy as np
import pytest
from support import assert_equal, kernels_run

import gputensor as gt


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_functions_have_the_same_bits_at_every_width(native, dtype):
    def formula(x):
        return np.exp(x) - np.exp2(x) + (np.sinh(x) - np.arctan(x)) + (np.arccos(x) - np.arctan2(1, x))

    x = gt.asarray(np.linspace(-1, 1, 1000, dtype=dtype)[:, None])
    in_vectors = formula(x).download()
    with gt.profile() as profile:  # a scan of lines this short takes one element at a time
        assert_equal(np.maximum.accumulate(formula(x), axis=1), in_vectors)
    assert profile.launches == 1 and kernels_run(profile) <= {"scan_walk", "scan_tiles"}
