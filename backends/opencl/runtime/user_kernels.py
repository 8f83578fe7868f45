"""Building users' OpenCL C: showing where it failed, and asking the driver what a kernel takes."""

import hashlib
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from gputensor.backends.opencl.codegen.functions import UserCall
from gputensor.backends.opencl.codegen.source import Prelude, element_type
from gputensor.backends.opencl.runtime.backend import OpenCLBackend
from gputensor.backends.opencl.runtime.programs import group_sizes, new_kernel
from gputensor.core import profiling
from gputensor.core.dtypes import DTYPES, FLOAT32, DType
from gputensor.core.errors import CompileError
from gputensor.engine.queue import Kernel

_CACHE_SIZE = 256
# Compilers count the user's lines from this directive, and name them so in their messages.
_USERS_LINES = '#line 1 "your_code"\n'
_OUR_LINES = '\n#line 1 "gputensor"\n'
# Some ignore it, and count from the top of a file that they name themselves.
_ANY_PLACE = re.compile(r"(?<!\S)(?!your_code:|gputensor:|\S*\.h:)[^\s:]+:(\d+)(?=:\d)")
_PLACE = re.compile(r"your_code\"?(?::|, line )(\d+)(?::(\d+))?")
_ENABLE_DOUBLES = "#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#endif\n"
# Where the compiler points to no line, code of up to this many is shown whole.
_FEW_LINES = 8
# A multiple of every GPU's SIMD width.
_GROUP_SIZE = 64

#: The dtype of each of OpenCL C's scalar types.
_C_TYPES = {element_type(each): each for each in DTYPES if each.kind in "iuf"}
_C_TYPES |= {"float": FLOAT32, "half": np.dtype(np.float16), "bool": np.dtype(np.bool_)}
_LANES = ("", "2", "3", "4", "8", "16")
_TYPE_NAME = re.compile(rf"({'|'.join(_C_TYPES)})({'|'.join(_LANES)})")


@contextmanager
def _building(what: str, text: str, source: str, backend: OpenCLBackend) -> Iterator[None]:
    """Turn a failed build of `source`, which holds the user's `text`, into a CompileError."""
    backend.check_process()
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            yield
    except (cl.Error, RuntimeError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, cl.Error) else error
        if "BUILD_PROGRAM_FAILURE" not in str(cause):
            raise
        report = _report(str(cause), text.split("\n"), source.partition(_USERS_LINES)[0].count("\n") + 1)
        raise CompileError(f"{what} does not compile on {backend.device.name}:\n{report}") from None


def _report(message: str, lines: list[str], lines_before: int) -> str:
    """The user's lines that the compiler's errors point to, and then its log."""

    def renumbered(place: re.Match[str]) -> str:
        number = int(place[1]) - lines_before
        return f"your_code:{number}" if 1 <= number <= len(lines) + 1 else place[0]

    log = message.partition(">:\n")[2].partition("\n(options:")[0].strip() or message
    log = _ANY_PLACE.sub(renumbered, log)
    places = [place for each in log.splitlines() if "error" in each and (place := _PLACE.search(each))]
    shown: dict[int, str] = {}
    for place in places:
        number = max(min(int(place[1]), len(lines)), 1)
        line, label = lines[number - 1].rstrip(), f"  line {number}: "
        column = int(place[2] or len(line) + 1) if number == int(place[1]) else len(line) + 1
        indent = re.sub(r"[^\t]", " ", label + line[: column - 1])
        shown.setdefault(number, f"{label}{line}\n{indent}^\n")
    if not shown and len(lines) <= _FEW_LINES:  # as when an expression's value has the wrong type
        shown = {number: f"  line {number}: {line}\n" for number, line in enumerate(lines, 1)}
    return f"{''.join(shown.values())}The compiler says:\n{log}"


