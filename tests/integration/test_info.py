"""`python -m gputensor --info`, with working drivers, a broken one, and none."""

import subprocess
import sys

import pyopencl as cl
import pytest

import gputensor as gt
from gputensor.__main__ import main
from gputensor.backends import discovery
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
    assert all(f"{each!s:<10}{each.name}" in printed for each in gt.devices())
    assert f"Default: {gt.default_device()} " in printed


def test_with_no_driver_it_says_how_to_get_one(info, monkeypatch):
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
