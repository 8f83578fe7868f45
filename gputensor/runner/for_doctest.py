"""`doctest` compiles each example by itself. It is the user's code, and gets the arrays of their modules."""

import doctest
from typing import Any

from gputensor.runner.session import redirections
from gputensor.runner.units import compile_snippet


def _compile(*arguments: Any) -> Any:
    return (compile_snippet if redirections else compile)(*arguments)


vars(doctest)["compile"] = _compile
