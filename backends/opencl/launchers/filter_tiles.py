"""How the stencil and the rank filter cut an image into the tiles of `filters/tile.cl`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gputensor.backends.opencl.codegen.addressing import Groups
from gputensor.backends.opencl.codegen.functions import cast_function
from gputensor.backends.opencl.codegen.fuser import Reader, Writer
from gputensor.backends.opencl.codegen.source import Parts, define_lines, read, type_defines, type_parts
from gputensor.backends.opencl.launchers.walks import GROUP_SIZE
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import Traits
from gputensor.backends.primitives.stencil import Window, casts
from gputensor.core.dtypes import DType
from gputensor.core.rounding import ceil_div
from gputensor.engine.aliases import Shape
from gputensor.engine.formula import NARROW_LIMIT, Formula, Structure
from gputensor.engine.layout import Layout
from gputensor.engine.patterns import magic_for
from gputensor.engine.plan import run_formula
from gputensor.engine.queue import Kernel
from gputensor.engine.storage import View

#: The dtype and the layout of a result.
Target = tuple[DType, Layout]

#: Plans that each filter keeps. Each has a table on the device, with an entry for each place in its window.
MAX_PLANS = 256
#: A CPU's work is cut into this many parts for each core, so that a slow core holds up little.
CPU_SHARES = 4
# Fewer channels than this stay interleaved in the line, which would otherwise be too short to read well.
_FEW_CHANNELS = 32
# A line shorter than the first would leave a CPU's vectors half empty. One of the second fills them well.
_SHORT_LINE, _LONG_LINE = 12, 64
# A CPU's tile has about this many bytes of results. With its margin it should stay in the second-level cache.
_CPU_RESULT_BYTES, _CPU_TILE_BYTES = 64 << 10, 256 << 10
# The bytes in a line of a CPU's tile at first: enough for the prefetcher if that fits, or else a few vectors.
_CPU_LINE_BYTES = (1024, 256)
# Lines that lie a multiple of this many bytes apart would share a few sets of the cache.
_ALIASING_BYTES, _CACHE_LINE = 512, 64
# A GPU's tile has up to this many results, in lines of a warp if that fits.
_GPU_RESULTS, _GPU_LINES = 2048, (32, 16, 8)
# The sizes of a tile in local memory. With the first, a large GPU holds all the work-items that it can.
_LOCAL_BYTES, _RESERVED_LOCAL_BYTES = (24 << 10, 47 << 10), 1 << 10
# The work-groups that keep a compute unit of a GPU busy.
_GPU_GROUPS = 4
# A margin of under this share of a tile costs less than short lines do.
_SMALL_MARGIN = 1 / 8
# The kernels have so many arguments of their own that a formula that needs about this many is computed first.
_MAX_ARGUMENTS = 32


class _Axis(NamedTuple):
    """Some of the image's axes, as one of the kernel's."""

    members: tuple[int, ...]
    length: int
    result_length: int
    before: int
    #: How many more elements a tile has than results.
    margin: int
    #: The elements from one place in the window to the next.
    step: int


def _axes(traits: Traits, image: Shape, result: Shape, window: Window) -> list[_Axis]:
    """A batch, each axis that the window moves along, and the channels. The last is the line."""
    moved = window.moves_along(image, result)
    channels = tuple(range(moved[-1] + 1 if moved else 0, len(image)))
    batch = tuple(axis for axis in range(len(image) - len(channels)) if axis not in moved)

    def axis_of(members: tuple[int, ...]) -> _Axis:
        length, count = (math.prod(shape[axis] for axis in members) for shape in (image, result))
        if not (members and members[0] in moved):
            return _Axis(members, length, count, 0, 0, 1)
        first, step = members[0], length // image[members[0]]
        return _Axis(
            members, length, count, window.before[first] * step, (window.shape[first] - 1) * step, step
        )

    axes = [axis_of(members) for members in (batch, *((axis,) for axis in moved), channels) if members]
    joined = axes
    if moved and channels and axes[-1].length < _FEW_CHANNELS:
        joined = [*axes[:-2], axis_of((moved[-1], *channels))]
    if not traits.gpu_shaped and joined[-1].result_length < _SHORT_LINE:
        line = max(reversed(axes), key=lambda axis: min(axis.result_length, _LONG_LINE))
        if line.result_length > joined[-1].result_length:
            joined = [*(axis for axis in axes if axis is not line), line]
    # Empty axes let images of several ranks share a kernel. A GPU pays for each at every element.
    return [axis_of(())] * ((2 if traits.gpu_shaped else 3) - len(joined)) + joined


def _loaded(axes: list[_Axis], extents: list[int]) -> list[int]:
    return [extent + axis.margin for axis, extent in zip(axes, extents, strict=True)]


def _tiles(axes: list[_Axis], extents: list[int]) -> list[int]:
    return [ceil_div(axis.result_length, extent) for axis, extent in zip(axes, extents, strict=True)]


def _grown(axes: list[_Axis], line: int, results: int) -> list[int]:
    """The extents of a tile of up to so many results, doubled each time where its margin costs most."""
    extents = [1] * (len(axes) - 1) + [min(line, axes[-1].result_length)]
    while short := [a for a, axis in enumerate(axes) if extents[a] < axis.result_length]:
        a = max(short, key=lambda a: (max(axes[a].margin / extents[a], _SMALL_MARGIN), a))
        longer = min(2 * extents[a], axes[a].result_length)
        if math.prod(extents) // extents[a] * longer > results:
            break
        extents[a] = longer
    return extents


def _cpu_extents(traits: Traits, axes: list[_Axis], itemsize: int, run: int) -> list[int]:
    share = math.prod(axis.result_length for axis in axes) // (CPU_SHARES * traits.compute_units)
    for line in _CPU_LINE_BYTES:
        results = min(_CPU_RESULT_BYTES // itemsize, share)
        extents = _grown(axes, line // itemsize, results)
        # A long window takes a larger tile, or most of the work would be loading margins.
        while results < share and any(
            extent < min(axis.margin, axis.result_length) for axis, extent in zip(axes, extents, strict=True)
        ):
            results *= 2
            extents = _grown(axes, line // itemsize, results)
        if math.prod(_loaded(axes, extents)) * itemsize <= _CPU_TILE_BYTES:
            break
    even = [
        ceil_div(axis.result_length, tiles) for axis, tiles in zip(axes, _tiles(axes, extents), strict=True)
    ]
    return [*even[:-1], ceil_div(even[-1], run) * run]


def _gpu_extents(traits: Traits, axes: list[_Axis], itemsize: int, fewest: int) -> tuple[list[int], int]:
    """The extents of a tile, and the elements of local memory for it: none, if no tile fits."""
    share = math.prod(axis.result_length for axis in axes) // (_GPU_GROUPS * traits.compute_units)
    most = min(max(share, fewest), _GPU_RESULTS)
    rooms = [min(nbytes, traits.local_bytes - _RESERVED_LOCAL_BYTES) // itemsize for nbytes in _LOCAL_BYTES]
    for results in (most, fewest):
        for line in _GPU_LINES:
            extents = _grown(axes, line, results)
            for room in rooms:
                if math.prod(_loaded(axes, extents)) <= room:
                    return extents, room
    return _grown(axes, _GPU_LINES[0], most), 0


def converting(name: str, source: DType, target: DType, width: int) -> Parts:
    """The source of a macro `name(v)`, which casts as the primitives do."""
    parts: list[str] = []
    value = "(v)"
    for each in casts(source, target) if source != target else ():
        function = cast_function(source, each, width)
        parts += function.parts
        source, value = each, f"{function.name}({value})"
    return *parts, define_lines({f"{name}(v)": value})


def simple(backend: OpenCLBackend, image: Formula) -> Formula:
    """The image as a formula with few enough arguments for these kernels."""
    if image.view or len(image.leaves) * (len(image.shape) + 2) + len(image.scalars) <= _MAX_ARGUMENTS:
        return image
    view = backend.empty(image.shape, image.dtype)
    run_formula(backend, image, [view])
    return Formula.of(view)


class Tiling:
    """The tiles for one window over one structure, which hold values of `dtype` in vectors of `width`.

    A work-item takes `slots` vectors of results at once, or on a CPU one, if lines are short.
    """

    def __init__(
        self,
        backend: OpenCLBackend,
        image: Structure,
        target: Target,
        window: Window,
        dtype: DType,
        width: int,
        slots: int,
    ) -> None:
        traits, itemsize = backend.traits, dtype.itemsize
        self._backend, self._dtype, self._width = backend, dtype, width
        axes = _axes(traits, image.shape, target[1].shape, window)
        self.slots = slots if traits.gpu_shaped or axes[-1].result_length > slots * width // 2 else 1
        self._run = 1 if traits.gpu_shaped else self.slots * width
        if traits.gpu_shaped:
            self._group_size = min(GROUP_SIZE, traits.max_group_size)
            extents, self._local = _gpu_extents(traits, axes, itemsize, slots * self._group_size)
        else:
            self._group_size, extents, self._local = 1, _cpu_extents(traits, axes, itemsize, self._run), 0
        loaded, tiles = _loaded(axes, extents), _tiles(axes, extents)
        pitch = loaded[-1]
        if not traits.gpu_shaped and pitch * itemsize % _ALIASING_BYTES == 0:
            pitch += _CACHE_LINE // itemsize
        size = math.prod(loaded[:-1]) * pitch
        if not traits.gpu_shaped:  # a vector may start at the last element, and groups share no cache line
            size = ceil_div(size + width, _CACHE_LINE) * _CACHE_LINE
        if size >= NARROW_LIMIT:
            raise MemoryError(f"a window of shape {window.shape} is too large for {backend.device}")

        #: For each axis of the image, the elements of a tile from one place in the window to the next.
        self.strides = [0] * len(image.shape)
        for a, axis in enumerate(axes):
            for member in axis.members[:1]:
                self.strides[member] = axis.step * math.prod([*loaded[:-1], pitch][a + 1 :])

        self._groups = count = math.prod(tiles)
        if not self._local:
            # The tiles take no more memory than the image, unless that would leave compute units idle.
            room = max(math.prod(image.shape) * image.dtype.itemsize, traits.compute_units * _CPU_TILE_BYTES)
            wanted = traits.compute_units * (_GPU_GROUPS if traits.gpu_shaped else CPU_SHARES)
            self._groups = max(min(count, wanted, room // (size * itemsize)), min(count, 2))
        self._scratch = 0 if self._local else self._groups * size

        results = [*extents[:-1], extents[-1] // self._run]
        self._sizes: list[Any] = []
        for axis, *numbers in zip(axes, tiles, results, loaded, strict=True):
            divisors = [value for each in numbers for value in (each, magic_for(each)[0])]
            self._sizes += [
                axis.length,
                axis.result_length,
                axis.before,
                divisors[0],
                *map(np.int32, divisors[1:]),
            ]
        self._sizes += [*map(np.int32, (pitch, size, math.prod(results), axes[-1].step, window.mode)), count]

        groups: Groups = tuple(axis.members for axis in axes)
        self._reader, self._writer = Reader(image, groups, width), Writer([target], groups, width)
        self._parts = *self._reader.parts, *self._writer.parts, *type_parts(dtype, width)
        if not traits.gpu_shaped:
            self._parts += Reader(image, groups, 1, "ONE").parts
        reach = max(
            max(axis.length, axis.result_length) + 2 * each for axis, each in zip(axes, loaded, strict=True)
        )
        self._wide = image.wide or max(target[1].size, reach, self._scratch) >= NARROW_LIMIT
        self._rank = len(axes)

    def offsets(self, places: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Where some places of the window lie in a tile, from its first."""
        return np.dot(self.strides, places).astype(np.int32)  # type: ignore[no-any-return]

    def kernel(self, file: str, name: str, parts: Parts, **own: object) -> Kernel:
        """A kernel on these tiles. `parts` must define how values are loaded, and the constant."""
        shared = type_defines(self._dtype, self._width) | {
            "AXES": self._rank,
            "EACH_AXIS(m)": " ".join(f"m({a})" for a in range(self._rank)),
            "AT": ", ".join(f"at[{a}]" for a in range(self._rank)),
            "RUN": self._run,
            "GROUP": self._group_size,
            "LOCAL_TILE": self._local,
        }
        parts = *self._parts, *parts, define_lines(shared), read("boundary.cl"), read("filters/tile.cl")
        return self._backend.kernel(file, name, parts, wide=self._wide, **own)

    def launch(
        self, kernel: Kernel, image: Formula, result: View, offsets: View, cval: np.generic, *own: Any
    ) -> None:
        backend = self._backend
        scratch = backend.empty((self._scratch,), self._dtype) if self._scratch else offsets
        ends = *self._reader.args(image), *self._writer.args(result)
        tables = offsets.storage.mem, scratch.storage.mem
        backend.launch(kernel, self._groups, self._group_size, *ends, *self._sizes, *tables, cval, *own)
