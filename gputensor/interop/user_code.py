"""Checking the text of users' kernels, before any of it reaches a compiler."""

import re
from collections.abc import Collection
from typing import Any

from gputensor.core.errors import CompileError

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# In order: what is passed over, what is refused wherever it stands, and what is left.
_TOKEN = re.compile(
    r"""(?P<harmless> //[^\n\\?]*(?:\?(?!\?)[^\n\\?]*)*$ | /\*(?:[^\\?]|\?(?!\?))*?\*/
          | '(?:[^'\\\n?]|\\[^\n?]|\?)' )
      | (?P<refused> /\* | // | \?\? | <% | %> | %: | [;{}\#\\'"\0\r]
          | \b(?: __\w+ | _Pragma | asm | global | local | constant | barrier | printf | \w*mem_fence
                | get_(?:global|local|group|num|work|sub|max|enqueued)_\w+ | (?:work|sub)_group_\w+ )\b )
      | \w+ | [()]""",
    re.VERBOSE | re.MULTILINE,
)


def checked_name(name: Any, what: str) -> str:
    """A name that is an identifier of C."""
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a str, not {type(name).__name__}")
    if not _IDENTIFIER.fullmatch(name):
        raise ValueError(f"{what} must be a C identifier (letters, digits and underscores), not {name!r}")
    return name


def checked_text(text: Any, what: str) -> str:
    """Code, with its lines ended in one way, so that we and the compiler number them alike."""
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str of OpenCL C, not {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"{what} has a null character, at which a compiler would stop reading")
    return re.sub(r"\r\n?", "\n", text)


def check_expression(text: str, parameters: Collection[str], what: str) -> None:
    """Raise unless the text stays within the parentheses that it is put in, and depends only on its operands.

    Statements, directives and anything that splices lines could change the code that it is fused with.
    """

    def refuse(token: re.Match[str], reason: str) -> CompileError:
        number = text.count("\n", 0, token.start()) + 1
        line = text.split("\n")[number - 1]
        return CompileError(
            f"{what} is not one expression of its operands: {reason}.\n  line {number}: {line}"
        )

    opened: list[re.Match[str]] = []
    for token in _TOKEN.finditer(text):
        if token["refused"] and token[0] not in parameters:
            raise refuse(token, f"{token[0]!r} is not allowed here. For more than that, use gt.RawKernel")
        if token[0] == "(":
            opened.append(token)
        elif token[0] == ")":
            if not opened:
                raise refuse(token, "a ')' closes nothing")
            opened.pop()
    if opened:
        raise refuse(opened[-1], "a '(' is never closed")
