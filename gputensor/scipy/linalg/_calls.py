"""The steps of a call, as the package describes them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gputensor.autograd.rules import is_tracked
from gputensor.core.gradient_mode import no_grad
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
    return RULES[name](result, **given) if has_gradient else result


IMPLEMENTATIONS = {name: partial(_call, name) for name in RULES}
