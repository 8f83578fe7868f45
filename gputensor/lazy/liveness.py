"""Noting which pending values the user can reach, and bounding their number and what they keep alive."""

import weakref
from collections.abc import Iterable

import numpy as np

from gputensor.core.dtypes import INT64
from gputensor.core.errors import DriverError
from gputensor.core.layout import contiguous
from gputensor.core.node import WATCHED, Node, Source
from gputensor.core.recording import recordings
from gputensor.core.reduction import Reduction
from gputensor.core.storage import TensorStorage, View, new_storage
from gputensor.lazy import pending
from gputensor.lazy.evaluate import compute, copied_element
from gputensor.lazy.pending import Owner, claims, lock

# Each live pending value keeps its inputs alive, and adds to the cost of a write.
MAX_PENDING = 128
# Each time this many bytes have been allocated, small values stop keeping large inputs alive.
SWEEP_BYTES = 1 << 28
# That is those whose inputs are this many times their size, so that computing them costs next to nothing.
_SHRINKAGE = 16
# The newest values are spared: they are likely to be part of the formula that is being written.
_SPARED = 4
# When memory is short, so are all whose inputs are this many times their size, as in a sum over a stream.
_SHRINKAGE_IF_CROWDED = 3
# More failures than this in one sweep mean that memory is full, and not that some value is too large.
_FAILURES = 3
# A gather, with its table of offsets, costs about as much as this many launches.
WORTH_A_GATHER = 8


def claim(owner: Owner) -> None:
    """Note that the user can reach a new pending storage through `owner`."""
    with lock:
        storage = owner._view.storage
        if (node := storage.node) is None:
            return
        claims.append(weakref.ref(owner))
        if node.epoch < pending.epoch:
            _catch_up(storage, node)
        node.epoch = WATCHED
        if len(claims) > 2 * MAX_PENDING:
            oldest = pending.live()[:-MAX_PENDING]
            left = _compute_early(detach_elements(oldest))
            claims[: len(oldest)] = (ref for ref, each in zip(claims, oldest, strict=False) if each in left)
        if (backend := storage.backend).allocated > SWEEP_BYTES or backend.crowded:
            crowded, backend.allocated, backend.crowded = backend.crowded, 0, False
            _compute_early(detach_elements([*filter(_hoards, pending.live()[:-_SPARED])]))
            if crowded:
                _compute_early(each for each in pending.live() if each.backend is backend and _crowds(each))


def _compute_early(storages: Iterable[TensorStorage]) -> list[TensorStorage]:
    """Compute values that no one has asked for. Returns the few that fail, which can wait until one does."""
    failed = []
    for storage in storages:
        try:
            compute(storage)
        except (MemoryError, DriverError):
            failed.append(storage)
            if len(failed) > _FAILURES:
                raise
    return failed


def _catch_up(storage: TensorStorage, node: Node) -> None:
    """Until a value has an owner, its inputs may be written elsewhere or go home as if nothing read them."""
    inputs = pending.reach(node.inputs)
    for each in inputs:
        each.has_readers = True
    if any(each.backend is None for each in inputs):
        compute(storage)


def _hoards(storage: TensorStorage) -> bool:
    """Whether it is cheap to compute, and keeps far more memory alive until then, as `frame[0, 0]` does."""
    inputs, nbytes = _inputs(storage)
    if any(each.node and type(each.node.op) is Reduction for each in (storage, *inputs)):
        return False
    return nbytes > _SHRINKAGE * storage.nbytes


def _crowds(storage: TensorStorage) -> bool:
    return _inputs(storage)[1] >= _SHRINKAGE_IF_CROWDED * storage.nbytes


def _inputs(storage: TensorStorage) -> tuple[Iterable[TensorStorage], int]:
    """All that it is made from, and how many bytes those hold."""
    inputs = pending.reach(storage.node.inputs if storage.node else ())
    return inputs, sum(each.nbytes for each in inputs if each.node is None)


def detach_elements(storages: list[TensorStorage]) -> list[TensorStorage]:
    """Stop many pending copies of elements, such as `a[3]`, from reading their array. Returns the others.

    One kernel gathers them into memory that nothing will write to, and they become copies of that.
    """
    if len(storages) < WORTH_A_GATHER or recordings:  # they may not all belong to one recording
        return storages
    groups: dict[tuple[TensorStorage, np.dtype], dict[TensorStorage, int]] = {}
    for storage in storages:
        if (source := copied_element(storage)) is not None:
            groups.setdefault((source.storage, source.dtype), {})[storage] = source.offset
    detached: set[TensorStorage] = set()
    for (table, dtype), offsets in groups.items():
        if len(offsets) >= WORTH_A_GATHER:
            backend, layout = next(iter(offsets)).backend, contiguous((len(offsets),))
            distances = backend.empty(layout.shape, INT64)
            backend.upload(distances, np.array([*offsets.values()], INT64))
            first = View(table, dtype, contiguous(())).broadcast_to(layout.shape)
            gather = Node(Source.GATHER, (first, distances), layout, 5)
            compute(values := new_storage(layout.size, dtype, backend.device, backend, gather))
            for number, storage in enumerate(offsets):
                if node := storage.node:
                    node.inputs, node.weight = (View(values, dtype, node.layout, number),), 3
            detached.update(offsets)
    return [storage for storage in storages if storage not in detached]
