from collections.abc import Callable
from typing import Any, final

from gputensor.engine.handle import Handle
from gputensor.engine.hooks import Arguments, Keywords

FUNCTIONS: dict[object, Entry]

@final
class Entry:
    function: Callable[..., Any]
    work: Callable[..., float] | None
    on_host: Callable[..., Any]
    quick: Callable[..., Any] | None
    along_axes: Callable[..., Any] | None
    @property
    def key(self) -> Any: ...
    @property
    def name(self) -> str: ...
    @property
    def creates(self) -> bool: ...
    @property
    def may_grow(self) -> bool: ...
    @property
    def broadcasts(self) -> bool: ...
    @property
    def never_on_host(self) -> bool: ...
    def __init__(
        self,
        key: object,
        function: Callable[..., Any],
        creates: bool = False,
        may_grow: bool = False,
        broadcasts: bool = False,
        never_on_host: bool = False,
        work: Callable[..., float] | None = None,
    ) -> None: ...

def is_left_to_numpy(args: Arguments, kwargs: Keywords | None = None) -> bool: ...

@final
class Call:
    @property
    def entry(self) -> Entry: ...
    @property
    def numpy(self) -> Callable[..., Any]: ...
    @property
    def name(self) -> str: ...
    @property
    def first(self) -> Arguments: ...
    @property
    def args(self) -> Arguments: ...
    @property
    def kwargs(self) -> Keywords: ...
    def __init__(
        self,
        entry: Entry,
        numpy: Callable[..., Any],
        name: str,
        first: Arguments,
        args: Arguments,
        kwargs: Keywords | None,
    ) -> None: ...
    def implementation(self) -> Any: ...
    def run(self) -> Any: ...

def call(func: Callable[..., Any], args: Arguments, kwargs: Keywords | None) -> Any: ...

@final
class Method:
    __name__: str
    __qualname__: str
    def __init__(self, function: Callable[..., Any]) -> None: ...
    def __get__(self, instance: Handle | None, owner: type | None = None, /) -> Callable[..., Any]: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
