"""Putting OpenCL C together from files and defines, and naming the types of values in it."""

import re
from collections.abc import Mapping
from functools import cache
from importlib import resources

from gputensor.core.dtypes import DType, real_dtype

#: Pieces of source, each after those that it needs. A piece that is listed twice is emitted once.
Parts = tuple[str, ...]


class Prelude(str):
    """A part that goes before everything else, where none of our names and macros can reach it."""


_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


@cache
def read(file: str) -> str:
    """A file of `kernels_cl/`."""
    return resources.files("gputensor.kernels_cl").joinpath(file).read_text(encoding="utf-8")


def define_lines(defines: Mapping[str, object]) -> str:
    """A `#define` for each item."""
    return "".join(f"#define {name} {int(v) if isinstance(v, bool) else v}\n" for name, v in defines.items())


def scoped(text: str, defines: Mapping[str, object]) -> str:
    """Source with defines that end where it does, so that it can be repeated for other types."""
    return (
        define_lines(defines)
        + text
        + "\n"
        + "".join(f"#undef {name.partition('(')[0]}\n" for name in defines)
    )


def assemble(device: Mapping[str, object], parts: Parts, defines: Mapping[str, object], file: str) -> str:
    first = [part for part in dict.fromkeys(parts) if type(part) is Prelude]
    others = [part for part in dict.fromkeys(parts) if type(part) is not Prelude]
    common = (define_lines(device), read("common.cl"), read("math/any_width.cl"))
    return "\n".join([*first, *common, *others, define_lines(defines), read(file)])


def with_volatile_members(source: str) -> str:
    """The same program, for a compiler that would otherwise lose the assignment of a whole struct."""

    def marked(struct: re.Match[str]) -> str:
        members = re.sub(r"//.*", "", struct[1])
        return "typedef struct {" + re.sub(r"(^|;)(\s*)(?=\w)", r"\1\2volatile ", members) + "}"

    return re.sub(r"typedef struct \{([^{}]*)\}", marked, source)


def element_type(dtype: DType) -> str:
    """The C type that one real component is computed in. Bool is a uchar of 0 or 1; float16 is a float."""
    if dtype.kind in "fc":
        return "double" if real_dtype(dtype).itemsize == 8 else "float"
    return ("" if dtype.kind == "i" else "u") + _INTEGERS[dtype.itemsize]


def scalar_type(dtype: DType) -> str:
    """The C type that one value is computed in. A complex number is a float2 or a double2."""
    return element_type(dtype) + ("2" if dtype.kind == "c" else "")


def memory_type(dtype: DType) -> str:
    """The C type that a pointer to stored values has."""
    return "half" if dtype.char == "e" else scalar_type(dtype)


def type_name(dtype: DType, width: int = 1) -> str:
    """The typedef for `width` values, such as f32x4. It prefixes the functions of `value_type.cl`."""
    return f"{dtype.kind}{dtype.itemsize * 8}x{width}"


def type_defines(dtype: DType, width: int = 1) -> dict[str, object]:
    """The defines that generic source is written against. `common.cl` says what they mean."""
    element = element_type(dtype)
    bits = max(real_dtype(dtype).itemsize, 4 if dtype.kind == "f" else 1)
    return {
        "T": type_name(dtype, width),
        "T1": type_name(dtype),
        "S": element,
        "SIGNED": _INTEGERS[bits],
        "BITS": bits * 8,
        "WIDTH": width,
        "SUFFIX": width if width > 1 else "",
        "IS_BOOL": dtype.kind == "b",
        "IS_COMPLEX": dtype.kind == "c",
        "IS_FLOAT": dtype.kind == "f",
        "IS_HALF": dtype.char == "e",
        "IS_SIGNED": dtype.kind == "i",
    }


@cache
def type_parts(dtype: DType, width: int = 1) -> Parts:
    """The source that defines `type_name(dtype, width)` and its functions."""
    own = scoped(read("value_type.cl"), type_defines(dtype, width))
    return (own,) if width == 1 else (*type_parts(dtype), own)


@cache
def generic_parts(file: str, dtype: DType, width: int = 1) -> Parts:
    """A file of generic functions, made for one type."""
    return (*type_parts(dtype, width), scoped(read(file), type_defines(dtype, width)))
