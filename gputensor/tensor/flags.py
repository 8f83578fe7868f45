"""`x.flags`."""

from typing import Any

import numpy as np

from gputensor.tensor.formats import is_fortran

_NumPyFlags = type(np.empty(0).flags)
_PRINTED = ("C_CONTIGUOUS", "F_CONTIGUOUS", "OWNDATA", "WRITEABLE", "ALIGNED", "WRITEBACKIFCOPY")
_DERIVED = ("CONTIGUOUS", "FORTRAN", "BEHAVED", "CARRAY", "FARRAY", "FNC", "FORC")
_KEYS = {
    **{name: name.lower() for name in (*_PRINTED, *_DERIVED)},
    **{short: name.lower() for short, name in zip("CFOWAX", _PRINTED, strict=True)},
    **{"B": "behaved", "CA": "carray", "FA": "farray"},
}


class Flags:
    """The flags of a TensorBuffer, as NumPy names them. Only `writeable` can be set."""

    __slots__ = ("_array",)

    aligned = True
    writebackifcopy = False

    def __init__(self, array: Any) -> None:
        self._array = array

    @property
    def writeable(self) -> bool:
        return self._array._writeable

    @writeable.setter
    def writeable(self, value: Any) -> None:
        array = self._array
        if array._scalar:
            raise ValueError("Cannot set flags on array scalars.")
        if value and array.base is not None and not array.base._writeable:
            raise ValueError("cannot set WRITEABLE flag to True of this array")
        array._writeable = bool(value)

    @property
    def c_contiguous(self) -> bool:
        return self._array.is_contiguous

    @property
    def f_contiguous(self) -> bool:
        return is_fortran(self._array._view.layout)

    @property
    def owndata(self) -> bool:
        return self._array.owns_buffer

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    @property
    def forc(self) -> bool:
        return self.f_contiguous or self.c_contiguous

    @property
    def behaved(self) -> bool:
        return self.writeable

    @property
    def carray(self) -> bool:
        return self.writeable and self.c_contiguous

    @property
    def farray(self) -> bool:
        return self.writeable and self.fnc

    contiguous, fortran = c_contiguous, f_contiguous

    def __getitem__(self, key: str) -> bool:
        return getattr(self, _KEYS[key])

    def __setitem__(self, key: str, value: Any) -> None:
        if _KEYS[key] != "writeable":
            raise KeyError(f"only the flag 'WRITEABLE' can be set, not {key!r}")
        self.writeable = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (Flags, _NumPyFlags)) and repr(self) == repr(other)

    def __repr__(self) -> str:
        return "".join(f"  {name} : {self[name]}\n" for name in _PRINTED)
