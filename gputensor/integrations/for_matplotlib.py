"""matplotlib converts what it is given through `to_numpy`, except in these two places."""

from matplotlib import cbook, colors

from gputensor.integrations.converting import convert_arguments

# `plot_surface` would apply a view's strides to a compact copy of it, and so draw stray memory.
convert_arguments(cbook, "_array_patch_perimeters")
# The channels of a colour must be instances of `numbers.Real`.
convert_arguments(colors, "_to_rgba_no_colorcycle")
