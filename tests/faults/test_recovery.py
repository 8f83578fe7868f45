"""With no driver, a broken one, or a damaged cache, a program still gets its answers."""

import os
import warnings

import numpy as np
import pyopencl as cl
import pytest
from injection import failing, long, outcome, run_script, start_script
from support import assert_equal

import gputensor as gt
from gputensor.backends import discovery
from gputensor.backends.opencl.runtime import backend, drivers, pocl_cache, programs
from gputensor.core import device

PROGRAM = """
    for _ in range(2):
        x = gt.asarray(np.arange(1 << 17)) * 2
        assert np.array_equal(x, np.arange(1 << 17) * 2)
    print(x.device)
"""


@pytest.fixture
def fresh(native, monkeypatch):
    """A process that has not looked for a device, and in which the drivers list the usual one twice."""
    handle = native.context.devices[0]
    monkeypatch.setattr(discovery, "_state", discovery._State())
    monkeypatch.setattr(device, "process_default", [None])
    monkeypatch.setattr(drivers, "list_devices", lambda: [(native.kind, name, "", handle) for name in "AB"])
    token = device.chosen.set(None)
    yield
    device.chosen.reset(token)


def _spoil_probe(monkeypatch, old, new, times):
    real, left = backend.assemble, [times]

    def assemble(*pieces):
        left[0] -= 1
        return real(*pieces).replace(old, new) if left[0] >= 0 else real(*pieces)

    monkeypatch.setattr(backend, "assemble", assemble)


@pytest.mark.parametrize(("broken", "expected"), [(1, "opencl:1"), (2, "host")])
@pytest.mark.parametrize(
    ("text", "reason"), [("* 8", "a wrong answer"), ("* seven", "failed to run a probe")]
)
def test_a_broken_device_gives_way_to_the_next_with_one_notice(
    fresh, monkeypatch, broken, expected, text, reason
):
    _spoil_probe(monkeypatch, "six * 7", f"six {text}", broken)
    with warnings.catch_warnings(record=True, action="always") as notices:
        for _ in range(2):
            x = gt.asarray(np.arange(5))
            assert x.device == expected and x.tolist() == [0, 1, 2, 3, 4]
        assert gt.devices()[0] == expected
    (notice,) = notices
    assert "opencl:0 (A) is unusable" in str(notice.message) and reason in str(notice.message)
    assert notice.filename == __file__
    with pytest.raises(gt.DeviceError, match=f"cannot use device 'opencl:0'.*{reason}"):
        gt.ones(3, device="opencl:0")


def test_the_notice_comes_once_even_as_an_error(fresh, monkeypatch):
    monkeypatch.setattr(drivers, "list_devices", list)
    with warnings.catch_warnings(action="error"):
        with pytest.raises(RuntimeWarning, match="running on the host"):
            gt.default_device()
        assert gt.default_device() == "host"


def test_a_driver_that_cannot_describe_its_device_is_passed_over(monkeypatch):
    count = len(drivers.list_devices())
    with failing(monkeypatch, drivers, "_merit"):
        assert len(drivers.list_devices()) < count


@pytest.mark.parametrize("fault", ["pyopencl", "drivers"])
def test_with_nothing_that_works_the_host_runs_with_one_notice(tmp_path, fault):
    (vendors := tmp_path / "vendors").mkdir()
    (vendors / "missing.icd").write_text(str(tmp_path / "missing.so"))
    (vendors / "not a library.icd").write_text(str(vendors / "junk.icd"))
    (vendors / "blank.icd").write_text("\n")
    (vendors / "junk.icd").write_bytes(bytes(range(256)))
    if fault == "pyopencl":  # which the script's folder now hides
        (tmp_path / "pyopencl.py").write_text("raise ImportError('libOpenCL.so.1: no such file')")
    setup = """
    if not __import__("os").path.exists("pyopencl.py"):
        from gputensor.backends.opencl.runtime import drivers
        drivers._register_cpu_extra = lambda: None
    """
    variables = {"OCL_ICD_VENDORS": vendors, "OCL_ICD_FILENAMES": None, "PYTHONWARNINGS": "always"}
    printed, warned = run_script(setup + PROGRAM, tmp_path, GPUTENSOR_DEVICE=None, **variables)
    assert printed == "host\n" and warned.count("Warning") == 1 and "running on the host" in warned
    assert ("libOpenCL.so.1" in warned) == (fault == "pyopencl")


