"""`scipy.fft`. The Fourier, cosine and sine transforms are ours, and the rest is SciPy's own.

Like `gputensor.fft`, this module is also a back end for `scipy.fft.set_backend`.
"""

import functools as _functools
import typing as _typing

import numpy as _np
import scipy.fft as _scipy

from gputensor.core.config import config as _config
from gputensor.core.dtypes import transform_dtype as _transform_dtype
from gputensor.core.errors import NoKernel as _NoKernel
from gputensor.dispatch.operands import as_tensor as _as_tensor
from gputensor.fft import __ua_domain__ as __ua_domain__
from gputensor.namespace import scipy_fft as _back_end
from gputensor.namespace.scipy_fft import __ua_function__ as __ua_function__
from gputensor.scipy import _mirroring

if _typing.TYPE_CHECKING:
    from scipy.fft import *  # noqa: F403

# SciPy's time for each element, in nanoseconds: for one long line, and for many, which it takes as vectors.
_ONE_LINE, _MANY_LINES = 12, 2


def _cost(x: _typing.Any, *_: _typing.Any, **__: _typing.Any) -> float:
    """A small transform counts as its size, since we would only leave it to NumPy."""
    size = _np.size(x)
    return size if size < _config.min_device_size else size * (_ONE_LINE if _np.ndim(x) == 1 else _MANY_LINES)


def _transform(name: str, /, *args: _typing.Any, **kwargs: _typing.Any) -> _typing.Any:
    given = _back_end.arguments_of(getattr(_scipy, name), args, kwargs)
    x = _as_tensor(next(iter(given.values())))
    if (transform := _back_end.planned(name, x, given)) is None:
        raise _NoKernel
    return _back_end.in_c_order(transform(_as_tensor(x, _transform_dtype(x.dtype))))


for _name in _back_end.NAMES:
    _least = _back_end.least_on_cpu(_name)
    _mirroring.implements(getattr(_scipy, _name), cost=_cost, compiles=6, by_shape=True, least_on_cpu=_least)(
        _functools.partial(_transform, _name)
    )
_mirroring.implements(_scipy.fftshift, cost=1)(_np.fft.fftshift)
_mirroring.implements(_scipy.ifftshift, cost=1)(_np.fft.ifftshift)
_mirroring.mirror(__name__, _scipy)
