"""Making new pickles name public modules only, so that they open wherever the code has moved since.

A pickle stores a class or a function as its `__module__` and `__qualname__`. `old_modules.py` serves the
pickles that were made while those were internal.
"""

import copyreg
import sys
from collections.abc import Iterable
from contextlib import suppress
from types import FunctionType
from typing import Any

from gputensor.backends.host import HostBackend
from gputensor.core.config import Config
from gputensor.core.device import Device, resolve
from gputensor.core.errors import DeviceError, NoGradient
from gputensor.engine.array import Array
from gputensor.functions.random.stream import Stream
from gputensor.namespace import makers, public
from gputensor.namespace.array_type import ndarray
from gputensor.tensor.buffer import _unpickle
from gputensor.tensor.flags import Flags

#: The module whose file holds each published class, which `inspect` can no longer tell.
DEFINED_IN: dict[type, str] = {}


def _is_internal(value: Any) -> bool:
    """Whether it is a class or a function of ours that its `__module__` still places in an internal file."""
    return (
        isinstance(value, (type, FunctionType))
        and value.__module__.startswith("gputensor.")
        and value.__module__.count(".") > 1
        and not value.__module__.startswith("gputensor.lib.")
    )


def _rename(value: Any, module: str, name: str) -> None:
    if isinstance(value, type):
        DEFINED_IN.setdefault(value, value.__module__)
        for member in dir(value):
            method = getattr(value, member, None)
            is_private = member.startswith("_") and not member.endswith("__")
            if isinstance(method, FunctionType) and not is_private:
                _rename(method, module, f"{name}.{member}")
    if _is_internal(value):
        value.__module__, value.__qualname__ = module, name


def publish(module: str, names: Iterable[str]) -> None:
    """Have these classes and functions of a public module, and their methods, pickle as members of it."""
    for name in names:
        _rename(getattr(sys.modules[module], name), module, name)


def _named_device(name: str) -> Device:
    return resolve(name)


def _reduce_device(device: Device) -> tuple[Any, ...]:
    """A device pickles as its name, and not as its back end, which belongs to this process."""
    with suppress(DeviceError):
        if device.kind == "host" or resolve(str(device)) is device:
            return _named_device, (str(device),)
    raise TypeError(f"{device!r} cannot be pickled, since no name selects it in another process")


copyreg.pickle(Device, _reduce_device)

#: What pickles look for at the top of the package, beside the public names. Each must stay for good.
UNLISTED: dict[str, Any] = {
    "_unpickle": _unpickle,
    "_named_device": _named_device,
    "_Array": Array,
    "_Config": Config,
    "_DenseGrid": makers._DenseGrid,
    "_Flags": Flags,
    "_HostBackend": HostBackend,
    "_Joiner": makers._Joiner,
    "_NoGradient": NoGradient,
    "_OpenGrid": makers._OpenGrid,
    "_Stream": Stream,
}

for _name in public.__all__:
    _rename(getattr(public, _name), "gputensor", _name)
for _name, _value in {**UNLISTED, "ndarray": ndarray}.items():
    _rename(_value, "gputensor", _name)
