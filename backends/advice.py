"""What to install or set, on this machine, for hardware that no driver lists."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

# Tests stand a folder of their own in for the machine.
_ROOT = Path("/")
_NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
# For each vendor's PCI number: its name, words by which its devices or drivers go, and what to install.
_OTHER_GPUS = {
    "0x1002": ("AMD", ("AMD", "Radeon"), "ROCm's OpenCL runtime, or Mesa's rusticl (`mesa-opencl-icd`)"),
    "0x8086": ("Intel", ("Intel",), "Intel's compute runtime (`intel-opencl-icd`)"),
}


def _can_load(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _has_cpu_extra() -> bool:
    return any(metadata.distributions(name="intel-opencl-rt"))


def _gpu_vendors() -> set[str]:
    try:
        return {file.read_text().strip() for file in _ROOT.glob("sys/class/drm/renderD*/device/vendor")}
    except OSError:
        return set()


def _for_nvidia() -> Iterator[str]:
    if any(_ROOT.glob("usr/lib/wsl/lib/libcuda.so*")):
        yield "NVIDIA's driver has no OpenCL under WSL 2, so its GPU needs Python on Windows itself."
    elif (_ROOT / "dev/nvidiactl").exists():
        if not _can_load(_NVIDIA_LIBRARY):
            yield (
                f"There is an NVIDIA GPU, but no {_NVIDIA_LIBRARY}. Install the OpenCL package of NVIDIA's "
                "driver, or start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility."
            )
        elif not any(_ROOT.glob("etc/OpenCL/vendors/nvidia*.icd")):
            yield (
                "NVIDIA's driver is not registered, as in many containers. Run `mkdir -p /etc/OpenCL/vendors "
                f"&& echo {_NVIDIA_LIBRARY} > /etc/OpenCL/vendors/nvidia.icd`."
            )
        else:
            yield (
                "NVIDIA's driver is registered, but lists no GPU. See whether `nvidia-smi` works, and "
                "whether CUDA_VISIBLE_DEVICES or OCL_ICD_VENDORS hides it."
            )


def _for_linux_gpus(gpus: str) -> Iterator[str]:
    if "NVIDIA" not in gpus:
        yield from _for_nvidia()
    has_rusticl = (_ROOT / "etc/OpenCL/vendors/rusticl.icd").exists()
    for number in sorted(_gpu_vendors() & _OTHER_GPUS.keys()):
        vendor, words, packages = _OTHER_GPUS[number]
        if any(word in gpus for word in words):
            continue
        if has_rusticl and "RUSTICL_ENABLE" not in os.environ:
            driver = "radeonsi" if vendor == "AMD" else "iris"
            yield f"Mesa's rusticl hides the {vendor} GPU until you set RUSTICL_ENABLE={driver}."
        else:
            yield f"No driver lists the {vendor} GPU. Install {packages}, and join the group `render`."


def _for_the_processor() -> str:
    is_x86 = platform.machine() in ("x86_64", "AMD64")
    if sys.platform == "darwin":
        return "macOS has its own OpenCL for its GPUs, but a virtual machine may have none."
    if sys.platform == "win32":
        return (
            "A GPU's OpenCL comes with its vendor's graphics driver. For an x86-64 processor, run Intel's "
            "installer of its CPU Runtime for OpenCL. The [cpu] extra is untested on Windows, where its "
            "cl.cfg must first name the folder of tbb12.dll, as CL_CONFIG_TBB_DLL_PATH."
        )
    pocl = "install PoCL (on Debian and Ubuntu, `apt install pocl-opencl-icd`)."
    if not is_x86:
        return f"To run kernels on the processor, {pocl}"
    if _has_cpu_extra():
        return f"The [cpu] extra's driver does not work here. It needs pyopencl 2026.1.5 or later. Or {pocl}"
    return "To run kernels on the processor, install gputensor with its [cpu] extra."


def advice(gpus: Sequence[str], has_device: bool) -> list[str]:
    """A sentence or two for each thing to do, or none.

    `gpus` names each listed GPU with its driver, and `has_device` says whether any OpenCL device works.
    """
    found = list(_for_linux_gpus(" ".join(gpus))) if sys.platform == "linux" else []
    return found if has_device else [*found, _for_the_processor()]
