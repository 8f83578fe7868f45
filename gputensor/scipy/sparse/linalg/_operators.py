"""Our `LinearOperator`, and whatever a solver is given as a pair of functions of our arrays."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.linalg as theirs

from gputensor.autograd.algebra import conj
from gputensor.core.device import DeviceLike, requested, resolve, use_device
from gputensor.core.errors import NoKernel
from gputensor.dispatch.fallback import fall_back
from gputensor.dispatch.operands import as_tensor, device_of
from gputensor.functions.creation.conversion import array
from gputensor.scipy._mirroring import implements
from gputensor.scipy.sparse._bridge import OURS, Bridged
from gputensor.scipy.sparse._products import product
from gputensor.tensor.buffer import TensorBuffer

Function = Callable[[Any], Any]

# SciPy's classes of operators that are made of others, which they list in `args`.
_ONE = theirs.aslinearoperator(np.ones((1, 1)))
_MATRIX, _MATRIX_ADJOINT, _TRANSPOSE, _ADJOINT = map(type, (_ONE, _ONE.H, _ONE.T, _ONE.T.H))
_SUM, _PRODUCT, _SCALED, _POWER = map(type, (_ONE + _ONE, _ONE @ _ONE, 2 * _ONE, _ONE**2))
_COMPOSITES = (_MATRIX, _MATRIX_ADJOINT, _TRANSPOSE, _ADJOINT, _SUM, _PRODUCT, _SCALED, _POWER)


class Action(NamedTuple):
    """An operator and its adjoint, for vectors or matrices of ours. A result may be the operand itself."""

    forward: Function
    adjoint: Function


def leaves_of(operator: Any) -> Iterator[Any]:
    """The matrices, arrays and opaque operators that an operator is made of."""
    if type(operator) in (*_COMPOSITES, _Composite):
        for each in operator.args:
            yield from () if np.isscalar(each) else leaves_of(each)
    else:
        yield operator


def _of_sparse(matrix: Any, device: Any) -> Action:
    """The matrix is uploaded, checked and put in rows when that is first needed, and so is its transpose."""
    if isinstance(matrix, Bridged) and not matrix._is_regular():
        return Action(matrix.dot, lambda x: conj(matrix.T.dot(conj(x))))

    @functools.cache
    def ours() -> Any:
        if isinstance(matrix, Bridged):
            return matrix
        usual = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
        with use_device(resolve(requested(device))):
            return OURS[getattr(scipy.sparse, f"{usual.format}_array")](usual)

    rows, columns = functools.cache(lambda: ours()._in_rows()), functools.cache(lambda: ours().T._in_rows())
    return Action(lambda x: product(rows(), x), lambda x: conj(product(columns(), conj(x))))


def _through_host(vector: Function, matrix: Function, x: Any) -> Any:
    result = (vector if x.ndim == 1 else matrix)(x.download())
    return array(np.asarray(result), device=device_of(x), requires_grad=False)


def _repeated(function: Function, times: int, x: Any) -> Any:
    return functools.reduce(lambda y, _: function(y), range(times), x.copy())


def _of_composite(operator: Any, device: DeviceLike) -> Action:
    kind, (first, *others) = type(operator), operator.args
    a = action_of(first, device)
    if kind in (_ADJOINT, _MATRIX_ADJOINT):
        return Action(a.adjoint, a.forward)
    if kind is _TRANSPOSE:
        return Action(lambda x: conj(a.adjoint(conj(x))), lambda x: conj(a.forward(conj(x))))
    if kind is _SCALED:
        return Action(lambda x: others[0] * a.forward(x), lambda x: np.conj(others[0]) * a.adjoint(x))
    if kind is _POWER:
        return Action(*(functools.partial(_repeated, each, others[0]) for each in a))
    if kind is _MATRIX:
        return a
    b = action_of(others[0], device)
    if kind is _SUM:
        return Action(lambda x: a.forward(x) + b.forward(x), lambda x: a.adjoint(x) + b.adjoint(x))
    return Action(lambda x: a.forward(b.forward(x)), lambda x: b.adjoint(a.adjoint(x)))


def action_of(operator: Any, device: DeviceLike) -> Action:
    """What an operator does. One of SciPy's that is made of Python functions gives those real ndarrays."""
    if type(operator) in _COMPOSITES:
        return _of_composite(operator, device)
    if type(operator) is _Composite:
        return action_of(operator.args[0], device)
    if isinstance(operator, LinearOperator):
        return Action(
            lambda x: operator.matvec(x) if x.ndim == 1 else operator.matmat(x),
            lambda x: operator.rmatvec(x) if x.ndim == 1 else operator.rmatmat(x),
        )
    if scipy.sparse.issparse(operator):
        return _of_sparse(operator, device)
    if isinstance(operator, (TensorBuffer, np.ndarray)):
        is_ours = isinstance(operator, TensorBuffer)
        dense = functools.cache(lambda: operator if is_ours else array(np.asarray(operator), device=device))
        return Action(lambda x: dense() @ x, lambda x: conj(dense().T @ conj(x)))
    opaque = theirs.aslinearoperator(operator)
    return Action(
        functools.partial(_through_host, opaque.matvec, opaque.matmat),
        functools.partial(_through_host, opaque.rmatvec, opaque.rmatmat),
    )


