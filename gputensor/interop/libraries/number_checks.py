"""Having a library's `isinstance(value, numbers.Real)` hold for our scalars, as it does for NumPy's.

`Real.register` cannot do that, since scalars and arrays are of one type.
"""

import numbers
import sys
from types import SimpleNamespace
from typing import Any

from gputensor.tensor.buffer import TensorBuffer


class _Check(type):
    abstract: type

    def __instancecheck__(cls, instance: Any) -> bool:
        if type(instance) is TensorBuffer:
            return instance._scalar and issubclass(instance.dtype.type, cls.abstract)
        return isinstance(instance, cls.abstract)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls.abstract)


_CHECKS = {
    name: _Check(name, (), {"abstract": getattr(numbers, name), "__module__": "numbers"})
    for name in numbers.__all__
}


def widen_number_checks(package: str) -> None:
    """Replace the classes of `numbers` in those of a package's modules that have been imported."""
    for name, module in list(sys.modules.items()):
        if module is not None and name.partition(".")[0] == package:
            names = vars(module)
            names.update({key: check for key, check in _CHECKS.items() if names.get(key) is check.abstract})
            if names.get("numbers") is numbers:
                names["numbers"] = SimpleNamespace(**_CHECKS)
