"""`matplotlib.figure` imports the artists, which check an alpha, a radius or a position to be a number."""

from gputensor.interop.libraries.number_checks import widen_number_checks

widen_number_checks("matplotlib")
