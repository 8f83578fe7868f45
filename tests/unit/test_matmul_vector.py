"""The quick way to plan a vector by a matrix on a GPU."""

import numpy as np
import pytest
from support import make_device, put, sample

import gputensor as gt
from gputensor.backends.opencl.launchers import matmul, matmul_vector


def launches_of(device, function, *operands):
    """The result, and each launch's kernel, grid and numbers."""
    commands, seen = device._backend.commands, []
    matmul._runner.cache_clear()
    before, commands.observer = commands.observer, lambda *launch: seen.append(launch)
    try:
        result = function(*operands).download()
    finally:
        commands.observer = before
    return result, [(*launch[:3], [each for each in launch[3] if type(each) is bytes]) for launch in seen]


@pytest.mark.parametrize(
    ("shape", "function"),
    [
        ((300, 41), lambda a: a[:, 3] @ a[:, 3:]),
        ((9001, 12), lambda a: a[:, 0] @ a),
        ((20, 3001), lambda a: a @ a[1]),
        ((9, 70_001), lambda a: a[::-1, ::2] @ a[0, ::-2]),
    ],
)
def test_it_makes_the_launches_of_the_general_way(shape, function):
    device, values = make_device("gpu-shaped"), np.round(sample(shape))
    matrix = put(values, device)
    matmul_vector._kernels.clear()
    general = launches_of(device, function, matrix)
    assert len(matmul_vector._kernels) == 1
    quick = launches_of(device, function, matrix)
    assert quick[1] == general[1]
    np.testing.assert_array_equal(quick[0], function(values))


def test_shapes_that_change_in_each_round_share_a_kernel():
    values = np.round(sample((300, 60)))
    matrix = put(values, make_device("gpu-shaped"))
    gt.synchronize(matrix[:, 0] @ matrix)
    with gt.profile() as profile:
        for i in range(50):
            np.testing.assert_array_equal(
                (matrix[:, i] @ matrix[:, i:]).download(), values[:, i] @ values[:, i:]
            )
    assert (profile.launches, profile.compiles) == (50, 0)
