"""Every kernel of `kernels_cl/`, in each of its shapes, against NumPy.

`make test` runs this on the default driver, on PoCL and under Oclgrind. KERNEL_TEST_BITS lists the widths of
address to run. It is "64" by default, since the other tests have 32 bits, and "32" on the other drivers.
"""

import os
import re
from importlib import resources
from pathlib import Path

import pytest
from kernel_cases import CASES, CPU_ONLY, GPU_ONLY, NVIDIA_ONLY
from support import assert_equal, make_device, put
from watched import is_simulated, unsuited, watched_device

import gputensor as gt

ROOT = Path(str(resources.files("gputensor.kernels_cl").joinpath("common.cl"))).parent


def kernels_in(text):
    """Each function that returns nothing and is not inlined, whether written out or made by a macro."""
    text = re.sub(r"//.*", "", text).replace("\\\n", " ")
    for line in text.splitlines():
        if (found := re.search(r"\bvoid (\w+)\(", line)) and "INLINE" not in line:
            macro = re.match(rf"#define (\w+)\({found[1]}\b", line)
            yield from re.findall(rf"^{macro[1]}\((\w+)", text, re.MULTILINE) if macro else [found[1]]


#: Each kernel, as "file:name".
KERNELS = {
    f"{path.relative_to(ROOT).as_posix()}:{name}"
    for path in ROOT.rglob("*.cl")
    for name in kernels_in(path.read_text(encoding="utf-8"))
}


def in_full(kernel):
    """A kernel's file and name. The name alone will do if only one file has it."""
    (found,) = [each for each in KERNELS if kernel in (each, each.partition(":")[2])]
    return found


def claimed(*shapes):
    """The kernels that the cases must launch in these shapes."""
    lists = [case.kernels.get(shape, ()) for case in CASES for shape in shapes]
    return {in_full(wanted.split()[0]) for each in lists for wanted in each}


def test_no_kernel_is_left_out():
    cpu_only, gpu_only, nvidia_only = (set(map(in_full, each)) for each in (CPU_ONLY, GPU_ONLY, NVIDIA_ONLY))
    assert claimed("cpu") == KERNELS - gpu_only - nvidia_only
    assert claimed("gpu") == KERNELS - cpu_only - nvidia_only
    assert claimed("nvidia", "hopper") >= nvidia_only


def runs():
    """Each case in each shape.

    A CPU's driver takes seconds over a GPU's shape. So it gets one case of each kernel that has no other
    shape, and the rest are left to `make test-load`.
    """
    missing, is_cpu = set(GPU_ONLY), make_device("native").kind == "cpu"
    for case in CASES:
        for shape, wanted in case.kernels.items():
            new = missing & {each.split()[0] for each in wanted} if shape == "gpu" else set()
            missing -= new
            marks = pytest.mark.load if is_cpu and shape != "cpu" and not new else ()
            yield pytest.param(case, shape, id=f"{case.name}-{shape}", marks=marks)


@pytest.mark.parametrize("bits", os.environ.get("KERNEL_TEST_BITS", "64").split())
@pytest.mark.parametrize(("case", "shape"), list(runs()))
def test_kernels_give_numpys_answer(diagnostics, case, shape, bits):
    if reason := unsuited(shape):
        pytest.skip(reason)
    device = watched_device(shape, bits == "64", not (is_simulated() and shape in case.unoptimised.split()))
    launches = device._backend.launches
    launches.clear()
    with gt.use_device(device):
        got = case.function(*put(case.operands, device))
        gt.synchronize()
        device._backend.finish()
    report = diagnostics()
    assert not report, report[:3000]

    with gt.use_device("host"):
        want = (case.reference or case.function)(*(each.copy() for each in case.operands))
    for mine, theirs in zip(*(x if isinstance(x, tuple) else (x,) for x in (got, want)), strict=True):
        assert_equal(mine, theirs, case.tolerance, case.tolerance)
    assert not diagnostics()

    for wanted in case.kernels[shape]:
        assert any(launch.fits(wanted) for launch in launches), (
            f"no {wanted} in {list(dict.fromkeys(map(repr, launches)))}"
        )
    # What the compiler finds in each program checks the search of the files.
    assert {name for each in launches for name in each.neighbours} <= {k.partition(":")[2] for k in KERNELS}
