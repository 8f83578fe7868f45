"""Filters and morphology."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.row import ONLY_CUPY, Row, normal, scipy_of, side

Maker = Callable[[int], np.ndarray]

# SciPy takes 5 to 50 ns for an element of most of these, and far more for ranks and large windows. So they
# get these shares of a row's usual size.
_SHARE, _COSTLY_SHARE = 4, 32
_DISC = np.hypot(*np.ogrid[-7:8, -7:8]) <= 7


def _image(
    dtype: str = "float32", rank: int = 2, share: int = _SHARE, channels: tuple[int, ...] = ()
) -> Maker:
    def make(n: int) -> np.ndarray:
        shape = (side(n // share, rank),) * rank + channels
        return (abs(normal(shape)) * 50).astype(dtype) if dtype == "uint8" else normal(shape, dtype)

    return make


def _blobs(n: int) -> np.ndarray:
    from scipy.ndimage import uniform_filter

    return np.asarray(uniform_filter(_image()(n), 25) > 0)


def _row(name: str, image: Maker, *args: Any, module: str = "ndimage", **named: Any) -> Row:
    """The function is the first word of the name."""
    function, arrays = name.partition(",")[0], [each for each in args if isinstance(each, np.ndarray)]

    def body(xp: Any, x: Any, *placed: Any) -> Any:
        given = (*args[: len(args) - len(placed)], *placed)
        return getattr(getattr(scipy_of(xp), module), function)(x, *given, **named)

    # CuPy sums in float32, so some of its bytes truncate the other way.
    inexact = "cupy" if "uint8" in name and function.startswith(("gaussian", "uniform")) else None
    return Row(name, lambda n: (image(n), *arrays), body, ONLY_CUPY, 1e-4, inexact)


ROWS = [
    _row("gaussian_filter, sigma 3", _image(), 3),
    _row("gaussian_filter, sigma 25", _image(), 25),
    _row("gaussian_filter, sigma 1.5, RGB uint8", _image("uint8", channels=(3,)), (1.5, 1.5, 0)),
    _row("gaussian_filter, sigma 2, 3-D float64", _image("float64", 3), 2),
    _row("gaussian_gradient_magnitude, sigma 1.5", _image(), 1.5),
    _row("sobel", _image()),
    _row("laplace, float64", _image("float64")),
    _row("convolve, 3 by 3", _image(), normal((3, 3))),
    _row("convolve, 15 by 15, float64", _image("float64", share=_COSTLY_SHARE), normal((15, 15), "float64")),
    _row("convolve2d, 5 by 5", _image(), normal((5, 5)), module="signal", mode="same"),
    _row("uniform_filter, 5", _image(), 5),
    _row("uniform_filter, 151, float64", _image("float64"), 151),
    _row("maximum_filter, 3, uint8", _image("uint8"), 3),
    _row("minimum_filter, 51", _image(), 51),
    _row("grey_erosion, disc of 15, uint8", _image("uint8", share=_COSTLY_SHARE), None, _DISC),
    _row("median_filter, 3, uint8", _image("uint8", share=_COSTLY_SHARE), 3),
    _row("median_filter, 5", _image(share=_COSTLY_SHARE), 5),
    _row("median_filter, 11, float64", _image("float64", share=_COSTLY_SHARE), 11),
    _row("median_filter, 101, 1-D float64", _image("float64", 1, _COSTLY_SHARE), 101),
    _row("binary_erosion", _blobs),
    _row("binary_opening, disc of 15", _blobs, _DISC),
    _row("binary_fill_holes", _blobs),
]
