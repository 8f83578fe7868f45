"""Compiling the user's code, in the three versions that it may need.

1. The usual one has gates on its calls and subscripts.
2. A function that a library has been given gets the one with gates on its results too.
3. A library that compiles a function from its bytecode, as Numba does, gets the original.

Each code object of the first two ends in a `Tag`, by which its other versions are found. The first is kept in
our own cache, with strings in place of the gates. It never goes near a `__pycache__`.
"""

import ast
import contextlib
import copy
import marshal
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from importlib.util import source_hash
from pathlib import Path
from types import CodeType
from typing import Any

from gputensor.core.cache import cache_folder, write_whole
from gputensor.engine.boundary import Tag
from gputensor.engine.gates import GATES
from gputensor.runner import crossings  # noqa: F401 (the gates need its rules)
from gputensor.runner.owners import rewritten_files
from gputensor.runner.rewriting import PLACEHOLDERS, rewrite

_GATES = {placeholder: GATES[name] for name, placeholder in PLACEHOLDERS.items()}
#: A code object's qualified name, its first line, and how many before it have those too.
Key = tuple[str, int, int]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _nested(constant)


def _keyed(top: CodeType) -> dict[Key, CodeType]:
    seen, found = Counter[tuple[str, int]](), {}
    for code in _nested(top):
        place = code.co_qualname, code.co_firstlineno
        found[(*place, seen[place])] = code
        seen[place] += 1
    return found


@cache
def _rewriter_version() -> bytes:
    files = (Path(__file__).with_name(f"{name}.py") for name in ("inference", "rewriting", "scopes"))
    return source_hash(b"".join(map(Path.read_bytes, files)))


class Unit:
    """A module, a command or a notebook's statement: its source or its tree, and how to compile that.

    `prepare(tree, source, file)`, if given, changes the tree first, as pytest does for `assert`.
    """

    def __init__(
        self,
        source: str | bytes | ast.AST,
        file: str,
        mode: str = "exec",
        flags: int = 0,
        *,
        is_main: bool = False,
        prepare: Callable[..., None] | None = None,
    ) -> None:
        self._source: Any = source
        self._file, self._mode, self._flags = file, mode, flags
        self._is_main, self._prepare = is_main, prepare

    def _compile(self, has_gates: bool, has_returns: bool = False) -> CodeType:
        options = self._file, self._mode
        if isinstance(self._source, ast.AST):
            tree: Any = copy.deepcopy(self._source)
        else:
            tree = compile(self._source, *options, self._flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        if self._prepare is not None:
            self._prepare(tree, self._source, self._file)
        tree = rewrite(tree, self._is_main, has_returns) if has_gates else tree
        return compile(tree, *options, self._flags, dont_inherit=True)  # type: ignore[no-any-return]

    def _finished(self, top: CodeType, has_returns: bool) -> CodeType:
        """The code with its gates and its tags."""
        keys = {id(code): key for key, code in _keyed(top).items()}

        def finish(value: Any) -> Any:
            if type(value) is not CodeType:
                return _GATES.get(value, value) if type(value) is str else value
            tag = Tag(self, keys[id(value)], has_returns)
            return value.replace(co_consts=(*map(finish, value.co_consts), tag))

        return finish(top)  # type: ignore[no-any-return]

    def _through_cache(self, source: bytes) -> CodeType:
        name = source_hash(repr((self._file, self._is_main, bool(self._prepare))).encode()).hex()
        path = cache_folder() / "bytecode" / name
        settings = bytes([sys.flags.optimize])
        digest = source_hash(_rewriter_version() + settings + source)  # which differs for each Python
        with contextlib.suppress(OSError):
            kept = path.read_bytes()
            if kept[: len(digest)] == source_hash(digest + kept[len(digest) :]):
                return marshal.loads(kept[len(digest) :])  # type: ignore[no-any-return]
        code = self._compile(True)
        content = marshal.dumps(code)
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, source_hash(digest + content) + content)
        return code

    def code(self, is_cached: bool = False) -> CodeType:
        """The usual version. Code that is nested too deeply to rewrite stays as it is, with real NumPy."""
        try:
            is_cached &= isinstance(self._source, bytes)
            top = self._through_cache(self._source) if is_cached else self._compile(True)
        except RecursionError:
            return compile(self._source, self._file, self._mode, self._flags, dont_inherit=True)  # type: ignore[no-any-return]
        rewritten_files.add(self._file)
        return self._finished(top, False)

    @cached_property
    def _returning_versions(self) -> dict[Key, CodeType]:
        with warnings.catch_warnings(action="ignore"):  # the usual version has given them
            return _keyed(self._finished(self._compile(True, True), True))

    @cached_property
    def _original_versions(self) -> dict[Key, CodeType]:
        with warnings.catch_warnings(action="ignore"):
            return _keyed(self._compile(False))

    def with_returns(self, key: Key) -> CodeType:
        return self._returning_versions[key]

    def original(self, key: Key) -> CodeType:
        return self._original_versions[key]


def compile_snippet(source: str, file: str, mode: str, flags: int = 0, dont_inherit: bool = True) -> CodeType:
    """`compile`, for `doctest` and `timeit`, which run the user's code from strings."""
    return Unit(source, file, mode, flags).code()
