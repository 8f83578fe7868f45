"""matplotlib converts what it is given through `to_numpy`, except in these places."""

from matplotlib import colors

from gputensor.interop.libraries.converting import convert_arguments
from gputensor.interop.libraries.number_checks import widen_number_checks

# A colour may be a matrix of one row, which is recognised only in an ndarray.
convert_arguments(colors, "_to_rgba_no_colorcycle")
# The channels of a colour must be instances of `numbers.Real`.
widen_number_checks("matplotlib")