def _composing(name: str) -> Any:
    """SciPy's method of this name, with a new operator as one of ours."""

    def method(self: Any, *args: Any) -> Any:
        result = getattr(theirs.LinearOperator, name)(self, *args)
        return _Composite(result) if type(result) in _COMPOSITES else result

    return functools.wraps(getattr(theirs.LinearOperator, name))(method)


@implements(theirs.LinearOperator)
class LinearOperator(theirs.LinearOperator):  # type: ignore[misc]
    """SciPy's `LinearOperator`, but given one of our arrays it hands that on, and returns one of ours."""

    __module__ = "gputensor.scipy.sparse.linalg"

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__new__(_OfFunctions if cls is LinearOperator else cls)

    def _applied(self, name: str, x: Any, shape: tuple[int, int]) -> Any:
        if not isinstance(x, TensorBuffer):
            return getattr(super(), name)(x)
        is_vector = name.endswith("vec")
        if not is_vector and x.ndim != 2:
            raise ValueError(f"expected 2-d ndarray or matrix, not {x.ndim}-d")
        if x.shape not in ((shape[1],), (shape[1], 1 if is_vector else x.shape[-1])):
            raise ValueError(f"dimension mismatch: {self.shape}, {x.shape}")
        result = getattr(self, f"_{name}")(x)
        if not isinstance(result, TensorBuffer):
            result = array(np.asarray(result), device=device_of(x), requires_grad=False)
        return result.reshape(shape[0], *x.shape[1:]) if is_vector else result

    def matvec(self, x: Any) -> Any:
        return self._applied("matvec", x, self.shape)

    def matmat(self, X: Any) -> Any:
        return self._applied("matmat", X, self.shape)

    def rmatvec(self, x: Any) -> Any:
        return self._applied("rmatvec", x, self.shape[::-1])

    def rmatmat(self, X: Any) -> Any:
        return self._applied("rmatmat", X, self.shape[::-1])

    def dot(self, x: Any) -> Any:
        if not isinstance(x, TensorBuffer) or not x.ndim:
            return self._dot(x.item() if isinstance(x, TensorBuffer) else x)
        return self.matvec(x) if x.shape[1:] in ((), (1,)) else self.matmat(x)

    def __rmul__(self, x: Any) -> Any:
        if not isinstance(x, TensorBuffer) or not x.ndim:
            return self._reflected_dot(x.item() if isinstance(x, TensorBuffer) else x)
        return self.T.dot(x.T).T

    _dot, _reflected_dot = _composing("dot"), _composing("__rmul__")
    __add__, __neg__, __pow__, __truediv__ = map(_composing, ("__add__", "__neg__", "__pow__", "__truediv__"))
    adjoint, transpose = _composing("adjoint"), _composing("transpose")
    H, T = property(adjoint), property(transpose)


