"""The Euclidean feature transform: where each element's nearest zero is.

A *site* is the indices of a zero, packed into one integer with the first axis in the highest bits. Where
there is no zero, the first index is -1 and the others are 0, as in SciPy.
"""

import itertools

import numpy as np

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.engine.aliases import Shape
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View


def site_bits(shape: Shape) -> list[int]:
    """How many bits a site has, and then the bit at which each axis's index starts."""
    return list(itertools.accumulate(((n - 1).bit_length() for n in reversed(shape)), initial=0))[::-1]


@Primitive
def nearest_zeros(
    backend: Backend, sites: Formula, spacings: tuple[float, ...], settles_ties: bool, target: View
) -> None:
    """From each element's nearest zero along the first axis, find its nearest of all.

    `sites` has only the first index of each. The target is new, has two axes or more, and is not empty.
    Both are int32 or int64. Spacings are positive. Of zeros that are equally near, SciPy's choice is taken;
    but where only rounding tells them apart, that needs `settles_ties`.
    """
    from scipy.ndimage import distance_transform_edt

    shifts, shape = site_bits(target.shape)[1:], target.shape
    mask = evaluate(sites) >> shifts[0] != np.indices(shape, sparse=True)[0]
    indices = distance_transform_edt(mask, spacings, return_distances=False, return_indices=True)
    target.array()[...] = sum(
        each.astype(target.dtype) << shift for each, shift in zip(indices, shifts, strict=True)
    )
