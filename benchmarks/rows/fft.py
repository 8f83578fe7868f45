"""Fourier transforms. A complex value counts as two elements."""

from typing import Any

from benchmarks.row import Row, normal, side


def fft(xp: Any, x: Any) -> Any:
    return xp.fft.fft(x)


def rfft(xp: Any, x: Any) -> Any:
    return xp.fft.rfft(x)


def _rows(length: int, dtype: str) -> Any:
    parts = 2 if "complex" in dtype else 1
    return lambda n: (normal((max(n // parts // length, 1), length), dtype),)


ROWS = [
    Row("rows of 256", _rows(256, "complex64"), fft),
    Row("rows of 8,192", _rows(8192, "complex64"), fft),
    Row("rows of 1,000, float64", _rows(1000, "complex128"), fft),
    Row(
        "windowed real frames of 400",
        lambda n: (normal((n // 400, 400)), normal(400, skip=1)),
        lambda xp, frames, window: xp.fft.rfft(frames * window),
    ),
    Row("real frames of 882, float64", _rows(882, "float64"), rfft),
    Row("one long transform", lambda n: (normal(n // 2, "complex64"),), fft),
    Row(
        "real video frames, 1080 x 1920",
        lambda n: (normal((max(n // (1080 * 1920), 1), 1080, 1920)),),
        lambda xp, frames: xp.fft.rfft2(frames),
    ),
    Row("cube", lambda n: (normal((side(n // 2, 3),) * 3, "complex64"),), lambda xp, x: xp.fft.fftn(x)),
    Row("rows of the prime 1,009", _rows(1009, "complex64"), fft),
    Row("rows of the prime 10,007", _rows(10007, "complex64"), fft),
]
