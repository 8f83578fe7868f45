"""Settings. Each starts from the environment variable GPUTENSOR_<NAME>, and is checked when set."""

import operator
import os
from collections.abc import Callable
from typing import Any, Literal


def _one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if value not in choices:
            raise ValueError("expected " + " or ".join(map(repr, choices)))
        return value if type(value) is Default else str(value)

    return parse


def _count(value: Any) -> int:
    if type(value) is DefaultSize:
        return value
    number = int(value) if isinstance(value, str) else operator.index(value)
    if number < 0:
        raise ValueError("expected a number of elements, 0 or more")
    return number


def _flag(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "1", "on", "false", "0", "off"):
        raise ValueError("expected True or False")
    return word in ("true", "1", "on")


class Default(str):
    """A setting's value while nobody has chosen one. Putting it back undoes a choice."""

    __slots__ = ()

    def __reduce__(self) -> Any:
        return str, (str(self),)


class DefaultSize(int):
    """The same, for a number."""

    __slots__ = ()

    def __reduce__(self) -> Any:
        return int, (int(self),)


_SETTINGS: dict[str, tuple[Callable[[Any], Any], Any]] = {
    "fallback": (_one_of("allow", "warn", "raise"), Default("warn")),
    "min_device_size": (_count, DefaultSize(1 << 16)),
    "requires_grad": (_flag, False),
    "scalars": (_one_of("device", "numpy"), Default("device")),
}
_followers: list[Callable[[], None]] = []


class Config:
    """The settings. Each starts from the environment variable `GPUTENSOR_<NAME>`, if that is set."""

    __slots__ = tuple(_SETTINGS)

    fallback: Literal["allow", "warn", "raise"]
    """What a call without a kernel does: "allow" runs it in NumPy, "warn" also warns, and "raise" refuses.

    Until it is set, a large call warns, unless its arrays are the drop-in's.
    """
    min_device_size: int
    """Work on fewer elements than this, all in host memory, runs in NumPy.

    Until it is set, a GPU also takes a long run of operations of at least a quarter of this size.
    """
    requires_grad: bool
    """Whether creation functions track the gradient of a new floating array, unless told otherwise."""
    scalars: Literal["device", "numpy"]
    """With "device" a scalar result stays on the device. With "numpy" it is read at once, as NumPy's scalar.

    Until it is set, the drop-in's arrays give NumPy's own.
    """

    def __init__(self) -> None:
        for name, (_, default) in _SETTINGS.items():
            setattr(self, name, os.environ.get(f"GPUTENSOR_{name.upper()}") or default)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _SETTINGS:
            raise AttributeError(f"there is no setting {name!r}; the settings are {', '.join(_SETTINGS)}")
        try:
            parsed = _SETTINGS[name][0](value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} (GPUTENSOR_{name.upper()}) cannot be {value!r}: {error}") from None
        object.__setattr__(self, name, parsed)
        for follower in _followers:
            follower()

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={getattr(self, name)!r}' for name in _SETTINGS)})"


config = Config()


def follow(follower: Callable[[], None]) -> None:
    """Call a function now, and whenever a setting has changed."""
    _followers.append(follower)
    follower()
