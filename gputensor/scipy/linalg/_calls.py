"""The steps of a call, as the package describes them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gputensor.autograd.algebra import untracked
from gputensor.autograd.rules import is_tracked
from gputensor.core.gradient_mode import no_grad
from gputensor.engine.hosted import replacing_arrays
from gputensor.functions.linalg.factorising import in_lapack
from gputensor.scipy.linalg._gradients import RULES
from gputensor.scipy.linalg._kernels import in_kernels


def _call(name: str, theirs: Callable[..., Any], given: dict[str, Any]) -> Any:
    has_gradient = is_tracked(*given.values())
    if has_gradient:  # which needs the operands as they were
        given = {key: False if key.startswith("overwrite_") else value for key, value in given.items()}
    with no_grad():
        if (result := in_kernels(name, given)) is None:
            result = in_lapack(f"scipy.linalg.{name}", lambda lowered: theirs(**lowered), given)
    if not has_gradient:
        return result
    return RULES[name](replacing_arrays(result, untracked), **given)  # SciPy may return a view of an operand


IMPLEMENTATIONS = {name: partial(_call, name) for name in RULES}
