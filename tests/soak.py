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
from random_programs import Gradients, Values
from support import make_device

import gputensor as gt

STATEMENTS = 25
KERNEL_SHAPES = ("native", "gpu-shaped")
# Whether each has float64.
INTERPRETERS = {"interpreter": True, "interpreter-no-float64": False}


def run(number, place):
    pick = random.Random(number).choice
    kind = pick([Values, Values, Gradients])
    device = interpreter(INTERPRETERS[place]) if place in INTERPRETERS else make_device(place)
    gt.config.min_device_size, gt.config.fallback = pick([0, 0, 0, 20]), "raise"
    with gt.use_device(device), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        program = kind(pick, device)
        for _ in range(STATEMENTS):
            getattr(program, pick(kind.STATEMENTS))()
        program.finish()


def attempt(job):
    try:
        run(*job)
    except Exception:
        return job, traceback.format_exc(-4)
    return job, None


def place_of(number, compiled_every):
    if number % compiled_every == 0:
        return KERNEL_SHAPES[number // compiled_every % 2]
    return {1: "host", 2: "interpreter-no-float64"}.get(number % 10, "interpreter")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first program")
    parser.add_argument("--compiled-every", type=int, default=100, help="1 gives every program to the driver")
    parser.add_argument("--place", choices=["host", *INTERPRETERS, *KERNEL_SHAPES], help="run all there")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()
    numbers = range(options.first, options.first + options.programs)
    jobs = [(number, options.place or place_of(number, options.compiled_every)) for number in numbers]
    places, differences, started = Counter(), 0, time.monotonic()
    # Unlike a `Pool`, which would wait for ever, this raises if a worker crashes.
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        for (number, place), error in pool.map(attempt, jobs, chunksize=10):
            places[place] += 1
            if error:
                differences += 1
                print(f"--first {number} --programs 1 --place {place}\n{error}", flush=True)
            if places.total() % 5000 == 0 or places.total() == len(jobs):
                seconds = time.monotonic() - started
                print(
                    f"{places.total():,} programs, {differences} differ, {seconds:.0f} s: {dict(places)}",
                    flush=True,
                )
    return differences


if __name__ == "__main__":
    sys.exit(bool(main()))
