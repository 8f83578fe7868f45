"""pytest loads test modules by itself, to rewrite their `assert`s. The user's are then rewritten by both."""

from pathlib import Path
from types import ModuleType
from typing import Any

from _pytest.assertion import rewrite

from gputensor.runner.session import redirections
from gputensor.runner.units import Unit

_usual = rewrite.AssertionRewritingHook.exec_module


def _exec_module(hook: Any, module: ModuleType) -> None:
    """It leaves pytest's own cache alone, which a later run without the boundary reads."""
    __tracebackhide__ = True
    file = str(module.__spec__ and module.__spec__.origin)
    if not any(each.includes(module.__name__, file) for each in redirections):
        return _usual(hook, module)
    hook._rewritten_names[module.__name__] = Path(file)
    exec(Unit(Path(file).read_bytes(), file, prepare=rewrite.rewrite_asserts).code(), vars(module))


rewrite.AssertionRewritingHook.exec_module = _exec_module  # type: ignore[method-assign,assignment]
