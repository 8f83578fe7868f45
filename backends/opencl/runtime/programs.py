"""Building kernels, with a cache in memory for each context and one on disk for all processes."""

import _thread
import contextlib
import hashlib
import linecache
import os
import threading
import warnings
from collections import OrderedDict
from pathlib import Path
from typing import Any

import pyopencl as cl

from gputensor.backends.opencl.runtime import compiler_settings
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
# The builds that may go on in the background at once. One core is left to the program.
_BUILDERS = max(min((os.cpu_count() or 1) - 1, 4), 1)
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


class Build(Exception):
    """A program that is not built yet, and that nobody has to wait for. `Programs.get` raises it."""

    def __init__(self, programs: "Programs", source: str) -> None:
        self._programs, self._source = programs, source
        #: The time that work which needs it has taken so far.
        self.seconds_without = 0.0
        self.is_done, self._is_started = False, False
        #: The program, unless it failed.
        self.program: Any = None

    def start(self) -> None:
        """Build it in another thread, if there is a core to spare for that now."""
        running = self._programs.running
        if not self._is_started and len(running) < _BUILDERS:
            self._is_started, finished = True, threading.Lock()
            finished.acquire()
            try:
                running.append(finished)
                _thread.start_new_thread(self._run, (self._programs.path_of(self._source), finished))
            except RuntimeError:  # no thread can start
                self._finish(finished)

    def _run(self, path: Path, finished: Any) -> None:
        try:
            with contextlib.suppress(cl.Error, MemoryError):  # the usual way will run into it again
                self.program = self._programs.build_quietly(self._source, path)
        finally:
            self._finish(finished)

    def _finish(self, finished: Any) -> None:
        self.is_done = True
        self._programs.running.remove(finished)
        finished.release()


class Programs:
    """The programs of one context."""

    def __init__(self, context: Any, device: Any, options: list[str]) -> None:
        self._context, self._device, self._options = context, device, options
        self._identity = "\n".join([device.platform.version, device.name, device.driver_version, *options])
        self._built: OrderedDict[str, Any] = OrderedDict()
        self._compiles = 0
        #: While this is False, `get` raises a `Build` rather than wait for one.
        self.may_wait = True
        self._builds: dict[str, Build] = {}
        #: For each build in the background, a lock that it holds.
        self.running: list[Any] = []

    def path_of(self, source: str) -> Path:
        key = self._identity + compiler_settings.fingerprint() + source
        return cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.bin"

    def get(self, source: str) -> Any:
        """The built program for this source."""
        if (program := self._built.get(source)) is not None:
            return program
        if not (self.may_wait or source in self._builds):
            if len(self._builds) >= _MAX_PROGRAMS:
                self._builds.clear()
            self._builds[source] = Build(self, source)
        if (build := self._builds.get(source)) and not (self.may_wait or build.is_done):
            raise build.with_traceback(None)
        self._builds.pop(source, None)
        if build is None or (program := build.program) is None:
            path = self.path_of(source)
            with (
                warnings.catch_warnings(action="ignore", category=cl.CompilerWarning),
                compiler_settings.without_added_options(),
            ):
                binary = _read(path)
                program = binary and self._from_binary(binary)
                program = program or self._compile(source + compiler_settings.GUARD, path)
        self._built[source] = program
        if len(self._built) > _MAX_PROGRAMS:
            self._built.popitem(last=False)
        return program

    def build_quietly(self, source: str, path: Path) -> Any:
        """For another thread. pyopencl's own `build` warns, and filtering that would affect every thread."""
        if binary := _read(path):
            raw = cl._cl._Program(self._context, [self._device], [binary])
        else:
            raw = cl._cl._Program(self._context, source + compiler_settings.GUARD)
        raw._build(" ".join(self._options).encode(), [self._device])
        return cl.Program(raw) if binary else self._keep(cl.Program(raw), path)

    def finish(self) -> None:
        """Wait for the builds in the background, which must not be in the driver as the process exits."""
        for finished in self.running[:]:
            with finished:
                pass

    def _from_binary(self, binary: bytes) -> Any:
        try:
            return cl.Program(self._context, [self._device], [binary]).build(self._options)
        except cl.Error:
            return None

    def _compile(self, source: str, path: Path) -> Any:
        program = cl.Program(self._context, source).build(self._options, cache_dir=False)
        profiling.count_compile()
        return self._keep(program, path)

    def _keep(self, program: Any, path: Path) -> Any:
        """Save a program that has just been compiled, and return what to use."""
        # PoCL caches for itself, and compiles everything a second time if asked for a binary.
        if "Portable" not in self._device.platform.name:
            binary = bytes(program.binaries[0])
            with contextlib.suppress(OSError):
                _save(path, binary)
            self._compiles += 1
            if self._compiles > _MAX_FROM_SOURCE and self._device.type & cl.device_type.CPU:
                return self._from_binary(binary) or program
        return program


def _digest(path: Path, binary: bytes) -> bytes:
    """It covers the name too, or another kernel's file in this one's place would run."""
    return hashlib.sha256(path.name.encode() + binary).digest()


def _read(path: Path) -> bytes | None:
    """A saved binary, unless it is missing or damaged, which could crash a driver."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return (
        content[_DIGEST_BYTES:] if _digest(path, content[_DIGEST_BYTES:]) == content[:_DIGEST_BYTES] else None
    )


def _save(path: Path, binary: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, _digest(path, binary) + binary)
    if path.name.startswith(_SWEEPING_PREFIX):
        # The folder may be the user's own, with files of theirs in it.
        files = sorted(path.parent.glob("[0-9a-f]" * 2 * _DIGEST_BYTES + ".bin"), key=os.path.getmtime)
        for old in files[:-_MAX_FILES]:
            old.unlink(missing_ok=True)
