"""Finding out from a frame's bytecode which function it is calling.

A function written in C has no frame, so when `math.exp(x)` asks for `x.__float__()`, only its caller can be
seen. One pass over that caller's instructions follows the names on the interpreter's stack. The callee's name
is then looked up, so what counts is the object and not what it is called. Anything but a name or a dotted
name is unknown, and so is whatever an unfamiliar instruction leaves on the stack.
"""

import bisect
import dis
import inspect
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple


class _Name(NamedTuple):
    #: "local", "global", or "any" for the code of a module or a class.
    scope: str
    #: The variable, and then its attributes.
    parts: tuple[str, ...]


#: The empty slot that Python keeps beside a callee: before it up to 3.12, and after it since.
_EMPTY = _Name("", ())
#: None is an unknown value.
_Stack = tuple[_Name | None, ...]

_SCOPES = {
    "LOAD_GLOBAL": "global",
    "LOAD_NAME": "any",
    **dict.fromkeys(("LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW"), "local"),
}
_TWO_LOCALS = ("LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW")
# The prefixes of the instructions that push no result, and of those that never go on to the next.
_NO_RESULT = ("POP_", "STORE_", "JUMP_", "NOP", "NOT_TAKEN", "EXTENDED_ARG", "KW_NAMES", "PRECALL")
_NO_NEXT = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
# A call with `*args` is left out: it also runs the iterator that it unpacks, which may be any function.
_CALLS = ("PRECALL", "CALL", "CALL_KW")


def _operand_count(call: dis.Instruction) -> int:
    """How many slots of the stack a call takes: two for the callee, its arguments, and their keywords."""
    return 2 + (call.arg or 0) + (call.opname == "CALL_KW")


def _after(stack: _Stack, each: dis.Instruction, jump: bool) -> _Stack:
    """The top of the stack once an instruction has run."""
    name = each.opname
    if name in _CALLS:  # Python 3.11 shares a call's effect between PRECALL and CALL
        return stack if name == "PRECALL" else (*stack[: -_operand_count(each)], None)
    growth = dis.stack_effect(each.opcode, each.arg, jump=jump)
    if name.startswith("STORE_") and each.argval:  # as in `f(f := g)`, which calls the earlier f
        stored = each.argval[:1] if name == "STORE_FAST_LOAD_FAST" else (each.argval,)
        stack = tuple(None if slot and slot.parts[:1] == stored else slot for slot in stack)
    if name == "PUSH_NULL":
        return (*stack, _EMPTY)
    if name in _SCOPES:
        return (*stack, *[_EMPTY] * (growth - 1), _Name(_SCOPES[name], (each.argval,)))
    if name in _TWO_LOCALS:
        return (*stack, *(_Name("local", (variable,)) for variable in each.argval))
    if name == "STORE_FAST_LOAD_FAST":
        return (*stack[:-1], _Name("local", each.argval[1:]))
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        owner = stack[-1] if stack else None
        return (*stack[:-1], owner and _Name(owner.scope, (*owner.parts, each.argval)), *[_EMPTY] * growth)
    if growth > 0:
        return (*stack, *[None] * growth)
    kept = stack[: growth or None]
    return kept if name.startswith(_NO_RESULT) else (*kept[:-1], None)


def _joined(a: _Stack | None, b: _Stack | None) -> _Stack | None:
    """What is known of the stack where two paths meet. None is no path."""
    if a is None or b is None:
        return b if a is None else a
    return tuple(x if x == y else None for x, y in zip(a[::-1], b[::-1], strict=False))[::-1]


@lru_cache(256)
def _instructions(code: CodeType) -> list[tuple[dis.Instruction, _Name | None]]:
    """Each instruction, with the name that it calls, if it is a call and that is known."""
    found = []
    stack: _Stack | None = ()
    jumps: dict[int, _Stack | None] = {}
    for each in dis.get_instructions(code):
        stack = _joined(stack, jumps.pop(each.offset, None)) or ()
        callee = None
        if each.opname in _CALLS and len(stack) >= (count := _operand_count(each)):
            first, second = stack[-count:][:2]
            callee = second if first is _EMPTY else first
        found.append((each, callee))
        if each.opcode in dis.hasjrel:
            jumps[each.argval] = _joined(jumps.get(each.argval), _after(stack, each, True))
        stack = None if each.opname.startswith(_NO_NEXT) else _after(stack, each, False)
    return found


def _value(name: _Name, frame: FrameType) -> Any:
    """What a name stands for now, or None. No property is run to find out."""
    variable, *attributes = name.parts
    scopes = [] if name.scope == "global" else [frame.f_locals]
    if name.scope != "local":
        scopes += [frame.f_globals, frame.f_builtins]
    value = next((scope[variable] for scope in scopes if variable in scope), None)
    for attribute in attributes:
        value = inspect.getattr_static(value, attribute, None)
    return value


def running(frame: FrameType) -> tuple[dis.Instruction, Any]:
    """The instruction that a frame is running, and what that calls. None if it is unknown, or no call."""
    listed = _instructions(frame.f_code)
    instruction, name = listed[bisect.bisect(listed, frame.f_lasti, key=lambda each: each[0].offset) - 1]
    return instruction, name and _value(name, frame)
