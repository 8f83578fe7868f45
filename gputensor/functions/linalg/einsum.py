"""Einstein summation, as diagonals, sums and products of two operands at a time."""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache
from string import ascii_letters, ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from gputensor.core import numpy_release
from gputensor.core.dtypes import FLOAT16, FLOAT32, DType
from gputensor.core.errors import NoKernel
from gputensor.core.sizes import CACHE_SIZE
from gputensor.dispatch.operands import Out, as_tensor, device_dtype, scalar_if_0d
from gputensor.dispatch.registry import implements
from gputensor.dispatch.results import deliver
from gputensor.engine import hosted
from gputensor.engine.aliases import Shape
from gputensor.functions.linalg.contraction import (
    Labels,
    aligned,
    contract,
    in_order,
    stays_on_host,
    sum_over,
)
from gputensor.tensor.buffer import TensorBuffer

_ELLIPSIS = "..."
# An operation costs about as much as this many multiply-adds for each element that it stores.
_STORE_COST = 32
# NumPy visits every combination of the subscripts, so it only gets sums with fewer terms than this.
_HOST_WORK = 1 << 20
# Before 2.4, NumPy ignores `dtype` in those steps of an optimised sum that it leaves to BLAS.
_MAY_IGNORE_DTYPE = not numpy_release.is_at_least("2.4")


class _Equation(NamedTuple):
    """Named axes are labelled by their letters, and those of an ellipsis by their distance from its end."""

    inputs: tuple[Labels, ...]
    output: Labels
    lengths: dict[Hashable, int]


def _sublist(items: Any) -> str:
    letters = ascii_uppercase + ascii_lowercase
    if any(item is not Ellipsis and not 0 <= operator.index(item) < len(letters) for item in items):
        raise ValueError(f"subscript is not within the valid range [0, {len(letters)})")
    return "".join(_ELLIPSIS if item is Ellipsis else letters[item] for item in items)


