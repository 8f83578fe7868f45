"""Copying whole rows by index. Shorter pieces are better left to a gather inside a formula."""

import numpy as np

from gputensor.backends.base import Backend, Primitive
from gputensor.backends.host import evaluate
from gputensor.engine.formula import Formula
from gputensor.engine.storage import View


@Primitive
def take_rows(backend: Backend, rows: View, index: Formula, target: View) -> None:
    """`target[...] = rows[index]`, into a new C-contiguous target. Nothing is empty.

    An index that is out of range takes some other row, so the indices may be checked afterwards.
    """
    target.array()[...] = rows.array()[evaluate(index).astype(np.intp) % rows.shape[0]]
