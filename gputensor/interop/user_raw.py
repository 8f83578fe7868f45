"""A user's own kernel, launched on arrays. Its arguments are checked against what the compiler reports."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from gputensor.backends import interop
from gputensor.core.device import Device, requested
from gputensor.core.dtypes import BOOL, FLOAT32, real_dtype
from gputensor.core.errors import DeviceError
from gputensor.dispatch.operands import home_of
from gputensor.dispatch.results import check_writeable, write
from gputensor.engine import evaluate
from gputensor.engine.handle import own
from gputensor.engine.overlap import coincide, overlaps
from gputensor.engine.route import least_large_size, localize
from gputensor.engine.storage import View
from gputensor.engine.work import Work
from gputensor.interop.user_code import checked_name, checked_text
from gputensor.interop.user_elementwise import numeric_tensor
from gputensor.tensor.buffer import TensorBuffer
from gputensor.tensor.scalars import in_numpy

Sizes = int | Sequence[int]

# Where the user leaves the choice: enough work-items in a group to fill a GPU, and few enough for any.
_GROUP_SIZE = 256


def _sizes(sizes: Any, what: str, least: int) -> tuple[int, ...]:
    sides = tuple(map(operator.index, sizes if np.ndim(sizes) else (sizes,)))
    if not 1 <= len(sides) <= 3 or min(sides) < least:
        raise ValueError(f"{what} must be 1 to 3 integers, each {least} or more, not {sizes!r}")
    return sides


def _chosen_group(built: Any, items: tuple[int, ...]) -> tuple[int, ...]:
    """Along each axis in turn, the longest side that divides it and still fits."""
    room, group = min(_GROUP_SIZE, built.max_group_size), []
    for count, longest in zip(items, built.max_group_sides, strict=False):
        group.append(next(side for side in range(min(room, longest), 0, -1) if not count % side))
        room //= group[-1]
    return tuple(group)


def _launch_sizes(built: Any, global_size: Sizes, local_size: Sizes | None) -> tuple[Any, Any]:
    """How many groups, and their size."""
    items, required = _sizes(global_size, "global_size", 0), built.required_group
    if local_size is None:
        group = _chosen_group(built, items) if required is None else required[: len(items)]
    else:
        group = _sizes(local_size, "local_size", 1)
    if len(group) != len(items) or any(map(operator.mod, items, group)):
        raise ValueError(f"global_size {items} must be a multiple of local_size {group} along each axis")
    if required is not None and (*group, 1, 1)[:3] != required:
        raise ValueError(f"this kernel requires a local_size of {required}, not {group}")
    if math.prod(group) > built.max_group_size or any(map(operator.gt, group, built.max_group_sides)):
        raise ValueError(
            f"local_size {group} is too large: this kernel can have {built.max_group_size} work-items in a "
            f"group, with sides of up to {built.max_group_sides}"
        )
    return tuple(map(operator.floordiv, items, group)), group


def _checked_array(value: Any, parameter: Any, what: str) -> TensorBuffer:
    if not isinstance(value, (TensorBuffer, np.ndarray)):
        raise TypeError(f"{what} must be a TensorBuffer or an ndarray, not {type(value).__name__}")
    tensor, wanted = numeric_tensor(value, what), parameter.dtype
    if (tape := tensor._view.storage.tape) is not None:
        tape.refuse(f"{what}, which has no gradient rule")
    given = tensor.dtype
    is_pair = given.kind == "c" and parameter.lanes == 2 and real_dtype(given) == wanted
    if wanted is not None and not (given == wanted or is_pair or (given == BOOL and wanted.itemsize == 1)):
        raise TypeError(f"{what} needs an array of {wanted}, not {given}; convert it with astype")
    if parameter.writes:
        check_writeable(value, f"{what}, which is not declared const,")
    return tensor


def _packed(value: Any, parameter: Any, what: str) -> np.generic:
    """A number, or one for each lane of a vector, as the bytes of a by-value argument."""
    dtype, lanes = parameter.dtype, parameter.lanes
    if dtype is None:
        raise TypeError(f"{what} has a type that cannot be passed; pass numbers, or a pointer to an array")
    if isinstance(value, TensorBuffer) and value.size <= lanes:
        value = in_numpy(value)
    if lanes == 2 and isinstance(value, (complex, np.complexfloating)):
        value = value.real, value.imag
    if np.shape(value) != ((lanes,) if lanes > 1 else ()):
        raise TypeError(
            f"{what} takes {f'{lanes} numbers' if lanes > 1 else 'a number'}, not shape {np.shape(value)}"
        )
    items = [
        x.item() if isinstance(x, (np.generic, np.ndarray)) else x for x in (value if lanes > 1 else [value])
    ]
    if not all(isinstance(x, (int, float) if dtype.kind == "f" else int) for x in items):
        raise TypeError(f"{what} cannot take {value!r}")
    try:
        return np.void(
            np.array(items + [0] * (lanes == 3), dtype).tobytes()
        )  # three lanes take the room of four
    except OverflowError as error:
        raise OverflowError(f"{what}: {error}") from None


def _is_direct(view: View) -> bool:
    """Whether it will have a buffer that starts with its elements, in C order."""
    is_movable = view.storage.device.kind != "host" and not view.storage.is_held_on_host
    return view.layout.contiguous and not view.offset and is_movable


def _is_same(a: View, b: View) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype and coincide(a, b)


def _check_overlaps(given: dict[str, Any], tensors: dict[str, TensorBuffer]) -> None:
    """Raise where copying one written array back could undo the kernel's writes to another."""
    for number, (name, a) in enumerate(tensors.items()):
        for other, b in list(tensors.items())[:number]:
            if (_is_direct(a._view) and _is_direct(b._view)) or _is_same(a._view, b._view):
                continue
            is_ours = a._view.storage is b._view.storage
            if overlaps(a._view, b._view) if is_ours else np.shares_memory(given[name], given[other]):
                raise ValueError(
                    f"the arrays for {other} and {name} overlap, and the kernel may write to both. "
                    "Declare the one that it only reads as const."
                )