def _split(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the operands of either form of call."""
    if isinstance(arguments[0], (str, bytes)):
        return arguments[0] if isinstance(arguments[0], str) else arguments[0].decode(), arguments[1:]
    sublists = arguments[1::2]
    if not sublists:
        raise ValueError("must provide at least an operand and a subscripts list to einsum")
    output = f"->{_sublist(arguments[-1])}" if len(arguments) % 2 else ""
    return ",".join(map(_sublist, sublists)) + output, arguments[: 2 * len(sublists) : 2]


def _term(term: str, rank: int, what: str) -> Labels:
    before, ellipsis, after = (part.replace(" ", "") for part in term.partition(_ELLIPSIS))
    if invalid := set(before + after) - set(ascii_letters):
        raise ValueError(f"invalid subscript {min(invalid)!r} in einstein sum subscripts string, for {what}")
    unnamed = rank - len(before) - len(after)
    if unnamed < 0:
        raise ValueError(f"einstein sum subscripts string contains too many subscripts for {what}")
    if unnamed and not ellipsis:
        raise ValueError(f"{what} has more dimensions than subscripts given in einstein sum, and no '...'")
    return (*before, *range(-unnamed, 0), *after)


@lru_cache(CACHE_SIZE)
def _parse(subscripts: str, shapes: tuple[Shape, ...], may_sum_ellipsis: bool) -> _Equation:
    given, arrow, wanted = subscripts.partition("->")
    terms = given.split(",")
    if len(terms) != len(shapes):
        raise ValueError(f"einstein sum subscripts name {len(terms)} operands, but {len(shapes)} were given")
    inputs = tuple(_term(term, len(shapes[i]), f"operand {i}") for i, term in enumerate(terms))
    lengths: dict[Hashable, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        mine: dict[Hashable, int] = {}
        for label, n in zip(labels, shape, strict=True):
            known = lengths.get(label, 1)
            if mine.setdefault(label, n) != n or (known != n and 1 not in (known, n)):
                raise ValueError(
                    f"the lengths {known} and {n} for einstein sum subscript {label!r} do not match"
                )
            lengths[label] = n if known == 1 else known
    counts = Counter(label for labels in inputs for label in labels if isinstance(label, str))
    if not arrow:
        wanted = _ELLIPSIS + "".join(sorted(label for label, count in counts.items() if count == 1))
    named = sum(map(str.isalpha, wanted))
    unnamed = 0 if may_sum_ellipsis and _ELLIPSIS not in wanted else len(lengths) - len(counts)
    output = _term(wanted, named + unnamed, "the output")
    if len(set(output)) != len(output) or not lengths.keys() >= set(output):
        raise ValueError("each output subscript of an einstein sum must appear once, and in some input")
    return _Equation(inputs, output, lengths)


def _diagonal(tensor: TensorBuffer, labels: Labels) -> tuple[TensorBuffer, Labels]:
    """A view with one axis for each distinct label."""
    lengths = dict(zip(labels, tensor.shape, strict=True))
    if len(lengths) == len(labels):
        return tensor, labels
    strides = dict.fromkeys(lengths, 0)
    for label, stride in zip(labels, tensor._view.layout.strides, strict=True):
        strides[label] += stride
    return tensor._derive(tensor._view.strided(tuple(lengths.values()), tuple(strides.values()))), tuple(
        lengths
    )


def _sum_alone(
    tensor: TensorBuffer, labels: Labels, needed: set[Hashable], dtype: DType
) -> tuple[TensorBuffer, Labels]:
    """Sum over the labels that nothing else has."""
    if needed.issuperset(labels):
        return tensor, labels
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return sum_over(as_tensor(tensor, dtype), axes), tuple(label for label in labels if label in needed)


def _cheapest_pair(terms: list[Labels], equation: _Equation) -> tuple[int, int, Labels]:
    """The two operands to multiply next, and their product's labels: a greedy choice, as in opt_einsum."""
    if len(terms) == 2:
        return 0, 1, equation.output

    def size(labels: Labels) -> int:
        return math.prod(equation.lengths[label] for label in labels)

    choices = []
    for i, j in itertools.combinations(range(len(terms)), 2):
        needed = set(equation.output).union(*(term for k, term in enumerate(terms) if k not in (i, j)))
        every = tuple(dict.fromkeys(terms[i] + terms[j]))
        kept = tuple(label for label in every if label in needed)
        grows = size(kept) > max(size(terms[i]), size(terms[j]), size(equation.output))
        choices.append(((grows, size(every) + _STORE_COST * size(kept)), (i, j, kept)))
    return min(choices, key=operator.itemgetter(0))[1]


def _evaluate(equation: _Equation, tensors: list[TensorBuffer], dtype: DType) -> TensorBuffer:
    # Partial results keep the precision that one long sum would have.
    final, dtype = dtype, FLOAT32 if dtype == FLOAT16 and len(tensors) > 2 else dtype
    operands = []
    for i, (tensor, labels) in enumerate(zip(tensors, equation.inputs, strict=True)):
        needed = set(equation.output).union(*equation.inputs[:i], *equation.inputs[i + 1 :])
        operands.append(_sum_alone(*_diagonal(tensor, labels), needed, dtype))
    while len(operands) > 1:
        i, j, labels = _cheapest_pair([labels for _, labels in operands], equation)
        second, first = operands.pop(j), operands.pop(i)
        operands.append((contract(*first, *second, labels, dtype), labels))
    return as_tensor(aligned(*operands[0], equation.output), final)


@implements(np.einsum, shortcut=False)
def einsum(*operands: Any, out: Out = None, optimize: Any = False, **kwargs: Any) -> Any:
    """Einstein summation. The order of the products is always optimised, whatever `optimize` says."""
    if unknown := kwargs.keys() - {"dtype", "order", "casting"}:
        raise TypeError(f"Did not understand the following kwargs: {sorted(unknown)}")
    subscripts, arrays = _split(operands)
    tensors = [as_tensor(each) for each in arrays]
    # Only when it optimises does NumPy sum over an ellipsis that the output leaves out.
    equation = _parse(subscripts, tuple(each.shape for each in tensors), optimize is not False)
    if len(tensors) == 1 and out is None and len(equation.lengths) == len(equation.output):
        diagonal, labels = _diagonal(tensors[0], equation.inputs[0])
        return scalar_if_0d(diagonal._derive(aligned(diagonal, labels, equation.output)._view))
    shape = tuple(equation.lengths[label] for label in equation.output)
    if stays_on_host(shape, *tensors, out=out) and math.prod(equation.lengths.values()) < _HOST_WORK:
        return hosted.run(np.einsum, operands, {"out": out, "optimize": optimize, **kwargs})

    casting = kwargs.get("casting", "safe")
    dtypes = [each.dtype for each in tensors]
    dtype = kwargs.get("dtype")
    if _MAY_IGNORE_DTYPE and optimize is not False and dtype is not None and np.result_type(*dtypes) != dtype:
        raise NoKernel
    dtype = device_dtype(
        np.result_type(*dtypes, *([] if out is None else [out.dtype])) if dtype is None else dtype
    )
    for each in dtypes:
        if not np.can_cast(each, dtype, casting):
            raise TypeError(
                f"an operand could not be cast from {each!r} to {dtype!r} according to the rule {casting!r}"
            )
    result = _evaluate(equation, tensors, dtype)
    if out is not None and out.ndim == result.ndim:
        result = result._derive(result._view.broadcast_to(out.shape))
    return deliver(in_order(result, kwargs.get("order"), *tensors), out, casting)


@implements(np.einsum_path, shortcut=False)
def einsum_path(*operands: Any, **kwargs: Any) -> Any:
    """NumPy's own plan for an Einstein summation, which depends on the shapes alone."""
    shells = (
        np.broadcast_to(x.dtype.type(0), x.shape) if isinstance(x, TensorBuffer) else x for x in operands
    )
    return np.einsum_path(*shells, **kwargs)
