"""The distributions of `DeviceGenerator`, each a formula over the basic variates of a `Draw`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from gputensor.core.dtypes import FLOAT32, FLOAT64, INT64, DType
from gputensor.core.errors import NoKernel
from gputensor.core.rounding import power_above
from gputensor.dispatch.fallback import fall_back
from gputensor.dispatch.operands import ArrayLike, Out, as_tensor, own
from gputensor.dispatch.results import check_writeable
from gputensor.engine import graph
from gputensor.functions.random.stream import Draw, Parameter, Stream, computed, shape_of
from gputensor.tensor.buffer import TensorBuffer

_LARGEST_COUNT = np.nextafter(2.0**63, 0)


@cache
def judge() -> "np.random.Generator":
    """NumPy's generator, which is asked only whether parameters are valid, and raises its own errors."""
    return np.random.default_rng(0)


def numbers(value: ArrayLike, dtype: DType | None = FLOAT64) -> Parameter:
    """A parameter as a TensorBuffer, or as a NumPy scalar if it has no axes."""
    if type(value) in (int, float) and dtype is FLOAT64:
        return np.float64(value)
    try:
        tensor = as_tensor(value)
    except NoKernel:
        raise TypeError(f"a parameter of a distribution must be a number or numbers, not {value!r}") from None
    if dtype is not None and not np.can_cast(tensor.dtype, dtype, "same_kind"):
        raise TypeError(f"Cannot cast a parameter from {tensor.dtype!r} to {dtype!r}")
    tensor = as_tensor(tensor, dtype)
    return tensor if tensor.ndim else tensor.download()[()]


def _check(name: str, *parameters: Parameter) -> None:
    """Each parameter must lie in an interval, so its extremes stand for it."""
    if all(each.ndim == 0 for each in parameters):
        getattr(judge(), name)(*parameters, size=0)
    elif all(each.size for each in parameters):
        for extreme in (np.min, np.max):
            getattr(judge(), name)(*(np.asarray(extreme(each))[()] for each in parameters), size=0)


def _floats(dtype: Any, size: Any, out: Out) -> tuple[DType, Any]:
    """The dtype and the size of a method that takes `dtype` and `out`."""
    dtype = np.dtype(dtype)
    if dtype not in (FLOAT32, FLOAT64):
        raise TypeError(f"Unsupported dtype {dtype!r}; expected float32 or float64")
    if out is None:
        return dtype, size
    if not isinstance(out, (TensorBuffer, np.ndarray)) or out.dtype != dtype:
        raise TypeError(f"out must be an array of {dtype}, the dtype that was asked for")
    check_writeable(out, "out")
    if size is not None and shape_of(size) != out.shape:
        raise ValueError("size must match out.shape when used together")
    return dtype, out.shape


