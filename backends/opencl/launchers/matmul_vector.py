"""Plans a stored vector by a stored matrix on a GPU, in a third of the time that planning takes in general.

Such a product is brief, and its sizes often change in each round of a loop. So its kernels are kept by all
that decides their source, and a new size only works out their arguments. The launches are those of `dots`.
"""

from collections.abc import Callable, Hashable

from gputensor.backends.opencl.launchers import matmul_plan as plans
from gputensor.backends.opencl.launchers.matmul_kernels import dots
from gputensor.backends.opencl.launchers.matmul_operands import is_stored
from gputensor.backends.opencl.launchers.matmul_product import Product
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.core.dtypes import FLOAT16, FLOAT32
from gputensor.core.rounding import ceil_div
from gputensor.engine.formula import Structure
from gputensor.engine.layout import Layout
from gputensor.engine.plan import Launch, Plan, Slot
from gputensor.engine.queue import Kernel

_VECTOR = Slot.leaf_buffer(0, 0), Slot.leaf_offset(0, 0)
_MATRIX = Slot.leaf_buffer(1, 0), Slot.leaf_offset(1, 0)
_TARGET = Slot.target_buffer(0), Slot.target_offset(0)
_PARTIAL = Slot.scratch(0)

_kernels: dict[Hashable, list[Kernel]] = {}


def _line(length: int, step: int) -> tuple[int, ...]:
    """The last arguments of a reader or a writer. A step of 1 is part of the source."""
    return (length,) if step == 1 else (step, length)


def is_vector_by_matrix(a: Structure, b: Structure) -> bool:
    """Whether both are stored, with 32-bit addresses, and have no axis of length 1 or that repeats."""
    if not (len(a.shape) == 1 and len(b.shape) == 2 and is_stored(a) and is_stored(b)):
        return False
    return not (a.wide or b.wide) and all(a.layouts[0].canonical.strides + b.layouts[0].canonical.strides)


def by_vector(
    backend: OpenCLBackend, a: Structure, b: Structure, out: Layout, new_product: Callable[[], Product]
) -> Plan | None:
    """The launches, if `dots` suits. The matrix's axes are the columns and the inner dimension."""
    dtype, vector, matrix = FLOAT32 if a.dtype == FLOAT16 else a.dtype, a.layouts[0], b.layouts[0]
    (columns, inner), (across, down), traits = matrix.shape, matrix.strides, backend.traits
    sizes = plans.Sizes(1, 1, columns, inner)
    patch = plans.patch(traits, sizes, dtype, abs(down) <= abs(across))
    if patch is None:
        return None
    span = plans.patch_span(traits, sizes, patch)
    shares, (step,), (out_step,) = ceil_div(inner, span), vector.strides, out.strides
    sharers, stride = plans.adders(traits, shares) if shares > 1 else (0, 0)
    key = backend, a.dtype, patch, sharers, step == 1, down == 1, out_step == 1
    if (kernels := _kernels.get(key)) is None:
        dots(product := new_product(), patch)
        _kernels[key] = [launch.kernel for launch in product.launches]
        return Plan(backend, product.launches, product.scratch)
    threads, patches = plans.group_size(traits), ceil_div(columns, patch.columns) * shares
    operands = *_VECTOR, 1, 1, *_line(inner, step), *_MATRIX, 1, across, *_line(inner, down)
    total = *_TARGET, 1, 1, *_line(columns, out_step)
    target = total if shares == 1 else (_PARTIAL, 0, columns, 1, columns)
    groups = ceil_div(patches, threads // patch.sharers)
    launch = Launch(kernels[0], groups, threads, *operands, *target, *sizes, span, patches, 1)
    if shares == 1:
        return Plan(backend, (launch,))
    add = Launch(
        kernels[1], ceil_div(columns, stride), threads, _PARTIAL, *total, 1, columns, 0, columns, shares
    )
    return Plan(backend, (launch, add), (shares * columns * dtype.itemsize,))
