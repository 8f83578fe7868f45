"""The steps of a call, as the package describes them."""

import inspect
from functools import cache, partial
from typing import Any

import scipy.linalg

from gputensor.autograd.algebra import untracked
from gputensor.autograd.rules import is_tracked
from gputensor.core.gradient_mode import no_grad
from gputensor.engine.hosted import replacing_arrays
from gputensor.functions.linalg.factorising import in_lapack
from gputensor.scipy._mirroring import implements
from gputensor.scipy.linalg._blocked import in_blocks
from gputensor.scipy.linalg._costs import compiles_of, cost_of
from gputensor.scipy.linalg._forms import in_scipys_form
from gputensor.scipy.linalg._gradients import RULES
from gputensor.scipy.linalg._kernels import in_kernels
from gputensor.scipy.linalg._spectra import in_spectral_kernels

_signature_of = cache(inspect.signature)


def _call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    theirs = getattr(scipy.linalg, name)
    bound = _signature_of(theirs).bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    has_gradient = is_tracked(*given.values())
    if has_gradient:  # which needs the operands as they were
        given = {key: False if key.startswith("overwrite_") else value for key, value in given.items()}
    with no_grad():
        attempts = (way(name, given) for way in (in_spectral_kernels, in_kernels, in_blocks))
        if (result := next((each for each in attempts if each is not None), None)) is None:
            result = in_lapack(f"scipy.linalg.{name}", lambda lowered: theirs(**lowered), given)
        else:
            result = in_scipys_form(name, given, result)
    if not has_gradient:
        return result
    tracked = RULES[name](replacing_arrays(result, untracked), **given)  # SciPy may return an operand's view
    return list(tracked) if type(result) is list else tracked


for _name in RULES:
    implements(getattr(scipy.linalg, _name), cost=partial(cost_of, _name), compiles=compiles_of(_name))(
        partial(_call, _name)
    )
