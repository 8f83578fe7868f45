"""A product that NumPy keeps in range stays there, however its factors are shared out."""

import numpy as np
import pytest
from support import assert_same_as_numpy

LENGTH = 6000
ROWS = np.array(
    [
        np.tile([4, 0.25], LENGTH // 2),
        np.tile([2.0**100, 2.0**-100], LENGTH // 2),
        np.tile([2.0**-140, 2.0**120, 2.0**20], LENGTH // 3),
        [0, *np.arange(1, LENGTH)],
        [-0.0, *np.arange(1, LENGTH)],
        np.linspace(1e-9, 40, LENGTH) ** 9,  # it underflows, and then would overflow
        np.full(LENGTH, -4),
        np.full(LENGTH, 0.25),
        [*[1] * (LENGTH - 2), 2.0**-70, 2.0**-70],
    ]
)
SPECIAL = np.array([[*[1] * 40, a, *[1] * 40, b] for a in (0, -np.inf, np.nan) for b in (-1, np.inf)])

CALLS = {
    "rows": lambda a: a.prod(1),
    "columns": lambda a: a.T.copy().prod(0),
    "one row": lambda a: [np.tile(row, 12).prod() for row in a[:5]],
    "fused": lambda a: (a * a.prod(1, keepdims=True))[:3, :1],
    "initial": lambda a: np.prod(a[-3:-1], 1, initial=0),
    "prefixes": lambda a: a.cumprod(1)[:, -1],
    "stretches": lambda a: np.multiply.reduceat(a, [0], 1),
}


@pytest.mark.parametrize("name", CALLS)
def test_products_in_range(cl_device, name):
    assert assert_same_as_numpy(CALLS[name], ROWS.astype(np.float32), rtol=1e-6).launches


@pytest.mark.parametrize("dtype", ["f8", "c8"])
def test_other_dtypes(cl_device, dtype):
    rows = ROWS[:6] ** 7 if dtype == "f8" else ROWS[:6]
    assert assert_same_as_numpy(CALLS["rows"], rows.astype(dtype), rtol=1e-6).launches


def test_special_factors(cl_device):
    assert assert_same_as_numpy(CALLS["rows"], SPECIAL).launches
