"""The 14 dtypes that a storage can hold."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

DTYPES: tuple[DType, ...] = tuple(
    np.dtype(code)
    for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16")
)
SUPPORTED = frozenset(DTYPES)
#: Those that some devices cannot compute in.
DOUBLES = frozenset((FLOAT64, np.dtype(np.complex128)))


def is_supported(dtype: DType) -> bool:
    """Whether a storage can hold these values, in whatever byte order they arrive."""
    return dtype in SUPPORTED or (dtype.kind in "iufc" and dtype.newbyteorder("=") in SUPPORTED)


def as_dtype(dtype: DTypeLike | None) -> DType:
    """The storage dtype, in native byte order, for anything that `np.dtype` accepts."""
    resolved = np.dtype(dtype)
    if resolved in SUPPORTED:
        return resolved
    if not is_supported(resolved):
        raise TypeError(
            f"a TensorBuffer cannot hold dtype {resolved}; it holds bool, integers, float16/32/64 and "
            "complex64/128. Keep other data in a NumPy array."
        )
    return resolved.newbyteorder("=")


def named_dtype(dtype: Any) -> DType:
    """`np.dtype`, for an argument that may also be a class such as `np.dtypes.Float32DType`.

    `np.dtype` itself takes any class that it does not know for `object`.
    """
    return np.empty(0, dtype).dtype if isinstance(dtype, type(np.dtype)) else np.dtype(dtype)


def real_dtype(dtype: DType) -> DType:
    """The dtype of a complex dtype's parts. Any other dtype is its own."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def transform_dtype(dtype: DType) -> DType:
    """The dtype in which SciPy's transforms work on this one."""
    return np.promote_types(dtype, FLOAT32) if dtype.kind in "fc" else FLOAT64
