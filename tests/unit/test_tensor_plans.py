"""What is planned for NVIDIA's tensor cores, as far as any device can show it."""

import dataclasses
import re

import numpy as np
import pytest
from support import make_device, sample

import gputensor as gt
from gputensor.backends.opencl.codegen.source import assemble
from gputensor.backends.opencl.launchers import matmul_tensor
from gputensor.backends.opencl.launchers.matmul import by_kernels
from gputensor.backends.opencl.launchers.matmul_operands import Operand, stored
from gputensor.backends.opencl.launchers.matmul_product import Product
from gputensor.backends.opencl.runtime import hopper
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.core.errors import DriverError
from gputensor.engine.layout import contiguous
from gputensor.engine.plan import Plan, Slot
from gputensor.engine.work import Work


class Nvidia(OpenCLBackend):
    """It notes each source, and builds a kernel that does nothing in its place."""

    def __init__(self, capability, has_wgmma=True):
        real = make_device("gpu-shaped")._backend
        changes = {"nvidia": True, "compute_capability": capability, "memory_bytes": 16 << 30}
        super().__init__("nvidia", "gpu", real.queue.device, dataclasses.replace(real.traits, **changes))
        self.sources, self._has_wgmma = [], has_wgmma
        self._stand_in = real.kernel("matmul/flag.cl", "matmul_clear_flag")

    def _build(self, file, name, parts, wide, defines):
        source = assemble({}, parts, dict(defines), file)
        if hopper.MARKER in source and not self._has_wgmma:
            raise DriverError("no such instruction")
        self.sources.append(source)
        return self._stand_in


def instructions(backend, dtype):
    """The kinds of tensor instruction in a large product's kernels, and its number of launches."""
    layout = contiguous((4096, 4096))
    a, b = (Operand(stored(np.dtype(dtype), layout), 0, 1, True, number) for number in (0, 1))
    backend.sources.clear()
    by_kernels(product := Product(backend, a, b, layout, False))
    found = re.findall(
        r"wgmma(?=\.mma)|ldmatrix|matmul_doubles|(?<=#define )MMA [1-9]\d+", "".join(backend.sources)
    )
    return set(found), len(product.launches)


@pytest.mark.parametrize(
    ("capability", "half", "single", "double"),
    [
        (61, None, None, None),
        (75, None, None, None),
        (80, "ldmatrix", None, "MMA 80"),
        (86, "ldmatrix", None, None),
        (90, "wgmma", "wgmma", "matmul_doubles"),
        (100, "ldmatrix", None, "MMA 100"),
        (120, "ldmatrix", None, None),
    ],
)
def test_each_card_gets_only_instructions_that_it_has(capability, half, single, double):
    backend = Nvidia(capability)
    for dtype, wanted in (
        ("f2", half),
        ("f4", single),
        ("c8", single),
        ("f8", double),
        ("c16", double),
        ("i2", None),
    ):
        assert instructions(backend, dtype)[0] == {wanted} - {None}


def test_a_driver_that_refuses_wgmma_gets_the_older_kernels():
    backend = Nvidia(90, has_wgmma=False)
    assert instructions(backend, "f4") == instructions(Nvidia(80), "f4")
    assert instructions(backend, "f2") == ({"ldmatrix"}, 1)


def test_marked_instructions_come_to_life():
    ptx = b".version 8.5\n.target sm_90, texmode_independent\n\t//sm_90a wgmma.fence;\n"
    assert hopper.retargeted(ptx) == b".version 8.5\n.target sm_90a, texmode_independent\n\twgmma.fence;\n"
    for other in (ptx.replace(b"sm_90,", b"sm_900,"), ptx.partition(b"\t")[0], b"\x7fELF"):
        with pytest.raises(NotImplementedError):
            hopper.retargeted(other)


def split(values, is_right=False, along_inner=True):
    """The planes of an operand whose axes are its rows or columns and the inner one, and if it is unfit."""
    device = make_device("gpu-shaped")
    matrix = gt.asarray(values if along_inner else values.T.copy(), device=device)
    matrix, flag = (matrix if along_inner else matrix.T)._view, gt.asarray(np.int32([0]), device=device)
    with Work(matrix, flag._view) as work:
        formula = work.fused(matrix)
        both = [Operand(formula.structure, 0, 1, True, 0) for _ in range(2)]
        product = Product(work.backend, *both, contiguous((len(values),) * 2), False)
        lines, length, pitch, _ = matmul_tensor._lines(product, both[is_right])
        copy = work.empty((3, lines, 8 * pitch), np.dtype("u2"))
        product.new_scratch = lambda nbytes: Slot.target_buffer(0)
        matmul_tensor._copied(product, both[is_right], 3, Slot.target_buffer(1))
        Plan(work.backend, product.launches)(formula, [copy, work.target(flag._view)])
    planes = (flag._derive(copy).download()[..., :length].astype("u4") << 16).view("f4")
    return planes if along_inner else planes.mT, bool(flag[0])


@pytest.mark.parametrize("along_inner", [True, False])
def test_complex_planes_are_those_of_a_real_product(along_inner):
    a, b = sample((13, 21), "c8", 1), sample((11, 21), "c8", 2)
    left, right = (split(each, each is b, along_inner)[0].sum(0, dtype="f8") for each in (a, b))
    np.testing.assert_allclose((left @ right.T).view("c16"), a.astype("c16") @ b.T, rtol=1e-12)


def test_three_planes_add_up_exactly():
    values = sample((37, 61)) * np.exp2(np.arange(-30, 31, dtype="f4"))
    values[0, :5] = 0, -0.0, 2.0**-50, 2.0**55, np.nextafter(np.float32(2), np.float32(0))
    planes, is_unfit = split(values)
    np.testing.assert_array_equal(planes.sum(0, dtype="f8"), values)
    assert (abs(planes[1]) <= abs(values) / 2**8).all() and not is_unfit


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e17, -1e-16, 1e-45])
def test_extreme_values_are_unfit(value):
    values = sample((37, 61))
    values[-1, -1] = value
    assert split(values)[1]