class _OfFunctions(LinearOperator):
    """What `LinearOperator(shape, matvec, ...)` makes."""

    def __init__(
        self,
        shape: Any,
        matvec: Any,
        rmatvec: Any = None,
        matmat: Any = None,
        dtype: Any = None,
        rmatmat: Any = None,
    ) -> None:
        super().__init__(dtype, shape)
        self._functions = {"matvec": matvec, "rmatvec": rmatvec, "matmat": matmat, "rmatmat": rmatmat}
        self.args, self._needing_ndarrays = (), set[str]()
        self._init_dtype()

    def __reduce__(self) -> tuple[Any, ...]:
        matvec, rmatvec, matmat, rmatmat = self._functions.values()
        return LinearOperator, (self.shape, matvec, rmatvec, matmat, self.dtype, rmatmat)

    def _call(self, name: str, x: Any) -> Any:
        """Compiled code, such as SuperLU's `solve`, may refuse our arrays. It then gets ndarrays."""
        if (function := self._functions[name]) is None:
            if name.endswith("vec"):
                raise NotImplementedError(f"{name} is not defined")
            return getattr(super(), f"_{name}")(x)
        if name not in self._needing_ndarrays:
            try:
                return function(x)
            except TypeError:
                if not isinstance(x, TensorBuffer):
                    raise
        result = fall_back(f"LinearOperator.{name}", lambda given: np.array(function(given)), (x,), {})
        self._needing_ndarrays.add(name)
        return result

    def _matvec(self, x: Any) -> Any:
        return self._call("matvec", x)

    def _rmatvec(self, x: Any) -> Any:
        return self._call("rmatvec", x)

    def _matmat(self, x: Any) -> Any:
        return self._call("matmat", x)

    def _rmatmat(self, x: Any) -> Any:
        return self._call("rmatmat", x)


class _Composite(LinearOperator):
    """A matrix of ours, or one of SciPy's sums, products and the like, which would convert to ndarrays."""

    def __init__(self, operator: Any) -> None:
        super().__init__(operator.dtype, operator.shape)
        self.args = (operator,)

    def __reduce__(self) -> tuple[Any, ...]:
        return aslinearoperator, self.args

    def _apply(self, direction: str, x: Any) -> Any:
        if isinstance(x, TensorBuffer):
            return getattr(action_of(self, device_of(x)), direction)(x)
        return self._apply(direction, as_tensor(np.asarray(x))).download()

    def _matvec(self, x: Any) -> Any:
        return self._apply("forward", x.reshape(-1))

    def _rmatvec(self, x: Any) -> Any:
        return self._apply("adjoint", x.reshape(-1))

    def _matmat(self, x: Any) -> Any:
        return self._apply("forward", x)

    def _rmatmat(self, x: Any) -> Any:
        return self._apply("adjoint", x)


def aslinearoperator(A: Any) -> Any:
    """`A` as a `LinearOperator`: one of ours if it is made of anything of ours, and otherwise SciPy's."""
    if isinstance(A, TensorBuffer) and A.ndim > 2:
        raise ValueError("array must have ndim <= 2")
    if isinstance(A, (TensorBuffer, Bridged)):
        return _Composite(np.atleast_2d(A) if isinstance(A, TensorBuffer) else A)
    has_ours = type(A) in _COMPOSITES and any(
        isinstance(each, (TensorBuffer, Bridged, LinearOperator)) for each in leaves_of(A)
    )
    return _Composite(A) if has_ours else theirs.aslinearoperator(A)


aslinearoperator.__module__ = LinearOperator.__module__


def shape_and_dtype(operator: Any) -> tuple[tuple[int, int], Any]:
    """Those of a solver's operator, which must state them."""
    shape, dtype = getattr(operator, "shape", None), getattr(operator, "dtype", None)
    is_known = isinstance(operator, (TensorBuffer, np.ndarray)) or scipy.sparse.issparse(operator)
    if dtype is None or shape is None or len(shape) != 2 or not (is_known or hasattr(operator, "matvec")):
        raise NoKernel
    return (int(shape[0]), int(shape[1])), np.dtype(dtype)
