"""Products of matrices whose batch, rows, columns and inner dimension each span any number of axes."""

import math

import numpy as np

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View


@Primitive
def matmul(backend: Backend, a: Formula, b: Formula, out: View, batch_rank: int, inner_rank: int) -> None:
    """`out[batch, row, column]` is the sum over `inner` of `a[batch, row, inner] * b[batch, column, inner]`.

    All three have one dtype, and none is empty. Integers wrap, bool sums by "or", and float16 is summed as
    float32. `out` may have any strides, and overlaps neither operand.
    """
    batch, inner = a.shape[:batch_rank], math.prod(a.shape[len(a.shape) - inner_rank :])
    left, right = (evaluate(each).reshape(*batch, -1, inner) for each in (a, b))
    out.array()[...] = np.matmul(left, right.mT).reshape(out.shape)