def _run_two_kernels(native):
    """Start the device anew, so that it has only the disk to go by. Returns how many kernels it compiled."""
    with gt.profile() as profile:
        x = gt.asarray(np.arange(9), device=drivers.start("another", native.kind, native.context.devices[0]))
        assert_equal(-x, -np.arange(9))
    return profile.compiles


def test_a_damaged_binary_is_compiled_again(native, monkeypatch, tmp_path):
    monkeypatch.setenv("GPUTENSOR_CACHE_DIR", str(tmp_path))
    assert _run_two_kernels(native) == 2
    if not (files := list(tmp_path.glob("*.bin"))):
        assert "Portable" in native.context.devices[0].platform.name  # which caches for itself
        return
    first, second = (file.read_bytes() for file in files)
    for contents in [(second, first), (first[:100], b""), (first[:-1] + b"?", bytes(len(second)))]:
        for file, content in zip(files, contents, strict=True):
            file.write_bytes(content)
        assert _run_two_kernels(native) == 2
    assert _run_two_kernels(native) == 0
    files[0].unlink()
    files[0].mkdir()
    assert _run_two_kernels(native) == 1
    assert sorted(tmp_path.iterdir()) == sorted(files)


def test_the_disk_cache_is_bounded_and_spares_other_files(monkeypatch, tmp_path):
    monkeypatch.setattr(programs, "_MAX_FILES", 3)
    (tmp_path / "weights.bin").touch()
    paths = [tmp_path / f"{number:064x}.bin" for number in range(8)]
    for age, path in enumerate(paths):
        programs._save(path, b"a binary")
        os.utime(path, (age, age))
    assert sorted(tmp_path.iterdir()) == [*paths[-3:], tmp_path / "weights.bin"]


def test_a_full_cache_of_pocls_is_left_and_later_removed(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUTENSOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(pocl_cache, "_MAX_FILES", 1)
    first = pocl_cache._lasting_folder()
    for name in "AB":
        assert pocl_cache._lasting_folder() == first
        (first / name).mkdir()
        (first / name / "program.bc").write_text("code")
    second = pocl_cache._lasting_folder()
    assert pocl_cache._lasting_folder() == second != first and first.exists()
    os.utime(first, (0, 0))
    assert pocl_cache._lasting_folder() == second and not first.exists()


@pytest.mark.parametrize("sharers", [1, long(4)])
def test_every_driver_survives_a_shared_a_corrupt_and_an_unwritable_cache(tmp_path, sharers):
    # Listing the devices builds and runs a kernel on each.
    source, expected = "print(*gt.devices())", (" ".join(map(str, gt.devices())) + "\n", "")

    def start(home):
        ours = dict.fromkeys(["GPUTENSOR_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"])
        return start_script(source, tmp_path, HOME=home, XDG_CACHE_HOME=home, **ours)

    home = tmp_path / "home"
    assert [outcome(each) for each in [start(home) for _ in range(sharers)]] == [expected] * sharers
    files = [each for each in home.rglob("*") if each.is_file() and each.name != "manifest.json"]
    for file in files:
        file.write_bytes(file.read_bytes()[:500])
    assert [outcome(each) for each in [start(home), start(files[0] / "under a file")]] == [expected] * 2


def test_a_real_build_failure_is_ours_and_keeps_the_log(native):
    with pytest.raises(gt.DriverError, match=r"(?s)build the kernel probe.*undeclared") as caught:
        native._backend.kernel("probe.cl", "probe", ("constant int broken = undeclared;",))
    assert isinstance(caught.value.__cause__, cl.Error)
