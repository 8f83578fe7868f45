"""What the solvers share: deciding whether to run, and the operations on vectors that they are made of."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from gputensor.autograd.algebra import conj
from gputensor.autograd.rules import is_tracked
from gputensor.core.config import config
from gputensor.core.device import BEST, Device, requested
from gputensor.core.dtypes import FLOAT16, SUPPORTED, DType
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import as_tensor, home_of, own
from gputensor.engine import graph, hosted, savings, thrift
from gputensor.engine.marks import as_drop_in
from gputensor.engine.route import least_large_size, route
from gputensor.functions.creation.conversion import array
from gputensor.functions.linalg.contraction import contract
from gputensor.scipy._mirroring import call_back
from gputensor.scipy.sparse._bridge import Bridged, is_scipy_nearer
from gputensor.scipy.sparse.linalg._operators import Action, LinearOperator, action_of, leaves_of
from gputensor.tensor.buffer import TensorBuffer

# SciPy's time for each stored value in a product, and for each element in a pass over a vector, in ns.
_TERM, _ELEMENT = 1.0, 0.7
# An iteration of ours spends about half this many ns in Python and in waits, so a briefer one is SciPy's.
_LEAST_ITERATION = 3e5
# Nothing says how many iterations a call will take. Few that are worth running take fewer.
_USUAL_ITERATIONS = 100
# On a CPU, an iteration's launches and waits take half a millisecond. To repay that, the vectors must have so
# many times the least large size, or the matrix so many.
_CPU_ELEMENTS, _CPU_TERMS = 2, 32


def _terms(leaf: Any) -> int:
    is_matrix = isinstance(leaf, (TensorBuffer, np.ndarray)) or scipy.sparse.issparse(leaf)
    return int(leaf.size if is_matrix else max(leaf.shape))


def _leaves_of_all(operators: list[Any]) -> list[Any]:
    return [leaf for each in operators if each is not None for leaf in leaves_of(each)]


def _gains_on_cpu(leaves: list[Any]) -> bool:
    """Not if an iteration is too brief, or is mostly BLAS or Python."""
    has_kernels = all(scipy.sparse.issparse(each) or isinstance(each, LinearOperator) for each in leaves)
    length, terms = max(leaves[0].shape), sum(map(_terms, leaves))
    return has_kernels and max(length // _CPU_ELEMENTS, terms // _CPU_TERMS) >= config.min_device_size


def _is_uploaded(leaves: list[Any]) -> bool:
    """Whether a solver works on its own copy of one of these."""
    theirs = [each for each in leaves if not isinstance(each, Bridged)]
    return any(isinstance(each, np.ndarray) or scipy.sparse.issparse(each) for each in theirs)


def cost_of(
    operator: Any, passes: float, products: int, limit: Any, preconditioner: Any = None, callback: Any = None
) -> float:
    """SciPy's time for `limit` iterations or None, each with so many passes over vectors and products.

    A solve that SciPy will keep counts for nothing under thrift, so that it starts no driver.
    """
    leaves = _leaves_of_all([operator, preconditioner])
    if thrift.is_in_force() and not (savings.MAY_HAVE_GPU or _gains_on_cpu(leaves)):
        return 0
    if thrift.is_in_force() and callback is not None and _is_uploaded(leaves):  # see `may_miss_changes`
        return 0
    terms = sum(map(_terms, leaves))
    iteration = terms * products * _TERM + max(operator.shape) * passes * _ELEMENT
    return (
        0 if iteration < _LEAST_ITERATION else iteration * min(limit or _USUAL_ITERATIONS, _USUAL_ITERATIONS)
    )


class Setting:
    """Where one call of a solver works."""

    def __init__(self, operators: list[Any], vectors: list[Any], dtype: DType) -> None:
        self._leaves = _leaves_of_all(operators)
        held = [vars(each) if isinstance(each, Bridged) else each for each in self._leaves]
        self._arrays = [each for each in hosted.arrays_in([held, vectors]) if isinstance(each, TensorBuffer)]
        dtypes = {dtype, *(np.dtype(getattr(each, "dtype", None)) for each in self._leaves)}
        if is_tracked(*self._arrays) or not dtypes <= {*SUPPORTED} - {FLOAT16}:
            raise NoKernel
        self.home: Device | None = home_of(*self._arrays) if self._arrays else requested()
        self.dtype = dtype
        self._is_drop_in = all(each._is_drop_in for each in self._arrays)

    def is_for_scipy(self) -> bool:
        """Whether the work is for the host, or for a CPU on which it would not gain."""
        views, work = [each._view for each in self._arrays], least_large_size()
        if route(views, work, self.home, self.dtype).device.kind == "host":
            return True
        return not _gains_on_cpu(self._leaves) and is_scipy_nearer(self._arrays, work, self.home)

    def action(self, operator: Any) -> Action:
        return action_of(operator, self.home or BEST)

    def vector(self, values: Any, dtype: DType | None = None) -> Any:
        """A new vector of ours, without the drop-in's mark, which would make each scalar a wait."""
        if not isinstance(values, TensorBuffer):
            values = array(as_tensor(values).download(), device=self.home or BEST, requires_grad=False)
        return own(graph.copy(as_tensor(values, dtype or self.dtype)._view, home=self.home)).reshape(-1)

    def zeros(self, *shape: int, dtype: DType | None = None) -> Any:
        return own(graph.fill((dtype or self.dtype).type(0), shape, self.home))

    def empty(self, *shape: int) -> Any:
        return own(graph.empty(shape, self.dtype, self.home))

    def is_for_numpy_program(self) -> bool:
        """Whether the caller was written for NumPy, and has not asked for kernels at every size."""
        return config.min_device_size > 0 and self._is_drop_in

    def may_miss_changes(self, callback: Any) -> bool:
        """Whether an unedited program's callback could change a matrix of which we would use a copy."""
        return callback is not None and self.is_for_numpy_program() and _is_uploaded(self._leaves)

    def told(self, callback: Callable[[Any], Any], x: Any) -> None:
        """Show a callback the iterate, which has the drop-in's mark if the operands have."""
        shown = own(x._view)
        call_back(callback, as_drop_in(shown) if self._is_drop_in else shown)


def inner(a: Any, b: Any) -> Any:
    """`vdot(a, b)`, as a vector of one element that stays on the device."""
    return np.sum(conj(a) * b, keepdims=True)


def squared_norm(a: Any) -> Any:
    return np.sum(a.real * a.real + a.imag * a.imag if a.dtype.kind == "c" else a * a, keepdims=True)


def read(*vectors: Any) -> Any:
    """Short vectors, joined in an ndarray. This is a solver's one way to wait for the device."""
    return as_tensor(vectors[0] if len(vectors) == 1 else np.concatenate(vectors)).download()


def norm(a: Any) -> Any:
    return np.sqrt(read(squared_norm(a))[0])


# On a CPU, `@` would give these two to BLAS, whose threads then spin while our kernels need the cores.


def overlaps(basis: Any, vectors: Any) -> Any:
    """The inner product of each row of `basis` with a vector, or with each row of `vectors`."""
    labels = ("k", "n") if vectors.ndim == 2 else ("n",)
    return conj(contract(basis, ("j", "n"), conj(vectors), labels, ("j", *labels[:-1]), basis.dtype))


def combination(weights: Any, basis: Any) -> Any:
    """The sum of the rows of `basis` with these weights."""
    return contract(as_tensor(weights), ("j",), basis, ("j", "n"), ("n",), basis.dtype)
