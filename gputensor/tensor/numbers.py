"""Who may take a tracked scalar as a plain number.

`float(x)` is allowed, for logging. But NumPy, `math`, `struct` and many others make that very call on their
arguments, and go on computing. Only the instruction that the caller is running tells the two apart, so
whatever is not known to be harmless is refused.
"""

import cmath
import math
from contextvars import ContextVar
from types import BuiltinFunctionType, FrameType

from gputensor.core.errors import NoGradient
from gputensor.tensor.callees import running

#: While `grad` runs its function: a list that gains an item whenever a tracked value becomes a number.
taken: ContextVar[list[None] | None] = ContextVar("numbers_taken", default=None)

# When one of these calls `float`, it is to compute. The exempt parts of them only look.
_COMPUTING = ("gputensor", "numpy", "scipy", "statistics", "fractions", "random")
_EXEMPT = ("numpy._core.arrayprint", "numpy.testing")
_PREDICATES = [
    getattr(module, name) for module in (math, cmath) for name in ("isnan", "isinf", "isfinite", "isclose")
]


def note_taken() -> None:
    """A tracked value has become a plain number."""
    if (notes := taken.get()) is not None:
        notes.append(None)


def check_taker(frame: FrameType | None) -> None:
    """Raise unless the frame that wants a tracked scalar's number is logging, formatting or testing it."""
    if frame is None:
        raise NoGradient("a function that takes it as a plain number")
    instruction, callee = running(frame)
    is_formatting = instruction.opname == "BINARY_OP" and instruction.argrepr in ("%", "%=")
    if is_formatting or any(callee is each for each in _PREDICATES):
        return
    module = str(frame.f_globals.get("__name__"))
    if module.partition(".")[0] in _COMPUTING and not module.startswith(_EXEMPT):
        taker = f"{module}.{frame.f_code.co_name}"
    elif callee is float:
        return note_taken()
    elif instruction.opname in ("STORE_SUBSCR", "STORE_SLICE"):
        raise NoGradient("writing into an ndarray or a buffer")
    elif isinstance(callee, (type, BuiltinFunctionType)):
        taker = f"{callee.__module__}.{callee.__name__}".removeprefix("builtins.")
    else:
        taker = "a function"
    raise NoGradient(f"{taker} (which takes it as a plain number, as only float(x) and x.item() may)")
