"""Under Oclgrind, each kind of fault is really reported, and its own faults are avoided."""

import numpy as np
import pyopencl as cl
import pytest
from support import assert_equal, kernels_run, put, sample
from watched import is_simulated, watched_device

import gputensor as gt

pytestmark = pytest.mark.skipif(
    not is_simulated(),
    reason="these kernels have undefined behaviour, which only a simulator may run",
)

# The body of a kernel for one group of four work-items, with four ints at `p`, and what is said of it.
FAULTS = {
    "local race": ("__local int s[4]; s[i] = i; p[i] = s[3 - i];", "data race"),
    "global race": ("p[0] = i;", "data race"),
    "read one past the end": ("if (i == 0) p[0] = p[4];", "Invalid read"),
    "write one past the end": ("p[i + 1] = 0;", "Invalid write"),
    "unaligned vector": ("if (i == 0) *(__global int2 *)(p + 1) = (int2)(1, 2);", "not aligned"),
    "divergent barrier": ("if (i) barrier(CLK_LOCAL_MEM_FENCE);", "divergence"),
}


def run(body, group_size=4):
    backend = watched_device("gpu", False)._backend
    source = f"__kernel void faulty(__global int *p) {{ int i = get_local_id(0); {body} }}"
    kernel = cl.Kernel(cl.Program(backend.context, source).build(), "faulty")
    target = backend.empty((4,), np.dtype(np.int32))
    kernel(backend.queue, (4,), (group_size,), target.storage.mem).wait()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_reported(diagnostics, fault):
    body, report = FAULTS[fault]
    run(body)
    assert report in diagnostics()


def test_a_misuse_of_the_api_is_reported(diagnostics):
    with pytest.raises(cl.Error):
        run("p[i] = i;", group_size=3)
    assert "CL_INVALID_WORK_GROUP_SIZE" in diagnostics()


def test_a_sound_kernel_is_not(diagnostics):
    run("__local int s[4]; s[i] = i; barrier(CLK_LOCAL_MEM_FENCE); p[i] = s[3 - i];")
    assert not diagnostics()


def test_a_users_device_has_none_of_the_optimisers_wrong_answers(native):
    values = sample(67, "i1")
    with gt.profile() as profile:
        assert_equal(np.sign(put(values, native)), np.sign(values))
    assert "map" in kernels_run(profile)