class Distributions:
    """The methods of NumPy's `Generator` that draw from a named distribution."""

    _stream: Stream

    @contextmanager
    def _drawing(self, name: str | None, size: Any, *given: ArrayLike) -> Iterator[tuple[Any, ...]]:
        """A `Draw` and its parameters, checked as those of NumPy's method `name`."""
        parameters = [numbers(each) for each in given]
        if name is not None:
            _check(name, *parameters)
        with np.errstate(all="ignore"):
            yield self._stream._draw(size, *parameters), *parameters

    def _filling(self, size: Any, dtype: Any, out: Out, *parameters: Parameter) -> tuple[Draw, DType]:
        dtype, size = _floats(dtype, size, out)
        return self._stream._draw(size, *parameters, *([] if out is None else [out])), dtype

    def random(self, size: Any = None, dtype: Any = np.float64, out: Out = None) -> Any:
        """Uniform floats in [0, 1)."""
        draw, dtype = self._filling(size, dtype, out)
        return draw.finish(draw.uniform(dtype), out=out)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Out = None) -> Any:
        """Normal variates of mean 0 and variance 1."""
        draw, dtype = self._filling(size, dtype, out)
        return draw.finish(draw.normal(1, dtype), out=out)

    def standard_exponential(
        self, size: Any = None, dtype: Any = np.float64, method: str = "zig", out: Out = None
    ) -> Any:
        """Exponential variates of mean 1. Every `method` inverts the distribution function."""
        draw, dtype = self._filling(size, dtype, out)
        return draw.finish(draw.exponential(dtype), out=out)

    def standard_gamma(
        self, shape: ArrayLike, size: Any = None, dtype: Any = np.float64, out: Out = None
    ) -> Any:
        """Gamma variates of scale 1."""
        shape = numbers(shape)
        _check("standard_gamma", shape)
        draw, dtype = self._filling(size, dtype, out, shape)
        with np.errstate(all="ignore"):
            return draw.finish(draw.gamma(shape), dtype, out)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Any = None) -> Any:
        """Uniform floats in [low, high)."""
        with self._drawing(None, size, low, high) as (draw, low, high):
            _check("uniform", np.float64(0), high - low)
            return draw.finish(draw.uniform() * (high - low) + low)

    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Any = None) -> Any:
        """Normal variates of mean `loc` and standard deviation `scale`."""
        with self._drawing("normal", size, loc, scale) as (draw, loc, scale):
            return draw.finish(draw.normal(scale) + loc)

    def lognormal(self, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Any = None) -> Any:
        """Variates whose logarithm is normal."""
        with self._drawing("lognormal", size, mean, sigma) as (draw, mean, sigma):
            return draw.finish(np.exp(draw.normal(sigma) + mean))

    def exponential(self, scale: ArrayLike = 1.0, size: Any = None) -> Any:
        """Exponential variates of mean `scale`."""
        with self._drawing("exponential", size, scale) as (draw, scale):
            return draw.finish(draw.exponential() * scale)

    def gamma(self, shape: ArrayLike, scale: ArrayLike = 1.0, size: Any = None) -> Any:
        """Gamma variates."""
        with self._drawing("gamma", size, shape, scale) as (draw, shape, scale):
            return draw.finish(draw.gamma(shape) * scale)

    def beta(self, a: ArrayLike, b: ArrayLike, size: Any = None) -> Any:
        """Beta variates."""
        with self._drawing("beta", size, a, b) as (draw, a, b):
            if a.ndim or b.ndim or min(a, b) < 1:
                return draw.finish(1 / (1 + np.exp(draw.log_gamma(b) - draw.log_gamma(a))))
            return draw.finish(1 / (1 + draw.gamma(b) / draw.gamma(a)))

    def chisquare(self, df: ArrayLike, size: Any = None) -> Any:
        """Chi-square variates."""
        with self._drawing("chisquare", size, df) as (draw, df):
            return draw.finish(draw.chisquare(df))

    def noncentral_chisquare(self, df: ArrayLike, nonc: ArrayLike, size: Any = None) -> Any:
        """Noncentral chi-square variates."""
        with self._drawing("noncentral_chisquare", size, df, nonc) as (draw, df, nonc):
            return draw.finish(draw.chisquare(df, nonc))

    def f(self, dfnum: ArrayLike, dfden: ArrayLike, size: Any = None) -> Any:
        """Variates of Fisher's F."""
        with self._drawing("f", size, dfnum, dfden) as (draw, top, bottom):
            return draw.finish(draw.chisquare(top) * bottom / (draw.chisquare(bottom) * top))

    def noncentral_f(self, dfnum: ArrayLike, dfden: ArrayLike, nonc: ArrayLike, size: Any = None) -> Any:
        """Variates of the noncentral F."""
        with self._drawing("noncentral_f", size, dfnum, dfden, nonc) as (draw, top, bottom, nonc):
            return draw.finish(draw.chisquare(top, nonc) * bottom / (draw.chisquare(bottom) * top))

    def standard_t(self, df: ArrayLike, size: Any = None) -> Any:
        """Variates of Student's t."""
        with self._drawing("standard_t", size, df) as (draw, df):
            return draw.finish(draw.normal() / np.sqrt(draw.chisquare(df) / df))

    def standard_cauchy(self, size: Any = None) -> Any:
        """Cauchy variates of mode 0 and scale 1."""
        with self._drawing(None, size) as (draw,):
            return draw.finish(np.tan(np.pi * (draw.inside() - 0.5)))

    def laplace(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Any = None) -> Any:
        """Double exponential variates."""
        with self._drawing("laplace", size, loc, scale) as (draw, loc, scale):
            u = draw.inside()
            return draw.finish(np.copysign(np.log(2 * np.minimum(u, 1 - u)), u - 0.5) * scale + loc)

    def logistic(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Any = None) -> Any:
        """Logistic variates."""
        with self._drawing("logistic", size, loc, scale) as (draw, loc, scale):
            u = draw.inside()
            return draw.finish(np.log(u / (1 - u)) * scale + loc)

    def gumbel(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Any = None) -> Any:
        """Gumbel variates."""
        with self._drawing("gumbel", size, loc, scale) as (draw, loc, scale):
            return draw.finish(loc - np.log(draw.exponential()) * scale)

    def pareto(self, a: ArrayLike, size: Any = None) -> Any:
        """Lomax variates: Pareto's second kind."""
        with self._drawing("pareto", size, a) as (draw, a):
            return draw.finish(np.expm1(draw.exponential() / a))

    def power(self, a: ArrayLike, size: Any = None) -> Any:
        """Variates in [0, 1] whose density is a power."""
        with self._drawing("power", size, a) as (draw, a):
            return draw.finish(np.exp(draw.exponential() / -a))

    def rayleigh(self, scale: ArrayLike = 1.0, size: Any = None) -> Any:
        """Rayleigh variates."""
        with self._drawing("rayleigh", size, scale) as (draw, scale):
            return draw.finish(np.sqrt(2 * draw.exponential()) * scale)

    def weibull(self, a: ArrayLike, size: Any = None) -> Any:
        """Weibull variates of scale 1."""
        with self._drawing("weibull", size, a) as (draw, a):
            return draw.finish(np.where(a == 0, 0, draw.exponential() ** (1 / a)))

    def triangular(self, left: ArrayLike, mode: ArrayLike, right: ArrayLike, size: Any = None) -> Any:
        """Variates whose density is a triangle."""
        with self._drawing(None, size, left, mode, right) as (draw, left, mode, right):
            if np.any((left > mode) | (mode > right) | (left == right)):
                raise ValueError("a triangle needs left <= mode <= right, and left < right")
            base, u = right - left, draw.uniform()
            rising = left + np.sqrt(u * (base * (mode - left)))
            falling = right - np.sqrt((1 - u) * (base * (right - mode)))
            return draw.finish(np.where(u * base <= mode - left, rising, falling))

    def wald(self, mean: ArrayLike, scale: ArrayLike, size: Any = None) -> Any:
        """Inverse Gaussian variates, by the method of Michael, Schucany and Haas (1976)."""
        with self._drawing("wald", size, mean, scale) as (draw, mean, scale):
            y = draw.normal() ** 2 * (mean / (2 * scale))
            ratio = 1 + y + np.sqrt(y * (y + 2))
            return draw.finish(np.where(draw.uniform() * (1 + ratio) <= ratio, 1 / ratio, ratio) * mean)

    def poisson(self, lam: ArrayLike = 1.0, size: Any = None) -> Any:
        """Poisson counts."""
        with self._drawing("poisson", size, lam) as (draw, lam):
            return draw.finish(draw.poisson(lam), INT64)

    def binomial(self, n: ArrayLike, p: ArrayLike, size: Any = None) -> Any:
        """Successes in `n` trials."""
        n, p = numbers(int(n) if isinstance(n, float) else n, INT64), numbers(p)
        _check("binomial", n, p)
        draw = self._stream._draw(size, n, p)
        return draw.finish(draw.binomial(n, p))

    def negative_binomial(self, n: ArrayLike, p: ArrayLike, size: Any = None) -> Any:
        """Failures before success number `n`."""
        with self._drawing("negative_binomial", size, n, p) as (draw, n, p):
            counts = draw.poisson(draw.gamma(n) * ((1 - p) / p))
            return draw.finish(np.minimum(counts, _LARGEST_COUNT), INT64)

    def geometric(self, p: ArrayLike, size: Any = None) -> Any:
        """Trials up to and including the first success."""
        with self._drawing("geometric", size, p) as (draw, p):
            return draw.finish(np.clip(np.ceil(draw.exponential() / -np.log1p(-p)), 1, _LARGEST_COUNT), INT64)

    def logseries(self, p: ArrayLike, size: Any = None) -> Any:
        """Logarithmic series variates, as Kemp's (1981) mixture of geometric ones."""
        with self._drawing("logseries", size, p) as (draw, p):
            failure = -np.expm1(draw.inside() * np.log1p(-p))
            return draw.finish(np.floor(1 - draw.exponential() / np.log(failure)), INT64)

    def dirichlet(self, alpha: ArrayLike, size: Any = None) -> TensorBuffer:
        """Random shares of a whole, along a new last axis."""
        alpha = numbers(alpha)
        if alpha.ndim != 1 or not np.all(alpha >= 0):
            raise ValueError("alpha must be a vector of numbers that are not negative")
        with self._drawing(None, (*shape_of(size), alpha.size), alpha) as (draw, alpha):
            logs = computed(draw.log_gamma(alpha))
            shares = np.exp(logs - np.max(logs, -1, keepdims=True, initial=np.finfo(FLOAT64).min))
            return draw.finish(shares / np.maximum(np.sum(shares, -1, keepdims=True), 1))

    def multinomial(self, n: ArrayLike, pvals: ArrayLike, size: Any = None) -> TensorBuffer:
        """How often each outcome comes up in `n` trials, along a new last axis."""
        n, p = numbers(int(n) if isinstance(n, float) else n, INT64), numbers(pvals)
        if not p.ndim or not p.shape[-1]:
            raise ValueError("pvals must have at least 1 dimension, and the last must not be empty")
        rest = 1 - np.sum(p[..., :-1], -1, keepdims=True)
        if not np.all((p >= 0) & (p <= 1) & (rest >= -1e-12)) or np.any(n < 0):
            raise ValueError("pvals must be probabilities with sum(pvals[..., :-1]) <= 1, and n must be >= 0")
        draw, outcomes = self._stream._draw(size, n, rest[..., 0]), p.shape[-1]
        # The outcomes are the leaves of a binary tree, and a binomial variate splits each node's trials.
        spare = np.zeros((*rest.shape[:-1], power_above(outcomes) - outcomes))
        levels = [np.concatenate([p[..., :-1], np.maximum(rest, 0), spare], -1)]
        while levels[-1].shape[-1] > 1:
            levels.append(levels[-1][..., ::2] + levels[-1][..., 1::2])
        counts: ArrayLike = own(
            graph.copy(as_tensor(n)[..., None]._view.broadcast_to((*draw.shape, 1)), home=draw.home)
        )
        for parent, children in zip(levels[:0:-1], levels[-2::-1], strict=True):
            share = children[..., ::2] / np.where(parent > 0, parent, 1)
            left = computed(Draw(self._stream, counts.shape, draw.home).binomial(counts, share))
            counts = np.stack([left, counts - left], -1).reshape(*draw.shape, children.shape[-1])
        return counts[..., :outcomes].copy()

    def multivariate_normal(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> TensorBuffer:
        """Correlated normal variates, along a new last axis. The covariance is factorised on the host."""
        if method not in ("svd", "eigh", "cholesky") or check_valid not in ("warn", "raise", "ignore"):
            raise ValueError("method must be svd, eigh or cholesky, and check_valid warn, raise or ignore")
        mean, matrix = numbers(mean), np.asarray(numbers(cov))
        if mean.ndim != 1 or matrix.shape != mean.shape * 2:
            raise ValueError("mean must be a vector, and cov a square matrix of the same length")
        if method == "cholesky":
            factor = np.linalg.cholesky(matrix)
        else:
            variances, directions = np.linalg.eigh(matrix)
            factor = directions * np.sqrt(abs(variances))
            if check_valid != "ignore" and not np.allclose(factor @ factor.T, matrix, tol, tol):
                if check_valid == "raise":
                    raise ValueError("covariance is not symmetric positive-semidefinite.")
                warnings.warn(
                    "covariance is not symmetric positive-semidefinite.", RuntimeWarning, stacklevel=2
                )
        draw = self._stream._draw((*shape_of(size), mean.size), mean)
        return draw.finish(computed(draw.normal()) @ factor.T + mean)

    def _fall_back(self, name: str, *args: Any) -> Any:
        """Have NumPy draw, seeded from the stream."""
        method = getattr(np.random.default_rng(self._stream._reserve(1)), name)
        return fall_back(f"DeviceGenerator.{name}", method, args, {}, self._stream._home(*args))

    def hypergeometric(self, ngood: ArrayLike, nbad: ArrayLike, nsample: ArrayLike, size: Any = None) -> Any:
        """Good items in a sample without replacement. A fallback."""
        return self._fall_back("hypergeometric", ngood, nbad, nsample, size)

    def multivariate_hypergeometric(
        self, colors: ArrayLike, nsample: int, size: Any = None, method: str = "marginals"
    ) -> Any:
        """Items of each colour in a sample without replacement. A fallback."""
        return self._fall_back("multivariate_hypergeometric", colors, nsample, size, method)

    def vonmises(self, mu: ArrayLike, kappa: ArrayLike, size: Any = None) -> Any:
        """Angles from the von Mises distribution. A fallback."""
        return self._fall_back("vonmises", mu, kappa, size)

    def zipf(self, a: ArrayLike, size: Any = None) -> Any:
        """Zipf variates. A fallback."""
        return self._fall_back("zipf", a, size)
