"""Times a training step, replayed and not, beside eager PyTorch, and checks that all three learn alike."""

import argparse
import gc
import json
import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch

import gputensor as gt
from benchmarks import report
from benchmarks import training_digits as digits
from benchmarks import training_transformer as transformer
from benchmarks.libraries import Gputensor, Library, Torch, check

# The recording, and two replays that each start from the update before.
_CHECKED_STEPS = 3
_LOSS_TOLERANCE = 1e-4
# Adam divides each gradient by its own size, so one that is only rounding error can point either way.
_UPDATE_TOLERANCE = 1e-2

Step = Callable[[], Any]
Maker = Callable[..., tuple[Step, dict[str, Any]]]


class Network(NamedTuple):
    name: str
    ours: Maker
    pytorch: Maker
    needs_gpu: bool = False


def _network(name: str, module: Any, *sizes: Any, needs_gpu: bool = False) -> Network:
    return Network(name, partial(module.ours, *sizes), partial(module.pytorch, *sizes), needs_gpu)


NETWORKS = [
    _network("digits, 64 images", digits, 64),
    _network("small transformer, 16 x 64 tokens", transformer, transformer.SMALL, 16),
    _network("large transformer, 8 x 1,024 tokens", transformer, transformer.LARGE, 8, needs_gpu=True),
]


def replayed(make: Maker) -> tuple[Step, dict[str, Any]]:
    """A step that records itself the first time, and replays from then on."""
    step, weights = make()
    tape, losses = gt.CommandBuffer(), []

    def run() -> Any:
        if losses:
            tape.run()
        else:
            with tape:
                losses.append(step())
        return losses[0]

    return run, weights


def _fetch(array: Any) -> np.ndarray:
    array = array.detach()
    return array.cpu().numpy().copy() if isinstance(array, torch.Tensor) else np.array(array)


def learn(make: Maker) -> tuple[np.ndarray, list[np.ndarray]]:
    """The first few losses, and the change in each weight. Dropout is off, since the masks would differ."""
    with mock.patch.object(digits.digits, "DROPOUT", 0.0):
        step, weights = make()
        before = [_fetch(each) for each in weights.values()]
        losses = np.array([_fetch(step()) for _ in range(_CHECKED_STEPS)])
    return losses, [_fetch(each) - old for each, old in zip(weights.values(), before, strict=True)]


def compare(got: tuple[np.ndarray, list[np.ndarray]], want: tuple[np.ndarray, list[np.ndarray]]) -> float:
    """Raise unless two results of `learn` agree, and return the relative error of the whole update."""
    check([got[0]], [want[0]], _LOSS_TOLERANCE)
    errors = [np.linalg.norm(mine - theirs) for mine, theirs in zip(got[1], want[1], strict=True)]
    error = math.hypot(*errors) / math.hypot(*map(np.linalg.norm, want[1]))
    if not error <= _UPDATE_TOLERANCE:
        raise AssertionError(f"the update differs from PyTorch's by {error:.3g} of its length")
    return error


def _time_ours(make: Maker) -> tuple[float, float, gt.Profile]:
    """A step's milliseconds, the peak megabytes of it and all its state, and the profile of one."""
    library, pool = Gputensor(), gt.default_device()._backend.pool
    before = pool.peak_bytes = pool.used
    learn_once, _ = make()

    def step() -> Any:
        loss = learn_once()
        gt.synchronize()  # the update too, which the loss does not wait for
        return loss

    for _ in range(_CHECKED_STEPS):
        step()
    seconds = library.seconds(step)
    with gt.profile() as profile:
        step()
    return seconds * 1e3, (pool.peak_bytes - before) / 1e6, profile


def _time_pytorch(make: Maker, on_gpu: bool) -> dict[str, float]:
    library = Torch() if on_gpu else Library()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    step, _ = make()

    def milliseconds() -> float:
        for _ in range(_CHECKED_STEPS):
            library.once(step)
        return library.seconds(step) * 1e3

    record = {"torch_ms": milliseconds()}
    if on_gpu:
        record["torch_peak_mb"] = torch.cuda.max_memory_allocated() / 1e6
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
            record["torch_default_ms"] = milliseconds()
    return record


def _release() -> None:
    gc.collect()
    torch.cuda.empty_cache()
    Gputensor().release()


def measure(network: Network, on_gpu: bool, show_profile: bool) -> dict[str, Any]:
    theirs = partial(network.pytorch, "cuda" if on_gpu else "cpu")
    want = learn(theirs)
    _release()
    record: dict[str, Any] = {"name": network.name, **_time_pytorch(theirs, on_gpu)}
    for mode, make in ("unreplayed", network.ours), ("replayed", partial(replayed, network.ours)):
        _release()
        record[f"{mode}_error"] = compare(learn(make), want)
        _release()
        record[f"{mode}_ms"], record[f"{mode}_peak_mb"], profile = _time_ours(make)
    if show_profile:
        print(profile)
    return record | {"launches": profile.launches}


def measure_all(only: str, show_profile: bool) -> dict[str, Any]:
    device = gt.default_device()
    on_gpu = device.kind == "gpu"
    if device.kind == "host" or (on_gpu and not torch.cuda.is_available()):
        raise SystemExit("this needs an OpenCL CPU, or a GPU that PyTorch can use too")
    # By default PyTorch lets convolutions round their operands to TF32, though not matrix products.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    gt.config.fallback = "raise"
    rows = []
    for network in NETWORKS:
        if re.search(only, network.name) and (on_gpu or not network.needs_gpu):
            rows.append(record := measure(network, on_gpu, show_profile))
            figures = (f"{key} {value:.4g}" for key, value in record.items() if key != "name")
            print(f"{network.name}: {', '.join(figures)}", flush=True)
    if not rows:
        raise SystemExit(f"no network that runs on {device.name} matches {only!r}")
    return {"device": device.name, "kind": device.kind, "torch": torch.__version__, "rows": rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the networks' names")
    parser.add_argument("--profile", action="store_true", help="print the kernels of each replayed step")
    parser.add_argument("--json", type=Path, help="write the measurements here")
    parser.add_argument("--load", type=Path, nargs="+", help="measure nothing, and join these files instead")
    parser.add_argument("--write", action="store_true", help="put the table in docs/performance.md")
    options = parser.parse_args()
    if options.load:
        runs = [json.loads(path.read_text()) for path in options.load]
        run = runs[0] | {"rows": [row for each in runs for row in each["rows"]]}
    else:
        run = measure_all(options.only, options.profile)
    if options.json:
        options.json.write_text(json.dumps(run, indent=1) + "\n")
    print(table := report.training(run))
    if options.write:
        report.replace_section(f"training {run['kind']}", table)


if __name__ == "__main__":
    main()
