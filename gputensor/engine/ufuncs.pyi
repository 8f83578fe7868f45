from typing import Final, Self, final

import numpy as np

OPERATORS: Final[dict[np.ufunc, str]]

@final
class Ufunc:
    def __new__(cls, ufunc: np.ufunc) -> Self: ...
    @property
    def ufunc(self) -> np.ufunc: ...
