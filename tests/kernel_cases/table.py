"""How a case is declared, and its operands made."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from support import sample

import gputensor as gt


class Case(NamedTuple):
    name: str
    function: Callable
    operands: tuple
    kernels: dict[str, list[str]]
    tolerance: float
    #: NumPy's way to the answer, if `function` is not that itself.
    reference: Callable | None
    #: The shapes that Oclgrind must not optimise. It mishandles vectors of truth values, which only its
    #: optimiser makes: `(v > 0) & 1` gives 255 in release 21.10.
    unoptimised: str


CASES = []


def case(name, function, *operands, tolerance=0.0, reference=None, unoptimised="", both=None, **kernels):
    kernels |= {"cpu": both, "gpu": both} if both else {}
    lists = {shape: [each.strip() for each in text.split(",")] for shape, text in kernels.items()}
    CASES.append(Case(name, function, operands, lists, tolerance, reference, unoptimised))


def hosted(name, function, *operands, **options):
    """A case of a function that NumPy lacks. The host device, which runs NumPy, gives the answer."""

    def reference(*arrays):
        found = function(*map(gt.asarray, arrays))
        return tuple(map(np.asarray, found)) if isinstance(found, tuple) else np.asarray(found)

    case(name, function, *operands, reference=reference, **options)


def of(dtype, *shape, seed=0):
    return sample(shape, dtype, seed + sum(shape))


def whole(dtype, *shape):
    """Small whole numbers, whose sums are exact in any order, and which tie often."""
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def below(limit, *shape):
    return np.random.default_rng(limit).integers(0, limit, shape)
