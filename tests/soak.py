"""Runs many random programs beside NumPy, and lists each that differs. A program follows from its number.

Nearly every formula in a random program is new, and compiling takes a thousand times as long as running.
So only some programs get the OpenCL device. Most get one that interprets formulas, and the rest the host.
"""

import argparse
import multiprocessing
import os
import random
import sys
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from interpreter import interpreter
from random_programs import KINDS, Algorithms, Batches, FloatErrors, Gradients, Sharing, Values
from support import make_device

import gputensor as gt
from gputensor.engine.batch import batches_run

# NumPy must not stand in for a kernel that fails.
os.environ.setdefault("GPUTENSOR_SELF_CHECK", "never")

# The kinds of program, each as often as it is run. Those of large arrays take the longest.
MIXTURE = (*[Values, Gradients, Sharing, FloatErrors, Algorithms] * 2, Sharing, Batches)
KERNEL_SHAPES = ("native", "gpu-shaped")
COMPILED = (*KERNEL_SHAPES, "gpu-with-partner")
INTERPRETERS = {
    "interpreter": {},
    "interpreter-no-float64": {"has_float64": False},
    "interpreter-with-partner": {"has_float64": False, "has_partner": True},
}
SECONDS_BETWEEN_REPORTS = 10


def run(number, place, statements=25, kind=None):
    """Run one program, and return counts of what it did."""
    pick, counts = random.Random(number).choice, Counter()
    drawn = pick(MIXTURE)
    kind = kind or drawn
    device = interpreter(**INTERPRETERS[place]) if place in INTERPRETERS else make_device(place)
    # Without float64, many of the algorithms fall back.
    gt.config.fallback = "allow" if kind is Algorithms else "raise"
    gt.config.min_device_size, batches = pick([0, 0, 0, 20]), batches_run()
    with (
        gt.use_device(device),
        gt.profile() as profile,
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore"),
    ):
        program = kind(pick, device)
        for _ in range(statements):
            statement, launches = pick(kind.STATEMENTS), profile.launches
            program.run(statement)
            counts["statements", statement] += 1
            counts["statements that launched", statement] += profile.launches > launches
        program.finish()
    counts["programs", kind.__name__] = 1
    counts["programs that launched", kind.__name__] = int(profile.launches > 0)
    counts["compiles", kind.__name__] = profile.compiles
    counts["batches", kind.__name__] = batches_run() - batches
    counts["floating-point errors", kind.__name__] = getattr(program, "reported", 0)
    counts.update(("fallbacks", name) for name in profile.fallbacks)
    counts.update({("launches", name): count for name, count in profile._calls.items()})
    return counts


def attempt(job):
    try:
        return job, None, run(*job)
    except Exception:
        return job, traceback.format_exc(-4), Counter()


def place_of(number, compiled_every):
    if number % compiled_every == 0:
        return KERNEL_SHAPES[number // compiled_every % 2]
    others = {1: "host", 2: "interpreter-no-float64", 3: "interpreter-with-partner"}
    return others.get(number % 10, "interpreter")


def print_counts(counts):
    for topic in sorted({topic for topic, _ in counts}):
        listed = (f"{name} {count:,}" for (key, name), count in sorted(counts.items()) if key == topic)
        print(f"{topic}: {', '.join(listed)}", flush=True)


def main():
    kinds = {kind.__name__: kind for kind in KINDS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first program")
    parser.add_argument("--statements", type=int, default=25, help="how many each program has")
    parser.add_argument("--kind", choices=kinds, help="make every program of this kind")
    parser.add_argument("--compiled-every", type=int, default=100, help="1 gives every program to the driver")
    parser.add_argument("--place", choices=["host", *INTERPRETERS, *COMPILED], help="run all there")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after so long")
    parser.add_argument("--counts", action="store_true", help="end with what ran, and what launched kernels")
    options = parser.parse_args()
    jobs = [
        (n, options.place or place_of(n, options.compiled_every), options.statements, kinds.get(options.kind))
        for n in range(options.first, options.first + options.programs)
    ]
    # Results come in order, so the running count lags by a chunk in each process.
    chunk = 2 if options.place in COMPILED or options.compiled_every == 1 else 10
    places, counts, differences, started, reported = Counter(), Counter(), 0, time.monotonic(), 0
    # Unlike a `Pool`, which would wait for ever, this raises if a worker crashes.
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        for (number, place, statements, kind), error, done in pool.map(attempt, jobs, chunksize=chunk):
            places[place] += 1
            counts.update(done)
            if error:
                differences += 1
                rest = f"--statements {statements}" + (f" --kind {kind.__name__}" if kind else "")
                print(f"--first {number} --programs 1 --place {place} {rest}\n{error}", flush=True)
            seconds = time.monotonic() - started
            is_last = places.total() == len(jobs) or seconds > options.seconds
            if is_last or seconds > reported + SECONDS_BETWEEN_REPORTS:
                reported = seconds
                summary = f"{places.total():,} programs, {differences} differ, {seconds:.0f} s"
                print(f"{summary}: {dict(places)}", flush=True)
            if is_last:
                pool.shutdown(cancel_futures=True)
                break
    if options.counts:
        print_counts(+counts)
    return differences


if __name__ == "__main__":
    sys.exit(bool(main()))
