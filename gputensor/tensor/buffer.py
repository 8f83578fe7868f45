"""TensorBuffer itself: its parts put together, and NumPy's two protocols."""

import operator
from collections.abc import Collection
from typing import Any

import numpy as np

from gputensor.tensor import hooks
from gputensor.tensor.operators import Operators


class TensorBuffer(Operators):
    """An array on an OpenCL device or the host, which NumPy's own functions accept."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return hooks.ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self, func: Any, types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if not all(issubclass(each, (TensorBuffer, np.ndarray)) for each in types):
            return NotImplemented
        return hooks.create(self, func, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        return hooks.function(operator.getitem, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        hooks.function(operator.setitem, (self, key, value), {})

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.download())

    def __int__(self) -> int:
        return int(self.download())

    def __float__(self) -> float:
        return float(self.download())

    def __index__(self) -> int:
        return operator.index(self.download())

    def __repr__(self) -> str:
        return repr(self.download())

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        return hooks.function(np.ndarray.astype, (self, *args), kwargs)

    def reshape(self, *shape: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape)

    @property
    def T(self) -> Any:
        return np.transpose(self)
