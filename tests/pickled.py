"""One of everything public that can be pickled. As a script, it writes their pickles to the file it is given.

`unit/fixtures/format_1_types.pickle` is what it wrote under release 0.1. That file stands for those that
users have kept, so it must never be written again.
"""

import importlib
import inspect
import pickle
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

import gputensor as gt

MODULES = ("", ".fft", ".lib.stride_tricks", ".ma", ".nn", ".polynomial.polynomial", ".random", ".testing")


def _is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("gputensor")


def names():
    """Our public classes and functions, and the methods of those classes, by their paths."""
    found = {}
    for suffix in MODULES:
        module = importlib.import_module(f"gputensor{suffix}")
        for name in set(module.__all__) & set(vars(module)):
            value = getattr(module, name)
            if _is_ours(value) and (inspect.isclass(value) or inspect.isfunction(value)):
                found[f"{module.__name__}:{name}"] = value
                for member, method in inspect.getmembers(value, inspect.isfunction):
                    if _is_ours(method) and not member.startswith("_"):
                        found[f"{module.__name__}:{name}.{member}"] = method
    return found


def trained(optimiser, steps):
    for _ in range(steps):
        optimiser.zero_grad()
        sum((p * p * p).sum() for p in optimiser.params).backward()
        optimiser.step()
    return optimiser


def _optimiser(kind, device=None, **options):
    params = [gt.asarray(each, device=device, requires_grad=True) for each in ([1.0, -2.0], 0.5)]
    return trained(kind(params, lr=0.125, **options), 2)


def _used(generator):
    generator.random(3)
    return generator


def _profile():
    with gt.profile() as profile:
        gt.ones(1 << 17).sum().item()
    str(profile)  # until they are read, its timings are the driver's own events
    return profile


def _lost_gradient():
    try:
        np.asarray(gt.ones(2, requires_grad=True) * 2)
    except gt.GradientError as error:
        return error


def instances():
    errors = [getattr(gt, name) for name in gt.__all__ if name.endswith(("Error", "Warning"))]
    return {
        **{kind.__name__: kind("why") for kind in errors if _is_ours(kind)},
        "lost gradient": _lost_gradient(),
        "array": gt.arange(6, dtype="f4", label="line"),
        "scalar": gt.arange(4).sum(),
        "bound method": gt.arange(3).tolist,
        "flags": gt.ones((2, 3)).T.flags,
        "ndarray": np.arange(3).view(gt.ndarray),
        "TopKResult": gt.topk(gt.asarray([3.0, 9.0, 5.0]), 2),
        "unique_counts": np.unique_counts(gt.asarray([1, 1, 2])),
        "DeviceGenerator": _used(gt.random.DeviceGenerator(7)),
        "DeviceGenerator on the host": _used(gt.random.DeviceGenerator(7, device="host")),
        "bit_generator": _used(gt.random.DeviceGenerator(7)).bit_generator,
        "Generator": _used(gt.random.default_rng(7)),
        "RandomState": _used(gt.random.RandomState(7)),
        "SGD": _optimiser(gt.nn.SGD, momentum=0.5),
        "Adam": _optimiser(gt.nn.Adam, weight_decay=0.25),
        "Adam on the host": _optimiser(gt.nn.Adam, "host"),
        "ElementwiseKernel": gt.ElementwiseKernel("x, y", "x * y + 1", name="fma1", out_dtype="f4"),
        "RawKernel": gt.RawKernel("__kernel void first(__global float *p) { p[0] = 2; }", "first"),
        "Fft1dPlan": gt.fft.Fft1dPlan(4),
        "CommandBuffer": gt.CommandBuffer(),
        "config": gt.config,
        "Profile": _profile(),
        "Device": gt.devices()[-1],
        "MemoryPool": gt.memory_pool("host"),
        "vectorize": gt.vectorize(abs),
        "mgrid": gt.mgrid,
        "ogrid": gt.ogrid,
        "c_": gt.c_,
        "namespace info": gt.__array_namespace_info__(),
    }


if __name__ == "__main__":
    pickles = {"names": {}, "instances": {key: pickle.dumps(each, 4) for key, each in instances().items()}}
    for path, value in sorted(names().items()):
        with suppress(pickle.PicklingError, AttributeError):  # a method that is made inside a function
            pickles["names"][path] = pickle.dumps(value, 4)
    Path(sys.argv[1]).write_bytes(pickle.dumps(pickles, 4))
