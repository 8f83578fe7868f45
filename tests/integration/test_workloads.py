"""Everyday programs, and the inputs on which other array libraries went wrong."""

import pkgutil
from functools import partial

import numpy as np
import pytest
from cases import CASES
from support import assert_equal, put

import gputensor as gt
from benchmarks import kernels, programs, rows
from benchmarks.libraries import check, flatten
from gputensor.core import numpy_release

FACTORISATIONS = {"qr", "eigh"}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_reported_fault(device, case):
    with np.errstate():  # which restores the size
        if not numpy_release.is_at_least("2.3"):  # earlier sums are pairwise only within a buffer
            np.setbufsize(1 << 22)
        got, want = case(partial(gt.asarray, device=device)), case(np.array)
    assert_equal(got, want, rtol=getattr(case, "rtol", 0.0))


@pytest.mark.parametrize("min_device_size", [0, gt.config.min_device_size], ids=["all kernels", "default"])
@pytest.mark.parametrize("program", programs.PROGRAMS, ids=lambda program: program.__name__)
def test_program(native, program, min_device_size):
    gt.config.fallback, gt.config.min_device_size = "allow", min_device_size
    inputs = getattr(programs, f"{program.__name__}_inputs")(1)
    with gt.profile() as profile:
        got = [np.asarray(each) for each in flatten(program(*put(inputs)))]
    want = [np.asarray(each) for each in flatten(program(*inputs))]
    assert [each.dtype for each in got] == [each.dtype for each in want]
    check(got, want, program.rtol)
    assert set(profile.fallbacks) <= FACTORISATIONS
    assert profile.launches


def test_every_family_of_benchmark_rows_is_in_one_part():
    listed = " ".join(part.families for part in kernels.PARTS.values()).split()
    assert sorted(listed) == [module.name for module in pkgutil.iter_modules(rows.__path__)]
