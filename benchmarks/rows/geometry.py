"""Resampling images, finding their objects, and interpolating."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from benchmarks.row import ONLY_CUPY, Row, normal, scipy_of, side

# SciPy takes 30 to 200 ns for an element of these, so they get this share of a row's usual size.
_SHARE = 4
_KNOTS = 1000


def _image(n: int, dtype: str = "float32", rank: int = 2) -> np.ndarray:
    return normal((side(n // _SHARE, rank),) * rank, dtype)


def _colours(n: int) -> np.ndarray:
    length = side(n // _SHARE // 3)
    return (abs(normal((length, length, 3))) * 50).astype(np.uint8)


def _blobs(n: int, rank: int = 2) -> np.ndarray:
    from scipy.ndimage import uniform_filter

    return np.asarray(uniform_filter(uniform_filter(_image(n, rank=rank), 9), 9) > 0.1 / 3 ** (rank - 1))


def _labelled(n: int) -> tuple[np.ndarray, ...]:
    from scipy.ndimage import label

    labels, count = label(_blobs(n))
    return abs(_image(n, "float64")), labels, np.arange(1, count + 1)


def _warp(n: int) -> tuple[np.ndarray, ...]:
    image = _image(n)
    return image, np.indices(image.shape, np.float64) + normal((2, *image.shape), "float64")


def _between_0_and_1(*shape: int) -> np.ndarray:
    return abs(normal(shape, "float64")) % 1


def _ndimage(
    name: str,
    inputs: Callable[[int], Any],
    body: Callable[..., Any],
    rtol: float = 1e-5,
    inexact: str | None = None,
) -> Row:
    def as_tuple(n: int) -> tuple[Any, ...]:
        return made if isinstance(made := inputs(n), tuple) else (made,)

    return Row(
        name, as_tuple, lambda xp, *arrays: body(scipy_of(xp).ndimage, *arrays), ONLY_CUPY, rtol, inexact
    )


def _curve(name: str, points: Callable[[int], np.ndarray], power: int, kind: str, *options: Any) -> Row:
    @cache
    def curve(xp: Any) -> Any:
        knots = xp.linspace(0, 1, _KNOTS) ** power
        return getattr(scipy_of(xp).interpolate, kind)(knots, xp.sin(20 * knots), *options)

    return Row(name, lambda n: (points(n // _SHARE),), lambda xp, x: curve(xp)(x), ONLY_CUPY, 1e-9)


def _on_grid(xp: Any, values: Any, points: Any) -> Any:
    return scipy_of(xp).interpolate.interpn([xp.linspace(0, 1, n) for n in values.shape], values, points)


ROWS = [
    _ndimage("spline_filter", _image, lambda nd, x: nd.spline_filter(x)),
    # CuPy finds the points of these four in float32, which moves some across an edge.
    _ndimage(
        "map_coordinates, linear", _warp, lambda nd, x, at: nd.map_coordinates(x, at, order=1), inexact="cupy"
    ),
    _ndimage(
        "map_coordinates, cubic",
        _warp,
        lambda nd, x, at: nd.map_coordinates(x, at, mode="mirror"),
        inexact="cupy",
    ),
    _ndimage("rotate, linear", _image, lambda nd, x: nd.rotate(x, 31, order=1), inexact="cupy"),
    _ndimage("rotate, cubic, RGB uint8", _colours, lambda nd, x: nd.rotate(x, 31), 0, "cupy"),
    _ndimage(
        "zoom, cubic, 3-D", lambda n: _image(n, rank=3), lambda nd, x: nd.zoom(x, 0.8, mode="mirror"), 1e-3
    ),
    _ndimage("shift, cubic, float64", lambda n: _image(n, "float64"), lambda nd, x: nd.shift(x, 2.3), 1e-9),
    _ndimage("label, blobs", _blobs, lambda nd, x: nd.label(x)[0], 0),
    _ndimage("label, noise, 3-D", lambda n: _image(n, rank=3) > 0.5, lambda nd, x: nd.label(x)[0], 0),
    _ndimage("mean of each label", _labelled, lambda nd, *arrays: nd.mean(*arrays), 1e-9),
    _ndimage("distance_transform_edt", _blobs, lambda nd, x: nd.distance_transform_edt(x)),
    _ndimage(
        "distance_transform_edt, 3-D", lambda n: _blobs(n, 3), lambda nd, x: nd.distance_transform_edt(x)
    ),
    _curve("interp1d, points in order", lambda n: np.linspace(0, 1, n), 2, "interp1d"),
    _curve("interp1d, cubic", _between_0_and_1, 1, "interp1d", "cubic"),
    _curve("CubicSpline, uneven knots", _between_0_and_1, 2, "CubicSpline"),
    Row(
        "interpn, 3-D",
        lambda n: (normal((64, 64, 64), "float64"), _between_0_and_1(n // _SHARE // 4, 3)),
        _on_grid,
        ONLY_CUPY,
        1e-9,
    ),
]
