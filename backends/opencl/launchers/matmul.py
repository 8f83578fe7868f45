"""Chooses among the kernels of `kernels_cl/matmul/` for a product, or BLAS where that is faster."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from gputensor.backends.opencl.launchers import matmul_kernels as kernels
from gputensor.backends.opencl.launchers import matmul_plan as plans
from gputensor.backends.opencl.launchers.matmul_doubles import doubles
from gputensor.backends.opencl.launchers.matmul_operands import Operand, is_stored
from gputensor.backends.opencl.launchers.matmul_product import Product
from gputensor.backends.opencl.launchers.matmul_tensor import halves, singles
from gputensor.backends.opencl.launchers.matmul_vector import by_vector, is_vector_by_matrix
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.traits import GPU_VECTOR_BYTES
from gputensor.backends.primitives.matmul import matmul
from gputensor.core.dtypes import FLOAT16
from gputensor.core.errors import DriverError
from gputensor.engine.binding import planned
from gputensor.engine.formula import Formula, Structure, is_wide
from gputensor.engine.layout import Layout, reshaped
from gputensor.engine.plan import Plan
from gputensor.engine.storage import View

_CACHE_SIZE = 4096
# NVIDIA's first compute capability that copies to local memory without registers, and the one with wgmma.
_AMPERE, _HOPPER = 80, 90
# The back ends whose drivers have refused a kernel for one of those, and for which.
_refused: set[tuple[OpenCLBackend, int]] = set()

#: A plan, or something else that is called as one is: with formulas, and a list of the one target.
Runner = Callable[..., None]


def _on_tensor_cores(product: Product) -> bool:
    """Plan a product for one of the kernels that only NVIDIA's GPUs have, if one suits it."""
    kind, capability = product.dtype.char, product.traits.compute_capability if product.traits.nvidia else 0

    def attempt(generation: int, plan: Callable[[], bool]) -> bool:
        if (product.backend, generation) not in _refused:
            try:
                return plan()
            except (DriverError, NotImplementedError):
                _refused.add((product.backend, generation))
                product.start_afresh()
        return False

    if kind == "e":
        if capability == _HOPPER and attempt(_HOPPER, lambda: halves(product, True)):
            return True
        return capability >= _AMPERE and attempt(_AMPERE, lambda: halves(product, False))
    wider = singles if kind in "fF" else doubles
    return capability == _HOPPER and kind in "fFdD" and attempt(_HOPPER, lambda: wider(product))


def _finished(product: Product) -> Plan:
    if product.triangle and not product.change:
        kernels.mirror(product)
    return Plan(product.backend, product.launches, product.scratch)


def _or_without_copies(product: Product) -> Runner:
    """A plan that gives way to the plain kernel where there is no room for its copies of the operands."""
    plan = _finished(product)

    def run(*operands: Formula | list[View]) -> None:
        try:
            return plan(*operands)
        except MemoryError:  # a plan takes all of its scratch first, so not even an update has begun
            product.start_afresh()
        kernels.tiled(product)
        _finished(product)(*operands)

    return run if product.scratch else plan


def planned_if_there_is_room(launcher: Runner) -> Runner:
    """`planned`, for a launcher of products that writes only new results.

    Its plan repeats any copies for the tensor cores. Only the launcher itself can do without those.
    """
    by_plan = planned(launcher)

    def run(*arguments: object) -> None:
        try:
            return by_plan(*arguments)
        except MemoryError:
            pass  # the launcher runs outside this block, whose traceback holds the scratch that was taken
        launcher(*arguments)

    return run


def by_kernels(product: Product) -> Runner:
    """The launches of whichever kernel suits the device and the sizes."""
    traits, sizes = product.traits, product.sizes
    larger = product.a if sizes.rows >= sizes.columns else product.b
    if patch := plans.patch(traits, sizes, product.summed, larger.along_inner):
        kernels.dots(product, patch)
    elif _on_tensor_cores(product):
        return _or_without_copies(product)
    elif traits.gpu_shaped:
        kernels.tiled(product)
    else:  # a CPU's vectors run along the columns
        if plans.transposes(sizes, product.summed, product.a.along_inner):
            product = product.transposed()
        if product.sizes.rows <= plans.STREAMED_ROWS and not product.b.along_inner:
            kernels.streamed(product)
        else:
            kernels.blocked(product)
    return _finished(product)


def _suits_blas(stack: Layout) -> bool:
    (rows, columns), (down, across) = stack.shape[-2:], stack.strides[-2:]
    return (across == 1 and down >= columns) or (down == 1 and across >= rows)


def _by_blas(product: Product) -> Runner | None:
    """NumPy's product in place on the buffers, if it is the faster and can read them as they are."""
    a, b, backend, (_, rows, columns, inner) = product.a, product.b, product.backend, product.sizes
    if not plans.prefers_blas(product.traits, product.sizes, product.dtype):
        return None
    if not (is_stored(a.structure) and is_stored(b.structure)):
        return None
    batch = product.out.shape[: len(a.batch)]
    shapes = ((*batch, rows, inner), (*batch, columns, inner), (*batch, rows, columns))
    given = (a.structure.layouts[0], b.structure.layouts[0], product.out)
    stacks = [reshaped(layout, shape) for layout, shape in zip(given, shapes, strict=True)]
    if not all(stack and _suits_blas(stack) for stack in stacks):
        return None

    def launch(left: Formula, right: Formula, targets: list[View]) -> None:
        views = (left.leaves[0], right.leaves[0], *targets)
        matrices = [view.strided(x.shape, x.strides) for view, x in zip(views, stacks, strict=True) if x]
        backend.run_in_place("matmul_blas", matrices, lambda a, b, out: np.matmul(a, b.mT, out=out))

    return launch


@lru_cache(_CACHE_SIZE)
def _runner(
    backend: OpenCLBackend,
    structures: tuple[Structure, Structure],
    aligned: tuple[bool, bool, bool],
    out: Layout,
    batch_rank: int,
    inner_rank: int,
    wide: bool,
    is_symmetric: bool,
) -> Runner:
    left, right = structures

    def new_product() -> Product:
        a = Operand(left, batch_rank, inner_rank, aligned[0], 0)
        return Product(backend, a, Operand(right, batch_rank, inner_rank, aligned[1], 1), out, wide)

    on_gpu = backend.traits.gpu_shaped
    if on_gpu and not wide and inner_rank == 1 and is_vector_by_matrix(left, right):
        return by_vector(backend, left, right, out, new_product) or by_kernels(new_product())
    product = new_product()
    product.starts_buffer = aligned[2]
    # Half of a symmetric product is enough. In float16, mirroring it would undo the gain.
    if is_symmetric and on_gpu and product.dtype != FLOAT16 and plans.is_large(product.sizes, product.dtype):
        product.triangle = 1
    return _by_blas(product) or by_kernels(product)


def _is_aligned(view: View | None) -> bool:
    return view is not None and view.offset * view.dtype.itemsize % GPU_VECTOR_BYTES == 0


@matmul.opencl
@planned_if_there_is_room
def _matmul(
    backend: OpenCLBackend, a: Formula, b: Formula, out: View, batch_rank: int, inner_rank: int
) -> None:
    x, y, structures = a.view, b.view, (a.structure, b.structure)
    aligned = _is_aligned(x), _is_aligned(y), not out.offset
    is_symmetric = (
        x is not None
        and y is not None
        and x.storage is y.storage
        and x.offset == y.offset
        and x.layout is y.layout
    )
    _runner(backend, structures, aligned, out.layout, batch_rank, inner_rank, is_wide(out), is_symmetric)(
        a, b, [out]
    )
