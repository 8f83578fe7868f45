"""`cg`, `bicgstab` and `gmres`: Krylov methods for square systems.

They follow Barrett and others, "Templates for the solution of linear systems" (1994), as SciPy's do, and have
SciPy's tests for stopping and for breakdown.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse.linalg as theirs

from gputensor.core.dtypes import FLOAT64, DType
from gputensor.core.errors import NoKernel
from gputensor.dispatch.operands import as_tensor
from gputensor.scipy._mirroring import Declined, call_back, implements
from gputensor.scipy.sparse.linalg._operators import shape_and_dtype
from gputensor.scipy.sparse.linalg._steps import (
    Setting,
    combination,
    cost_of,
    inner,
    norm,
    overlaps,
    read,
    squared_norm,
)

Callback = Callable[[Any], Any] | None

_USUAL_RESTART = 20
# A solve that is given a start is most often one step of a simulation, and soon over.
_ITERATIONS_FROM_A_GUESS = 20
# A vector's squared length follows from the overlaps, with no second wait, if this share of it is left.
_LEAST_REMAINDER = 2.0**-8
# What `info` says when a method breaks down: the two residuals are orthogonal, or a step has no length.
_ORTHOGONAL, _STALLED = -10, -11


def _floating(dtype: DType) -> DType:
    return dtype if dtype.char in "fdFD" else FLOAT64


class _System(Setting):
    """A solver's arguments, checked. `begin` then puts them on the device."""

    def __init__(self, A: Any, b: Any, x0: Any, M: Any, atol: Any, maxiter: Any) -> None:
        (self.size, width), dtype = shape_and_dtype(A)
        self._given, known = (A, b, x0, M), as_tensor(b)
        shapes = ((width,), (width, 1))
        has_start = x0 is None or (x0 == "Mb" if isinstance(x0, str) else np.shape(x0) in shapes)
        has_preconditioner = (
            not hasattr(A, "psolve") if M is None else shape_and_dtype(M)[0] == (width, width)
        )
        self.limit = 10 * width if maxiter is None else maxiter
        if not (self.size == width > 0 and known.shape in shapes and has_start and has_preconditioner):
            raise NoKernel
        if atol is None or isinstance(atol, str) or atol < 0 or self.limit < 1:
            raise NoKernel
        super().__init__([A, M], [b, x0], np.promote_types(_floating(dtype), _floating(known.dtype)))

    def begin(self, rtol: Any, atol: Any) -> bool:
        """Set `b`, the iterate `x`, its residual `r`, and the `goal` for that, unless `b` is zero."""
        A, b, x0, M = self._given
        self.b = self.vector(b)
        self.b_norm = norm(self.b)
        if self.b_norm == 0:
            return False
        self.goal = max(float(atol), float(rtol) * float(self.b_norm))
        self.multiply = self.action(A).forward
        self.precondition = (lambda x: x) if M is None else self.action(M).forward
        if x0 is None:
            self.x, self.r = self.zeros(self.size), self.b.copy()
        else:
            self.x = self.vector(self.precondition(self.b.copy()) if isinstance(x0, str) else x0)
            self.r = self.b - self.multiply(self.x) if self.x.any() else self.b.copy()
        return True


def _likely_limit(limit: Any, x0: Any) -> Any:
    return limit if x0 is None else min(limit or _ITERATIONS_FROM_A_GUESS, _ITERATIONS_FROM_A_GUESS)


def _cost(passes: int, products: int) -> Callable[..., float]:
    def cost(
        A: Any,
        b: Any,
        x0: Any = None,
        *,
        maxiter: Any = None,
        M: Any = None,
        callback: Callback = None,
        **_: Any,
    ) -> float:
        return cost_of(A, passes, products, _likely_limit(maxiter, x0), M, callback)

    return cost