def _function(names: Sequence[str], text: str, dtype: DType, result: DType) -> tuple[str, Prelude]:
    """An expression as a scalar function, and that function's name, which follows from all that it is."""
    symbol = "user_" + hashlib.sha256(repr((names, text, dtype, result)).encode()).hexdigest()[:24]
    returned = "bool" if result.kind == "b" else element_type(result)
    parameters = ", ".join(f"const T {name}" for name in names)
    return symbol, Prelude(
        "#pragma OPENCL FP_CONTRACT OFF\n"
        f"{_ENABLE_DOUBLES}#define T {element_type(dtype)}\n"
        f"static inline __attribute__((always_inline)) {returned} {symbol}({parameters}) {{ return (\n"
        f"{_USERS_LINES}{text}\n);{_OUR_LINES}}}\n#undef T\n"
    )


class Expression:
    """A user's expression, compiled alone: to prove that it compiles, and to run it on host memory."""

    def __init__(
        self, backend: OpenCLBackend, what: str, names: Sequence[str], text: str, dtype: DType, result: DType
    ) -> None:
        symbol, source = _function(names, text, dtype, result)
        #: What an `Op` holds, for the fuser.
        self.code = UserCall(f"{symbol}({', '.join(ascii_lowercase[: len(names)])})")
        self.code.symbol, self.code.definition = symbol, source
        self._backend = backend
        # float16 is computed as float, and travels so.
        self._operand, self._result = (FLOAT32 if each.char == "e" else each for each in (dtype, result))
        defines = {"OPERAND": element_type(self._operand), "RESULT": element_type(self._result)}
        defines["CALL"] = f"{symbol}({', '.join(f'OF({k})' for k in range(len(names)))})"
        with _building(what, text, source, backend):
            self._kernel = backend.kernel("expression.cl", "expression", (source,), wide=True, **defines)

    def __call__(self, operands: Sequence[Any]) -> NDArray[Any]:
        """Its values on ndarrays and scalars that broadcast together. Needs the graph's lock."""
        backend, stacked = self._backend, np.array(np.broadcast_arrays(*operands), self._operand)
        values = np.empty(stacked.shape[1:], self._result)
        source, target = backend.constant(stacked), backend.empty((values.size,), self._result)
        _, allowed = group_sizes(self._kernel, backend.queue.device)
        size = min(_GROUP_SIZE, backend.traits.max_group_size, allowed)
        backend.launch(
            self._kernel, -(-values.size // size), size, source.storage.mem, target.storage.mem, values.size
        )
        backend.download(target, values.reshape(-1))
        return values


class Parameter(NamedTuple):
    name: str
    #: "array" for a global or constant pointer, "local" for a local one, else "value".
    kind: str
    type_name: str
    #: The dtype of one lane, or None for a type that is no number, such as a struct.
    dtype: DType | None
    lanes: int
    #: Whether the kernel may write through it.
    writes: bool


class Built(NamedTuple):
    kernel: Kernel
    parameters: tuple[Parameter, ...]
    max_group_size: int
    max_group_sides: tuple[int, ...]
    #: What `reqd_work_group_size` asks for, if the kernel has that attribute.
    required_group: tuple[int, ...] | None
    #: The local memory that is left for its arguments.
    local_bytes: int


@lru_cache(_CACHE_SIZE)
def _program(backend: OpenCLBackend, source: str) -> Any:
    # A binary need not keep what is known about arguments, so these stay out of every cache on disk.
    options = [*backend._programs._options, "-cl-kernel-arg-info"]
    numbered = _USERS_LINES + source
    with _building("the source", source, numbered, backend):
        program = cl.Program(backend.context, numbered)
        program.build(options, devices=[backend.queue.device], cache_dir=False)
    profiling.count_compile()
    return program


def _declared_as(source: str, typedef: str) -> str:
    """What a typedef stands for, going by the text alone, where that declares it once and plainly."""
    code = re.sub(r"//[^\n]*|/\*.*?\*/", " ", source, flags=re.DOTALL)
    declarations = re.findall(r"\btypedef\s+(unsigned\s+)?(\w+)\s+(\w+)\s*;", code)
    for _ in declarations:  # one may stand for another
        meanings = {
            ("u" if unsigned else "") + kind for unsigned, kind, name in declarations if name == typedef
        }
        if len(meanings) == 1:
            (typedef,) = meanings
    return typedef


def _compiled_as(backend: OpenCLBackend, source: str, typedef: str) -> str | None:
    """The built-in type that a typedef stands for, if the compiler can say, in the sides of a work-group."""
    names = [name for name in _C_TYPES if name not in ("half", "bool")]
    names = [name for name in names if name != "double" or backend.traits.has_float64]
    scalars, vectors = [], []
    for number, name in enumerate(names, 1):
        for width, suffix in enumerate(_LANES):
            matches = f"__builtin_types_compatible_p({typedef}, {name}{suffix})"
            scalars.append(f"{number} * {matches}")
            vectors.append(f"{width} * {matches}")
    sides = f"1 + {' + '.join(scalars)}, 1 + {' + '.join(vectors)}, 1"
    probe = f"__kernel __attribute__((reqd_work_group_size({sides}))) void gputensor_probe(__global int *p)"
    try:
        program = _program(backend, f"{source}\n{_ENABLE_DOUBLES}{probe} {{ *p = 0; }}")
    except CompileError:
        return None
    scalar, lanes, _ = _required_group(backend, cl.Kernel(program, "gputensor_probe"))
    return names[scalar - 2] + _LANES[lanes - 1] if scalar > 1 else None


def _required_group(backend: OpenCLBackend, handle: Any) -> tuple[int, ...]:
    info = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
    return tuple(handle.get_work_group_info(info, backend.queue.device))


def _parameter(backend: OpenCLBackend, source: str, handle: Any, number: int) -> Parameter:
    info, spaces = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
    name, declared, space, qualifiers = (
        handle.get_arg_info(number, each)
        for each in (info.NAME, info.TYPE_NAME, info.ADDRESS_QUALIFIER, info.TYPE_QUALIFIER)
    )
    if re.match(r"image\w+_t|sampler_t", declared):
        return Parameter(name, "value", declared, None, 1, False)
    kind = {spaces.LOCAL: "local", spaces.PRIVATE: "value"}.get(space, "array")
    element = declared.rstrip("* ").replace("unsigned ", "u")
    if kind != "local" and element != "void" and element.isidentifier() and not _TYPE_NAME.fullmatch(element):
        element = _declared_as(source, element)
        if not _TYPE_NAME.fullmatch(element):
            element = _compiled_as(backend, source, element) or element
    found = _TYPE_NAME.fullmatch(element)
    dtype, lanes = (_C_TYPES[found[1]], int(found[2] or 1)) if found else (None, 1)
    writes = space == spaces.GLOBAL and not qualifiers & cl.kernel_arg_type_qualifier.CONST
    return Parameter(name, kind, declared, dtype, lanes, writes)


@lru_cache(_CACHE_SIZE)
def build(backend: OpenCLBackend, source: str, name: str) -> Built:
    """The kernel `name` of a user's source, and what it takes."""
    device, info = backend.queue.device, cl.kernel_work_group_info
    names: list[str] = []
    # A program without kernels makes Intel's driver fail the questions below, and can crash NVIDIA's.
    if re.search(r"\b(__)?kernel\b|#\s*include", source):
        program = _program(backend, source)
        with suppress(cl.Error):
            names = program.kernel_names.strip(";").split(";") if program.num_kernels else []
    if name not in names:
        raise ValueError(f"the source has no kernel called {name!r}; it has {', '.join(names) or 'none'}")
    kernel = new_kernel(program, name, False)
    handle = kernel.handle
    required = _required_group(backend, handle)
    return Built(
        kernel,
        tuple(_parameter(backend, source, handle, number) for number in range(handle.num_args)),
        min(handle.get_work_group_info(info.WORK_GROUP_SIZE, device), device.max_work_group_size),
        tuple(device.max_work_item_sizes),
        required if any(required) else None,
        backend.traits.local_bytes - handle.get_work_group_info(info.LOCAL_MEM_SIZE, device),
    )


local_memory = cl.LocalMemory
