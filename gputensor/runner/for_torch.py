"""`torch.compile` reads a function's bytecode, where it cannot follow a gate. Here it gets the original.

It takes the code of a frame that is about to run, and that of each function which it inlines.
"""

import sys
from types import CodeType
from typing import Any

from gputensor.engine.boundary import find_tag

_frames: Any = sys.modules["torch._dynamo.convert_frame"]
_function: Any = sys.modules["torch._dynamo.variables.functions"].UserFunctionVariable
_compile, _get_code = _frames._compile, _function.get_code


def _original(code: CodeType) -> CodeType:
    tag = find_tag(code)
    return code if tag is None else tag.unit.original(tag.key)


_frames._compile = lambda code, *args, **kwargs: _compile(_original(code), *args, **kwargs)
_function.get_code = lambda variable: _original(_get_code(variable))