class RawKernel:
    """The kernel `name` of an OpenCL C `source`, to launch on arrays.

        scale = gt.RawKernel(source, "scale")
        scale(out, x, 2.0, global_size=x.size)

    A pointer takes an array of its own dtype, and the kernel sees the elements in C order from index 0.
    It may write to any that is not declared const. A `__local` pointer takes a number of bytes.
    """

    def __init__(self, source: str, name: str) -> None:
        self._source, self.__name__ = checked_text(source, "source"), checked_name(name, "name")

    def __repr__(self) -> str:
        return f"RawKernel(..., {self.__name__!r})"

    def __call__(self, *args: Any, global_size: Sizes, local_size: Sizes | None = None) -> None:
        """Launch `global_size` work-items, in groups of `local_size`, by default up to 256 that divide it."""
        ours = [x for x in args if isinstance(x, TensorBuffer)]
        device = interop.runner(home_of(*ours) if ours else requested())
        kernels = interop.user_kernels()
        built = kernels.build(device._backend, self._source, self.__name__)
        if len(args) != len(built.parameters):
            signature = ", ".join(f"{each.type_name} {each.name}" for each in built.parameters)
            raise TypeError(
                f"{self.__name__}({signature}) takes {len(built.parameters)} arguments, but got {len(args)}"
            )
        sizes = _launch_sizes(built, global_size, local_size)
        given = {parameter.name: value for parameter, value in zip(built.parameters, args, strict=True)}
        values: dict[str, Any] = {}
        local_bytes = built.local_bytes
        for parameter in built.parameters:
            name, value = parameter.name, given[parameter.name]
            what = f"argument {name} ({parameter.type_name}) of {self.__name__}"
            if parameter.kind == "local":
                if not 0 < (nbytes := operator.index(value)) <= local_bytes:
                    raise ValueError(
                        f"{what} takes from 1 to {local_bytes:,} bytes of local memory, not {value}"
                    )
                values[name], local_bytes = kernels.local_memory(nbytes), local_bytes - nbytes
            else:
                values[name] = (_checked_array if parameter.kind == "array" else _packed)(
                    value, parameter, what
                )
        written = {each.name: values[each.name] for each in built.parameters if each.writes}
        _check_overlaps(given, written)
        for name, copy in _launch(device, built.kernel, sizes, values, written).items():
            write(given[name], copy._view)


def _launch(
    device: Device,
    kernel: Any,
    sizes: tuple[Any, Any],
    values: dict[str, Any],
    written: dict[str, TensorBuffer],
) -> dict[str, TensorBuffer]:
    """Run a kernel. Returns the copies that it wrote to in place of arrays that it cannot address."""
    views = {name: value._view for name, value in values.items() if isinstance(value, TensorBuffer)}
    # Work in float32 runs on the device's own back end, and never on its partner.
    with Work(*views.values(), size=least_large_size(), home=device, dtype=FLOAT32) as work:
        if work.backend is not device._backend:
            raise DeviceError(f"{device} ({device.name}) cannot compute in the dtypes of these arrays")
        passed: dict[str, View] = {}
        copies = {}
        for name in (*written, *(name for name in views if name not in written)):
            view = views[name]
            if twin := next((each for each in passed if _is_same(views[each], view)), None):
                passed[name] = passed[twin]
            elif _is_direct(view):
                passed[name] = work.target(view) if name in written else work.computed(view)
            else:
                passed[name] = evaluate.snapshot(localize(view, work.backend), work.backend)
                if name not in written:
                    continue
                copies[name] = own(passed[name])
        arguments = [passed[name].storage.mem if name in passed else value for name, value in values.items()]
        work.backend.launch(kernel, *sizes, *arguments)
    return copies
