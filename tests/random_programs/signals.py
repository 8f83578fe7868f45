"""Calls along lines: recursive and polyphase filters, convolution, transforms and interpolation."""

import numpy as np

from random_programs.calls import ROUNDING, Call, by_name


def _lines(pick):
    return [(pick([2, 3, 12]), pick([4, 5, 9, 30]))]


def _taps(pick, count):
    return np.array([pick([1.0, 2.0, -1.0]) for _ in range(count)])


def recur(pick):
    """Poles of size 1 keep whole numbers whole, and small."""
    b, a, axis = _taps(pick, 3), np.array([1.0, pick([-1, 0, 1]), 1]), pick([0, 1, 1])
    ways = [
        lambda scipy, x, state: scipy.signal.lfilter(b, a, x, axis),
        lambda scipy, x, state: scipy.signal.lfilter(b, a, x, zi=state),
        lambda scipy, x, state: scipy.signal.sosfilt([[*b, *a]] * 2, x, axis),
    ]
    [(rows, length)] = _lines(pick)
    return Call(pick(ways), [(rows, length), (rows, 2)])


def polyphase(pick):
    taps, (up, down) = _taps(pick, 5), pick([(2, 3), (3, 1), (1, 2)])
    return Call(lambda scipy, x: scipy.signal.upfirdn(taps, x, up, down), _lines(pick))


def convolve(pick):
    mode = pick(["full", "same", "valid"])
    ways = [
        lambda scipy, x, taps: np.convolve(x[0], taps[0], mode),
        lambda scipy, x, taps: scipy.signal.convolve2d(x, taps, mode),
    ]
    return Call(pick(ways), [*_lines(pick), (2, 3)])


def transform(pick):
    ways = [lambda _, x: np.fft.rfft(x), lambda _, x: np.fft.irfft(np.fft.rfft(x) * 2)]
    return Call(pick(ways), [(pick([2, 5]), 12)], tolerance=ROUNDING)


def interpolate(pick):
    knots = np.array([-4, -1, 0, 2, 4.0]) * 20
    ways = [
        lambda scipy, x, table: np.interp(x, knots, table[0]),
        lambda scipy, x, table: scipy.interpolate.interp1d(knots, table)(x),
        lambda scipy, x, table: scipy.interpolate.CubicSpline(knots, table[0])(x),
        lambda scipy, x, table: scipy.interpolate.interpn((knots, knots), table, x[:, :2]),
    ]
    return Call(pick(ways), [*_lines(pick), (5, 5)], tolerance=ROUNDING)


CALLS = by_name(recur, polyphase, convolve, transform, interpolate)
