"""Every loop of every ufunc, over special and random values, on the default device: `make sweep`.

It prints the results that are beyond their limits, which make it fail, then the worst errors in ulp.
"""

import argparse
import dataclasses
import itertools
import sys
import warnings
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np
from support import make_device
from ulps import calls_of, combinations, complex_grid, loops_of, measure, operands_for, special_values

import gputensor as gt
from gputensor.backends.opencl.launchers import elementwise
from gputensor.backends.opencl.runtime import drivers
from gputensor.core.dtypes import DTYPES, real_dtype

# "native" is what users get. The others compile the same functions at a GPU's widths, and for single values.
SHAPES = ("native", "gpu-shaped", "single")
# The widest vector. A function may take a slow branch for all of a vector if any one lane needs it.
LANES = 16
# Odd, so that the last vector is ragged.
RANDOM_COUNT = 100_003
# Their formulas overflow, or lose a huge phase, at other points than NumPy's.
MODERATE_ONLY = (np.exp2, np.expm1)


@cache
def _single_device():
    real = make_device("native")
    traits = dataclasses.replace(real._backend.traits, gpu_shaped=False, vectorises_work_items=True)
    return drivers.start(f"{real} as single", real.kind, real.queue.device, traits)


@contextmanager
def in_shape(shape):
    if shape == "single":  # as a formula is compiled when it has a user's expression in it
        with gt.use_device(_single_device()), mock.patch.object(elementwise, "_has_users_code", bool):
            yield
    else:
        with gt.use_device(make_device(shape)):
            yield


def special_operands(inputs):
    dtype = inputs[0]
    if dtype.kind != "c" or len(inputs) == 1:
        return combinations(map(special_values, inputs))
    if len(inputs) == 3:
        return operands_for(dtype, 3)
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, 0.5, 1, 3, info.max, np.inf], real_dtype(dtype))
    return combinations([complex_grid([*sizes, *-sizes, np.nan], dtype)] * 2)


def arrangements(operands, rng):
    """The operands among random neighbours, filling whole vectors, and in a last, ragged vector."""
    size = operands[0].size
    yield [each[np.random.default_rng(size).permutation(size)] for each in operands]
    chosen = rng.permutation(size)[:4096]
    yield [np.repeat(each[chosen], LANES) for each in operands]
    if len(operands) == 1 and size <= 64:
        yield from ([np.roll(operands[0], -first)[: LANES + 3].copy()] for first in range(0, size, 3))


def with_scalars(inputs):
    """An array of special values with each special scalar, on either side; for `clip`, with two bounds."""
    values = [special_values(each) for each in inputs]
    if inputs[0].kind == "c":
        values = [complex_grid([0, -0.0, 1, -2.5, 0.5, 2, np.inf, np.nan], inputs[0])] * len(inputs)
    if len(inputs) == 2:
        yield from ([values[0], scalar] for scalar in values[1])
        yield from ([scalar, values[1]] for scalar in values[0])
    elif len(inputs) == 3:
        bounds = [*values[1][:: max(len(values[1]) // 2, 1)], *values[1][1::7]]
        yield from ([values[0], *pair] for pair in itertools.product(bounds, repeat=2))


def random_bits(dtype, rng):
    if dtype.kind == "b":
        return rng.random(RANDOM_COUNT) < 0.5
    values = rng.integers(0, 256, RANDOM_COUNT * dtype.itemsize, np.uint8).view(dtype)
    if dtype.kind in "iu":
        return values >> rng.integers(0, 8 * dtype.itemsize, RANDOM_COUNT).astype(dtype)
    return np.where(np.isnan(values), dtype.type(np.nan), values)  # C leaves signalling NaNs open


def moderate(dtype, rng):
    """Values around 1, where most functions are neither constant nor infinite."""
    if dtype.kind not in "fc":
        return rng.integers(-40, 40, RANDOM_COUNT).astype(dtype)
    real, imaginary = rng.standard_normal((2, RANDOM_COUNT)) * np.exp(rng.uniform(-4, 3, (2, RANDOM_COUNT)))
    return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def findings_of(dtype, scalars):
    """Each finding for a dtype, after the kind of its inputs."""
    rng = np.random.default_rng(0)
    for inputs, ufuncs in loops_of(dtype).items():
        for operands in arrangements(special_operands(inputs), rng):
            yield from (("special", each) for each in measure(calls_of(ufuncs, operands)))
        for make in (moderate, random_bits):
            skipped = MODERATE_ONLY if make is random_bits and dtype.kind == "c" else ()
            found = measure(calls_of(ufuncs, [make(each, rng) for each in inputs]))
            yield from (("random", each) for each in found if each.ufunc not in skipped)
        # Some exponents have kernels of their own, so the powers are kept from sharing one with the rest.
        powers = [each for each in ufuncs if each in (np.power, np.float_power)]
        for group in filter(None, (powers, [each for each in ufuncs if each not in powers])):
            for operands in with_scalars(inputs) if scalars else ():
                yield from (("special", each) for each in measure(calls_of(group, operands)))


def table(worst):
    """Markdown for the functions that are not exact."""
    dtypes = list(dict.fromkeys(dtype for (_, dtype, _), error in worst.items() if error))
    names = sorted({name for (name, _, _), error in worst.items() if error})

    def cell(name, dtype):
        errors = [worst.get((name, dtype, inputs)) for inputs in ("special", "random")]
        return "" if None in errors else " / ".join(f"{each:.0f}" for each in np.ceil(errors))

    rows = [["special / random", *map(str, dtypes)], ["---"] + ["--:"] * len(dtypes)]
    rows += [[f"`{name}`", *(cell(name, dtype) for dtype in dtypes)] for name in names]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) if names else "None."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtypes", nargs="*", type=np.dtype, default=DTYPES, help="by default, all")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES, help="by default, all")
    arguments = parser.parse_args()
    gt.config.min_device_size, gt.config.fallback = 0, "raise"
    device, worst, failures = make_device("native"), defaultdict(float), 0
    shapes = [shape for shape in arguments.shapes if shape != "gpu-shaped" or device.kind != "gpu"]
    for dtype, shape in itertools.product(arguments.dtypes, shapes):
        reported = defaultdict(int)
        with in_shape(shape), warnings.catch_warnings(action="ignore"):
            for inputs, (ufunc, error, lines) in findings_of(dtype, scalars=shape == "native"):
                key = ufunc.__name__, dtype, inputs
                worst[key] = max(worst[key], error)
                for line in lines[: max(4 - reported[key], 0)]:
                    print(f"{dtype}, {shape}: {line}", flush=True)
                reported[key] += len(lines)
        failures += sum(reported.values())
    print(
        f"The worst errors in ulp on {device.name}, {device.queue.device.platform.name}:\n\n{table(worst)}\n"
    )
    print("Some results are beyond their limits." if failures else "All other results have NumPy's bits.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
