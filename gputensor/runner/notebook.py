"""`%load_ext gputensor`: later cells, and the user's modules, are rewritten as the runner's are."""

import ast
import os
from types import CodeType
from typing import Any

#: The session, and the class that the shell's compiler had, while the extension is loaded.
_loaded: list[tuple[Any, type]] = []


def _rewriting(usual: type) -> type:
    """A class for the shell's compiler. `%time` and `%timeit` compile through that too."""
    from gputensor.runner.units import Unit

    def compile_tree(self: Any, source: Any, file: str, mode: str, **options: Any) -> CodeType:
        code: CodeType = usual.__call__(self, source, file, mode, **options)  # which notes `__future__`
        return Unit(source, file, mode, self.flags).code() if isinstance(source, ast.AST) else code

    return type(usual.__name__, (usual,), {"__call__": compile_tree})


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%load_ext gputensor`."""
    from gputensor.runner.session import Session
    from gputensor.runner.user_code import UserCode

    if not _loaded:
        _loaded.append((Session(UserCode(os.path.realpath(os.getcwd()))), type(shell.compile)))
        shell.compile.__class__ = _rewriting(type(shell.compile))


def unload_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%unload_ext gputensor`. Names that are already bound stay as they are."""
    while _loaded:
        session, shell.compile.__class__ = _loaded.pop()
        session.close()
