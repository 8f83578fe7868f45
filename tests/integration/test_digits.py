"""The digits example learns, and training does not leak."""

import contextlib
import gc
import sys

import pytest
from PIL import Image
from support import sample

import gputensor as gt
from examples import train_digits
from gputensor import nn


@pytest.fixture(autouse=True)
def _as_users_run_it(_kernel_settings):
    gt.config.min_device_size = type(gt.config)().min_device_size


def test_it_trains_to_over_97_percent(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        sys, "argv", ["train_digits.py", "--epochs", "8", "--plot", str(tmp_path / "loss.png")]
    )
    train_digits.main()
    printed = capsys.readouterr()
    assert float(printed.out.partition("held-out accuracy: ")[2].partition("%")[0]) > 97
    assert "8/8" in printed.err
    assert Image.open(tmp_path / "loss.png").size == (700, 400)


@pytest.mark.parametrize("replayed", [False, True])
def test_memory_is_flat_over_1000_steps(replayed):
    gt.config.min_device_size = 0
    batch, labels, pool = sample((4, 2, 4, 4)), gt.asarray([0, 1, 2, 3]), gt.memory_pool()
    images, weight = gt.asarray(batch), gt.asarray(sample((3, 2, 3, 3)), requires_grad=True)
    optimiser = nn.Adam([weight])

    def step():
        optimiser.zero_grad()
        features = nn.max_pool2d(nn.dropout(nn.conv2d(images, weight)), 2, padding=1)
        nn.cross_entropy(features.reshape(4, -1), labels).backward()
        optimiser.step()

    with gt.CommandBuffer() if replayed else contextlib.nullcontext() as tape:
        step()

    def after(steps):
        """The device's bytes, in use and idle, and how many of our objects are alive."""
        for _ in range(steps):
            images.upload(batch)
            tape.run() if replayed else step()
        gt.synchronize()
        held = pool.used + pool.idle
        gc.collect()
        return held, sum(str(type(each).__module__).startswith("gputensor") for each in gc.get_objects())

    gc.collect()
    gc.disable()  # a cycle that holds device memory would be a leak too
    try:
        (early_bytes, early_objects), (late_bytes, late_objects) = after(50), after(950)
    finally:
        gc.enable()
    assert late_bytes <= early_bytes
    assert late_objects - early_objects < 100  # a late launch plan makes some; a leak would make 950
