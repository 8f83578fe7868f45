"""Building kernels, with a cache in memory for each context and one on disk for all processes."""

import contextlib
import hashlib
import linecache
import math
import os
import warnings
from collections import OrderedDict
from pathlib import Path
from typing import Any

import pyopencl as cl

from gputensor.backends.opencl.runtime import compiler_settings, hopper
from gputensor.core import profiling
from gputensor.core.cache import cache_folder, write_whole
from gputensor.engine.queue import Kernel

# A program loaded from a binary takes about 0.4 MB in a driver, and some tens of kilobytes on disk.
_MAX_PROGRAMS = 1024
# On Intel's CPU driver, one built from source keeps 2.5 MB or more of the compiler's memory. Past this
# many, each is swapped for its binary, which adds under a tenth to the time that it took to compile.
_MAX_FROM_SOURCE = 64
_MAX_FILES = 16384
# Saving a file whose name starts so, which is one in 256, removes the oldest beyond that many.
_SWEEPING_PREFIX = "00"
_DIGEST_BYTES = hashlib.sha256().digest_size


def _forget_generated_source() -> None:
    """pyopencl writes kilobytes of Python for each kernel object, and leaves it in `linecache` for good."""
    for name in [name for name in list(linecache.cache) if "pyopencl invoker for" in name]:
        linecache.cache.pop(name, None)


def new_kernel(program: Any, name: str, wide: bool) -> Kernel:
    """A kernel of a built program, with arguments of its own."""
    handle = cl.Kernel(program, name)
    _forget_generated_source()
    return Kernel(program, handle, name, wide)


def group_sizes(kernel: Kernel, device: Any) -> tuple[int, int]:
    """The work-items that a kernel requires in a group, or 0, and the most that its driver allows it."""
    ask, about = kernel.handle.get_work_group_info, cl.kernel_work_group_info
    return math.prod(ask(about.COMPILE_WORK_GROUP_SIZE, device)), ask(about.WORK_GROUP_SIZE, device)


class Programs:
    """The programs of one context."""

    def __init__(self, context: Any, device: Any, options: list[str]) -> None:
        self._context, self._device, self._options = context, device, options
        self._identity = "\n".join([device.platform.version, device.name, device.driver_version, *options])
        self._built: OrderedDict[str, Any] = OrderedDict()
        self._compiles = 0

    def get(self, source: str) -> Any:
        """The built program for this source."""
        program = self._built.get(source)
        if program is None:
            key = self._identity + compiler_settings.fingerprint() + source
            path = cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.bin"
            with (
                warnings.catch_warnings(action="ignore", category=cl.CompilerWarning),
                compiler_settings.without_added_options(),
            ):
                program = self._load(path) or self._compile(source + compiler_settings.GUARD, path)
            self._built[source] = program
            if len(self._built) > _MAX_PROGRAMS:
                self._built.popitem(last=False)
        return program

    def _load(self, path: Path) -> Any:
        try:
            content = path.read_bytes()
            digest, binary = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
            if _digest(path, binary) == digest:  # a damaged binary can crash a driver
                return self._from_binary(binary)
        except OSError:
            pass
        return None

    def _from_binary(self, binary: bytes) -> Any:
        try:
            return cl.Program(self._context, [self._device], [binary]).build(self._options)
        except cl.Error:
            return None

    def _compile(self, source: str, path: Path) -> Any:
        program = cl.Program(self._context, source).build(self._options, cache_dir=False)
        profiling.count_compile()
        # PoCL caches for itself, and compiles everything a second time if asked for a binary.
        if "Portable" not in self._device.platform.name:
            binary = bytes(program.binaries[0])
            if hopper.MARKER in source:
                binary = hopper.retargeted(binary)
                program = cl.Program(self._context, [self._device], [binary]).build(self._options)
            with contextlib.suppress(OSError):
                _save(path, binary)
            self._compiles += 1
            if self._compiles > _MAX_FROM_SOURCE and self._device.type & cl.device_type.CPU:
                return self._from_binary(binary) or program
        return program


def _digest(path: Path, binary: bytes) -> bytes:
    """It covers the name too, or another kernel's file in this one's place would run."""
    return hashlib.sha256(path.name.encode() + binary).digest()


def _save(path: Path, binary: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, _digest(path, binary) + binary)
    if path.name.startswith(_SWEEPING_PREFIX):
        # The folder may be the user's own, with files of theirs in it.
        files = sorted(path.parent.glob("[0-9a-f]" * 2 * _DIGEST_BYTES + ".bin"), key=os.path.getmtime)
        for old in files[:-_MAX_FILES]:
            old.unlink(missing_ok=True)
