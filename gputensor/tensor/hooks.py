"""How a TensorBuffer reaches the functions, which sit above it. `dispatch/protocols.py` fills these in."""

from collections.abc import Callable
from typing import Any

import numpy as np

#: `function(func, args, kwargs)` runs a NumPy function, an unbound ndarray method, or `operator.getitem`.
#: A fourth argument is something quicker than `func` to call on small ndarrays.
function: Callable[..., Any]
#: `create(like, func, args, kwargs)` is the same, for a call that may have come through `like=`.
create: Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]
#: `ufunc(ufunc, method, inputs, kwargs)` is `__array_ufunc__`.
ufunc: Callable[[np.ufunc, str, tuple[Any, ...], dict[str, Any]], Any]
#: `operate(ufunc, inputs)` is a plain call with no keywords, which is what an operator makes.
operate: Callable[[np.ufunc, tuple[Any, ...]], Any]
#: `backward(output, gradient, retain_graph)`.
backward: Callable[[Any, Any, bool], None]
#: `zero_gradient(step)` is a gradient of zero for a step of the tape.
zero_gradient: Callable[[Any], Any]
#: `gt.topk`.
topk: Callable[..., Any]
