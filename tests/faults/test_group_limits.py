"""A driver that allows some kernels smaller work-groups than its device has."""

import dataclasses
import math

import numpy as np
import pytest
from support import VARIANTS, assert_equal, kernels_run, put, sample, start_device

import gputensor as gt
from gputensor.backends.opencl.launchers import formulas
from gputensor.backends.opencl.runtime import guard
from gputensor.engine import siblings


@pytest.fixture
def limited(native, monkeypatch):
    """A function that makes a GPU whose driver allows each kernel `limit(kernel, program's source)` items."""
    real_sizes = guard.group_sizes

    def start(limit):
        changes = VARIANTS["gpu-shaped"] | {"nvidia": False, "compute_capability": 0}
        traits = dataclasses.replace(native._backend.traits, **changes)
        backend = start_device("limited", traits)._backend
        backend.guard, get, sources = guard.Guard(backend, checks=False), backend._programs.get, {}

        def noting(source):
            sources[program := get(source)] = source
            return program

        def allowed(kernel):
            return limit(kernel.label, sources[kernel.program])

        def check_launch(kernel, groups, size, args):
            assert math.prod(size) <= allowed(kernel)

        backend._programs.get, backend.commands.observer = noting, check_launch
        monkeypatch.setattr(guard, "group_sizes", lambda k, device: (real_sizes(k, device)[0], allowed(k)))
        return backend.device

    return start


@pytest.mark.parametrize(
    ("function", "operand", "most", "kernel"),
    [
        (np.sort, sample(4401, "i1"), 256, "radix_scatter"),
        (lambda x: x * x + 1, sample(1031), 100, "map"),
        (lambda x: x.max(1), sample((2, 4111), "f8"), 256, "reduce_rows"),
    ],
)
def test_a_call_takes_the_groups_that_its_kernels_are_allowed(limited, function, operand, most, kernel):
    with gt.profile() as profile:
        assert_equal(function(put(operand, limited(lambda *_: most))), function(operand))
    assert kernel in kernels_run(profile)


def test_a_kernel_with_no_shape_so_small_is_left_to_the_host(limited):
    x = put(values := sample(1031), limited(lambda *_: 0))
    with pytest.warns(RuntimeWarning, match="allows some map kernels only 0 work-items") as notices:
        assert_equal(x * x + 1, values * values + 1)
        assert_equal(-x, -values)
    assert len(notices) == 1


def costly_to_fuse(name, source):
    """Sines take so many registers that no reduction of them fits the usual group."""
    return 64 if name.startswith("reduce") and "sin_" in source else 1024


def together(x):
    least = siblings.wait_from(0)
    try:
        sines = np.sin(x)
        return np.stack([sines.sum(1), sines.mean(1)])
    finally:
        siblings.wait_from(least)


def centred(x):
    return np.sin(x) - np.sin(x).mean(1, keepdims=True) * 2


@pytest.mark.parametrize("function", [lambda x: np.sin(x.T * 3).sum(0), together, centred])
def test_what_is_fused_into_a_reduction_does_not_change_its_bits(limited, monkeypatch, function):
    values, parts, run = sample((3, 4111)), [], formulas.unfused.run
    monkeypatch.setattr(formulas.unfused, "run", lambda *args: parts.append(run(*args)))
    fused = function(put(values, limited(lambda *_: 1024))).download()
    assert not parts
    assert_equal(function(put(values, limited(costly_to_fuse))), fused)
    assert parts


def test_an_interrupted_reduction_in_parts_leaves_no_unwritten_result(limited, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(formulas, "_reduce_alone", interrupt)
    result = centred(put(values := sample((3, 4111)), limited(costly_to_fuse)))
    with pytest.raises(KeyboardInterrupt):
        gt.synchronize(result)
    assert_equal(result, centred(values), atol=1e-6)


def test_an_update_in_place_is_made_once_though_its_last_kernel_is_refused(limited):
    def step(device):
        params = [gt.asarray(sample(9, seed=n), device=device, requires_grad=True) for n in range(17)]
        for p in params:
            p.grad = p.detach() - 1
        gt.nn.Adam(params, 0.1).step()
        return np.stack([p.detach().download() for p in params])

    device = limited(lambda name, source: 64 if name == "adam" and "X(8)" not in source else 1024)
    np.testing.assert_allclose(step(device), step("host"), rtol=1e-5, atol=1e-6)
    assert any(traits.max_group_size == 64 for traits in device._backend.guard._shaped)
