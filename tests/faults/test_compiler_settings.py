"""No variable of pyopencl's or of a driver's changes an answer, in its own run or in a later one."""

import os
import subprocess
import sys

import pytest

from gputensor.backends.opencl.runtime import compiler_settings
from gputensor.backends.opencl.runtime.programs import Programs

FAST = "-cl-fast-relaxed-math"
FAST_MATH = {
    "PYOPENCL_BUILD_OPTIONS": FAST,
    "POCL_EXTRA_BUILD_FLAGS": FAST,
    "AMD_OCL_BUILD_OPTIONS_APPEND": FAST,
    "CL_CONFIG_USE_FAST_RELAXED_MATH": "True",
}
CHECK = """
import os, numpy as np, gputensor as gt
before = {name: value for name, value in os.environ.items() if "OPTIONS" in name or "FAST" in name}
a = np.resize(np.array([np.nan, np.inf, 3, -0.0, 1e-40], "f4"), 1 << 17)
x = gt.asarray(a)
with np.errstate(all="ignore"):
    for f in (np.isnan, lambda v: (v + 1e8) - 1e8 == v, lambda v: v / 7 > 0):
        assert np.array_equal(np.asarray(f(x)), f(a))
assert before.items() <= os.environ.items()
print(x.device.kind)
"""
SOURCE = "__kernel void one(__global int *p) { p[0] = 1; }"


def run(script, folder, **variables):
    environment = {**os.environ, "GPUTENSOR_CACHE_DIR": str(folder), **variables}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def programs_of(device, *options):
    return Programs(device.context, device.queue.device, list(options))


def test_fast_math_reaches_neither_this_run_nor_the_next(native, tmp_path):
    assert run(CHECK, tmp_path, **FAST_MATH) == run(CHECK, tmp_path) == native.kind


def test_a_driver_that_was_loaded_with_fast_math_gives_no_wrong_answer(tmp_path, monkeypatch):
    monkeypatch.delenv("GPUTENSOR_DEVICE", raising=False)
    loading = "import pyopencl as cl; [cl.Context(each.get_devices()) for each in cl.get_platforms()]"
    run(loading + CHECK, tmp_path, **FAST_MATH)


def test_a_build_with_fast_math_fails(native):
    with pytest.raises(Exception, match="set to fast-math"):
        programs_of(native, FAST).get(SOURCE)


@pytest.mark.parametrize(
    "name",
    ["CL_CONFIG_CPU_TARGET_ARCH", "IGC_x", "POCL_x", "CUDA_FORCE_PTX_JIT", "AMD_OCL_x", "RUSTICL_FEATURES"],
)
def test_a_drivers_setting_is_in_the_key(native, name, monkeypatch):
    paths = []
    monkeypatch.setattr(Programs, "_load", lambda self, path: paths.append(path) or "a program")
    for value in ("a", "b", "a"):
        monkeypatch.setenv(name, value)
        programs_of(native).get(SOURCE)
    assert paths[0] == paths[2] != paths[1]


def test_choosing_a_device_or_a_folder_keeps_the_cache_warm(monkeypatch):
    before = compiler_settings.fingerprint()
    for name in ("CUDA_VISIBLE_DEVICES", "POCL_CACHE_DIR", "OCL_ICD_FILENAMES", "GPUTENSOR_DEVICE"):
        monkeypatch.setenv(name, "other")
    assert compiler_settings.fingerprint() == before
