"""Who may take a tracked scalar as a plain number.

`float(x)` is allowed, for logging. But NumPy, SciPy and `math` make that very call on their arguments, and go
on computing. Only the instruction that the caller is running tells the two apart.
"""

import dis
import math
import warnings
from contextvars import ContextVar
from functools import lru_cache
from types import CodeType, FrameType

from gputensor.core.errors import NoGradient

#: While `grad` runs its function: a list that gains an item whenever a tracked value becomes a number.
taken: ContextVar[list[None] | None] = ContextVar("numbers_taken", default=None)

_LIBRARIES = ("gputensor", "numpy", "scipy")
# The first two only look. The last runs the user's function, and judges its result itself.
_EXEMPT = ("numpy._core.arrayprint", "numpy.testing", "gputensor.functions.gradients.transforms")
_INTO_NUMPY = {"__setitem__", "setitem", "fill", "fromiter", "astype", "array", "float64", "double"}
_CONSTANT_IN_PIECES = {"isnan", "isinf", "isfinite", "isclose", "floor", "ceil", "trunc", "ulp"}
_OF_MATH = {name for name, value in vars(math).items() if callable(value)} - _CONSTANT_IN_PIECES


@lru_cache(1024)
def _called_at(code: CodeType, offset: int) -> str | None:
    """The last name in what an instruction calls: "fill" for `a.fill(x)`, and "setitem" for `a[0] = x`."""
    *earlier, current = (each for each in dis.get_instructions(code) if each.offset <= offset)
    if current.opname in ("STORE_SUBSCR", "STORE_SLICE"):
        return "setitem"
    if "CALL" in current.opname and (call := current.positions) and call.col_offset is not None:
        for each in reversed(earlier):  # the callee starts where the call does, and its arguments later
            is_name = each.opname.startswith("LOAD_") and isinstance(each.argval, str)
            at = each.positions or call
            if is_name and at != call and (at.lineno, at.col_offset) == (call.lineno, call.col_offset):
                return str(each.argval)
    return None


def note_taken() -> None:
    """A tracked value has become a plain number."""
    if (notes := taken.get()) is not None:
        notes.append(None)


def check_taker(frame: FrameType) -> None:
    """Raise or warn unless the frame that called `float` or `complex` on a tracked scalar may be logging."""
    module, name = str(frame.f_globals.get("__name__")), _called_at(frame.f_code, frame.f_lasti)
    if name in _INTO_NUMPY:
        raise NoGradient("writing into an ndarray" if name.endswith("setitem") else f"NumPy's {name}")
    if module.partition(".")[0] in _LIBRARIES and not module.startswith(_EXEMPT):
        raise NoGradient(f"{module}.{frame.f_code.co_name} (which takes it as a plain number)")
    if name in _OF_MATH:
        if taken.get() is not None:
            raise NoGradient(f"{name} from the math module, not NumPy's,")
        message = f"no gradient passes through math.{name}. Use NumPy's function, or float(x) to log a value."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    note_taken()