@implements(theirs.cg, cost=_cost(9, 1), compiles=8)
def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    maxiter: Any = None,
    M: Any = None,
    callback: Callback = None,
) -> Any:
    """Conjugate gradients. An iteration waits once, for the norm of the residual."""
    system = _System(A, b, x0, M, atol, maxiter)
    if system.may_miss_changes(callback) or system.is_for_scipy():
        return Declined.SMALL
    if not system.begin(rtol, atol):
        return system.b, 0
    x, r, direction, last_rho = system.x, system.r, None, None
    for _ in range(system.limit):
        square = squared_norm(r)
        if np.sqrt(last := read(square)[0]) < system.goal:
            return x, 0
        z = system.precondition(r)
        rho = last if M is None else inner(r, z)
        direction = z.copy() if direction is None else z + (rho / last_rho) * direction
        image = system.multiply(direction)
        step = rho / inner(direction, image)
        x += step * direction
        r -= step * image
        last_rho = rho
        if callback:
            system.told(callback, x)
    return x, system.limit


@implements(theirs.bicgstab, cost=_cost(20, 2), compiles=10)
def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    maxiter: Any = None,
    M: Any = None,
    callback: Callback = None,
) -> Any:
    """Van der Vorst's stabilised biconjugate gradients. An iteration waits twice, once for each product."""
    system = _System(A, b, x0, M, atol, maxiter)
    if system.may_miss_changes(callback) or system.is_for_scipy():
        return Declined.SMALL
    if not system.begin(rtol, atol):
        return system.b, 0
    x, r, shadow, tiny = system.x, system.r, system.r.copy(), np.finfo(system.dtype).eps ** 2
    direction, image, last_rho, alpha, smoothing = None, None, None, None, system.zeros(1) + 1
    for _ in range(system.limit):
        square, rho, omega = read(squared_norm(r), inner(shadow, r), smoothing)
        if np.sqrt(square.real) < system.goal:
            return x, 0
        if abs(rho) < tiny or abs(omega) < tiny:
            return x, _ORTHOGONAL if abs(rho) < tiny else _STALLED
        if direction is None:
            direction = r.copy()
        else:
            direction = (direction - omega * image) * (rho / last_rho * (alpha / omega)) + r
        first_step = system.precondition(direction)
        image = system.multiply(first_step)
        slope = inner(shadow, image)
        r -= (rho / np.where(slope == 0, 1, slope)) * image
        slope, square = read(slope, squared_norm(r))
        if slope == 0:
            return x, _STALLED
        alpha, last_rho = rho / slope, rho
        if np.sqrt(square.real) < system.goal:
            x += alpha * first_step
            return x, 0
        second_step = system.precondition(r)
        second_image = system.multiply(second_step)
        smoothing = inner(second_image, r) / squared_norm(second_image)
        x += alpha * first_step + smoothing * second_step
        r -= smoothing * second_image
        if callback:
            system.told(callback, x)
    return x, system.limit


