"""`python -m gputensor --info`, with working drivers, a broken one, and none."""

import subprocess
import sys
from types import SimpleNamespace

import pyopencl as cl
import pytest

import gputensor as gt
from gputensor.__main__ import main
from gputensor.backends import advice, discovery
from gputensor.backends.opencl.runtime import drivers
from gputensor.core import device


@pytest.fixture
def info(monkeypatch, capsys):
    """Run the command as if no device had been looked for yet, and return what it prints."""
    monkeypatch.setattr(discovery, "_state", discovery._State())
    monkeypatch.delenv("GPUTENSOR_DEVICE", raising=False)
    # A process reads the variable once, and this one already has.
    monkeypatch.setattr(device, "process_default", [""])

    def run():
        assert main(["--info"]) == 0
        return capsys.readouterr().out

    return run


def failing(message):
    def fail(*args, **kwargs):
        raise cl.RuntimeError(message)

    return fail


def test_it_lists_the_devices_and_the_default(tmp_path):
    command = [sys.executable, "-m", "gputensor", "--info"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    for each in gt.devices():
        assert f"{each!s:<10}{each.name}" in printed
    assert f"Default: {gt.default_device()} " in printed


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Describe the machine by its files. It starts as x86-64 Linux with no GPU, and no [cpu] extra."""
    monkeypatch.setattr(advice, "_ROOT", tmp_path)
    monkeypatch.setattr(advice, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setattr(advice, "platform", SimpleNamespace(machine=lambda: "x86_64"))
    monkeypatch.setattr(advice, "_has_cpu_extra", lambda: False)
    monkeypatch.setattr(advice, "_can_load", lambda name: (tmp_path / name).exists())
    monkeypatch.delenv("RUSTICL_ENABLE", raising=False)

    def add(*files):
        for name, _, text in (each.partition("=") for each in files):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    return add


def test_where_all_is_well_there_is_no_advice(info, machine):
    assert info().endswith("gt.use_device(<name>).\n")


AMD, INTEL = (f"sys/class/drm/renderD128/device/vendor={number}" for number in ("0x1002", "0x8086"))


@pytest.mark.parametrize(
    ("files", "listed", "words"),
    [
        (["usr/lib/wsl/lib/libcuda.so.1"], "NVIDIA H100", "no OpenCL under WSL 2"),
        (["dev/nvidiactl"], "NVIDIA H100", "NVIDIA_DRIVER_CAPABILITIES"),
        (["dev/nvidiactl", "libnvidia-opencl.so.1"], "NVIDIA H100", "> /etc/OpenCL/vendors/nvidia.icd"),
        (["dev/nvidiactl", "libnvidia-opencl.so.1", "etc/OpenCL/vendors/nvidia.icd"], "NVIDIA", "nvidia-smi"),
        ([AMD, "etc/OpenCL/vendors/rusticl.icd"], "gfx1100 AMD Accelerated", "RUSTICL_ENABLE=radeonsi"),
        ([INTEL, "etc/OpenCL/vendors/rusticl.icd"], "Mesa Intel(R) Xe rusticl", "RUSTICL_ENABLE=iris"),
        ([INTEL], "Intel(R) Arc", "intel-opencl-icd"),
    ],
)
def test_a_gpu_gets_advice_only_while_it_is_not_listed(machine, files, listed, words):
    machine(*files)
    (given,) = advice.advice([], has_device=True)
    assert words in given
    assert not advice.advice([listed], has_device=True)


@pytest.mark.parametrize(
    ("system", "processor", "has_extra", "words"),
    [
        ("linux", "aarch64", False, "PoCL"),
        ("linux", "x86_64", True, "does not work here"),
        ("win32", "AMD64", False, "cl.cfg"),
        ("darwin", "arm64", False, "its own OpenCL"),
    ],
)
def test_advice_for_a_processor_suits_the_system(machine, monkeypatch, system, processor, has_extra, words):
    advice.sys.platform, advice.platform.machine = system, lambda: processor
    monkeypatch.setattr(advice, "_has_cpu_extra", lambda: has_extra)
    (given,) = advice.advice([], has_device=False)
    assert words in given and "install gputensor" not in given


@pytest.mark.parametrize(
    ("version", "language", "old"),
    [("OpenCL 1.1 Mesa 22.3", "OpenCL C 1.1 ", "1.1"), ("OpenCL 1.0 CUDA", None, "1.0")],
)
def test_an_old_language_is_refused_with_the_reason(info, monkeypatch, version, language, old):
    handle = SimpleNamespace(version=version, opencl_c_version=language)
    monkeypatch.setattr(drivers, "list_devices", lambda: [("gpu", "Old", "Clover", handle)])
    printed = info()
    assert f"unusable: its driver has OpenCL C {old}, and gputensor's kernels need 1.2" in printed
    assert "Default: host" in printed


def test_with_no_driver_it_says_how_to_get_one(info, machine, monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", failing("PLATFORM_NOT_FOUND_KHR"))
    printed = info()
    assert "No OpenCL driver" in printed
    assert "Default: host" in printed
    assert "[cpu]" in printed


def test_it_says_why_a_device_is_unusable(info, monkeypatch):
    monkeypatch.setattr(cl, "Context", failing("the driver is out of order"))
    printed = info()
    assert "unusable: it failed to run a probe kernel (the driver is out of order)" in printed
    assert "Default: host" in printed


def test_it_reports_a_bad_choice_of_device(info, monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", list)
    monkeypatch.setenv("GPUTENSOR_DEVICE", "tpu")
    assert "unknown device 'tpu'" in info()


def test_without_an_option_it_points_to_info(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "--info" in capsys.readouterr().err
