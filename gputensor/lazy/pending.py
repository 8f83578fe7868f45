"""The graph of pending values: its lock, which values are live, and what they read."""

import weakref
from collections.abc import Iterable
from typing import Protocol

from gputensor.core.lock import lock as lock
from gputensor.core.node import Operand
from gputensor.core.storage import TensorStorage, View


class Owner(Protocol):
    """Whatever lets the user reach a storage. A pending value is live for as long as its owner is."""

    _view: View


#: Weak references to owners, oldest first. `live` drops those that have died or been computed.
claims: list[weakref.ref[Owner]] = []
#: Counts the times that a storage was found to have no live readers left. Only owned values are live.
epoch = 0
#: Storages that a thread is uploading to or downloading from without the lock, by the `alias` that it uses.
in_transfer: dict[TensorStorage | None, TensorStorage] = {}


def live() -> list[TensorStorage]:
    """The live pending storages, oldest first. Needs the lock."""
    kept, storages = [], []
    for claim in claims:
        owner = claim()
        if owner is not None and owner._view.storage.node is not None:
            kept.append(claim)
            storages.append(owner._view.storage)
    claims[:] = kept
    return storages


def reach(operands: Iterable[Operand]) -> dict[TensorStorage, None]:
    """Every storage that these operands read, pending or not, directly or not."""
    found: dict[TensorStorage, None] = {}
    stack = list(operands)
    while stack:
        operand = stack.pop()
        if type(operand) is View and operand.storage not in found:
            found[operand.storage] = None
            if operand.storage.node is not None:
                stack += operand.storage.node.inputs
    return found


def live_readers(target: TensorStorage) -> list[TensorStorage]:
    """The live pending storages that read `target`, directly or not, oldest first. Needs the lock."""
    if not target.has_readers:
        return []
    candidates = [storage for storage in live() if storage is not target]
    if not candidates:
        return []
    # One walk down from all of them notes each storage's users, and one walk up follows those.
    users: dict[TensorStorage, list[TensorStorage]] = {storage: [] for storage in candidates}
    stack = list(candidates)
    while stack:
        storage = stack.pop()
        for operand in storage.node.inputs if storage.node else ():
            if type(operand) is View:
                if operand.storage not in users:
                    users[operand.storage] = []
                    stack.append(operand.storage)
                users[operand.storage].append(storage)
    readers, stack = set(), list(users.get(target, ()))
    while stack:
        storage = stack.pop()
        if storage not in readers:
            readers.add(storage)
            stack += users[storage]
    return [storage for storage in candidates if storage in readers]