class _Arnoldi:
    """An orthonormal basis of a Krylov space, and the least-squares problem over it, kept triangular.

    Modified Gram-Schmidt would take two passes for each vector of the basis. This is its form with two passes
    in all, from Swirydowicz and others, "Low synchronization Gram-Schmidt and generalized minimal residual
    algorithms" (2021): the overlaps are all taken at once, and corrected by the basis's own on the host.
    """

    def __init__(self, system: _System, length: int) -> None:
        self._system, self.basis = system, system.empty(length + 1, system.size)
        # The basis's own overlaps, and the inverse of their lower triangle.
        self._gram, self._inverse, self._triangle = np.zeros((3, length + 1, length + 1), system.dtype)
        self._rotate = scipy.linalg.get_lapack_funcs("lartg", dtype=system.dtype)

    def start(self, residual: Any) -> None:
        length = norm(residual)
        self.basis[0] = residual * (1 / length)
        self._rotations: list[tuple[Any, Any]] = []
        self._right = [self._system.dtype.type(length)]

    def _orthonormalise(self, count: int) -> tuple[Any, Any]:
        """Take the first `count` vectors out of the next, and scale it.

        Returns their weights, and the length that it had left: 0 if that is rounding error.
        """
        basis, last = self.basis[: count + 1], count - 1
        found = read(overlaps(basis, basis[last:]))
        gram, inverse, parts = self._gram[:count, :count], self._inverse[:count, :count], found[:count, 1]
        gram[:, last], gram[last] = found[:count, 0], found[:count, 0].conj()
        own_square = gram[last, last].real
        inverse[last, :last] = gram[last, :last] @ inverse[:last, :last] / -own_square
        inverse[last, last] = 1 / own_square
        weights, before = inverse @ parts, found[count, 1].real
        after = before + np.vdot(weights, gram @ weights - 2 * parts).real
        if after > before * _LEAST_REMAINDER:
            length = np.sqrt(after)
            basis[count] = combination(np.append(-weights, gram.dtype.type(1)) / length, basis)
            return weights, length
        basis[count] -= combination(weights, basis[:count])
        if (length := norm(basis[count])) <= np.finfo(gram.dtype).eps * np.sqrt(before):
            return weights, 0
        basis[count] *= 1 / length
        return weights, length

    def extend(self) -> tuple[Any, bool]:
        """Add a vector. Returns the norm of the least residual, and whether the space can grow no further."""
        system, count = self._system, len(self._right)
        self.basis[count] = system.precondition(system.multiply(self.basis[count - 1]))
        weights, length = self._orthonormalise(count)
        column = weights.tolist()
        for k, (cosine, sine) in enumerate(self._rotations):
            upper, lower = column[k : k + 2]
            column[k : k + 2] = cosine * upper + sine * lower, cosine * lower - sine.conjugate() * upper
        cosine, sine, column[-1] = self._rotate(column[-1], length)
        self._rotations.append((cosine, sine))
        self._triangle[:count, count - 1] = column
        self._right[-1:] = cosine * self._right[-1], -np.conj(sine) * self._right[-1]
        return abs(self._right[-1]), not length

    def correction(self) -> Any:
        """The vector in the space that leaves the least residual."""
        count = len(self._rotations)
        triangle, right = self._triangle[:count, :count], np.array(self._right[:count], self._system.dtype)
        if triangle[-1, -1] == 0:  # the matrix is singular, and the last vector is of no use
            triangle[-1, -1], right[-1] = 1, 0
        return combination(
            scipy.linalg.solve_triangular(triangle, right, check_finite=False), self.basis[:count]
        )


def _gmres_cost(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    restart: Any = None,
    maxiter: Any = None,
    M: Any = None,
    callback: Callback = None,
    **__: Any,
) -> float:
    length = restart or _USUAL_RESTART
    return cost_of(A, 6 + 2 * length, 1, _likely_limit(maxiter and maxiter * length, x0), M, callback)


@implements(theirs.gmres, cost=_gmres_cost, compiles=10)
def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    restart: Any = None,
    maxiter: Any = None,
    M: Any = None,
    callback: Callback = None,
    callback_type: Any = None,
) -> Any:
    """Saad and Schultz's method, restarted, and preconditioned on the left. Most iterations wait once."""
    system = _System(A, b, x0, M, atol, maxiter)
    length = min(_USUAL_RESTART if restart is None else restart, system.size)
    # A callback of no stated type is deprecated, and SciPy says so.
    if callback_type not in ("x", "pr_norm", "legacy", None if callback is None else "x") or length < 1:
        raise NoKernel
    if system.may_miss_changes(callback) or system.is_for_scipy():
        return Declined.SMALL
    if not system.begin(rtol, atol):
        return system.b, 0
    x, r, goal, b_norm = system.x, system.r, system.goal, system.b_norm
    # A cycle sees only the preconditioned residual, so the goal for that is adjusted after each one.
    inner_goal, margin = norm(system.precondition(system.b)) * min(1.0, goal / b_norm), 1.0
    if norm(r) < goal:
        return x, 0
    counts_steps = callback is not None and callback_type == "legacy"
    space, steps = _Arnoldi(system, length), 0
    for _ in range(system.limit):
        space.start(system.precondition(r))
        for _ in range(min(length, system.limit - steps) if counts_steps else length):
            estimate, is_complete = space.extend()
            steps += 1
            if callback is not None and callback_type != "x":
                call_back(callback, estimate / b_norm)
            if estimate <= inner_goal or is_complete:
                break
        x += space.correction()
        r = system.b - system.multiply(x)
        r_norm = norm(r)
        if callback is not None and callback_type == "x":
            system.told(callback, x)
        if r_norm <= goal or is_complete or (counts_steps and steps == system.limit):
            break
        margin = (
            max(np.finfo(system.dtype).eps, margin / 4) if estimate <= inner_goal else min(1.0, 1.5 * margin)
        )
        inner_goal = estimate * min(margin, goal / r_norm)
    return x, 0 if r_norm <= goal else system.limit
