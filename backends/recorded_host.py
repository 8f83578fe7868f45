"""The host, as a recording sees it: a back end with buffers and formulas, like any other.

The real host back end lets NumPy allocate each result, and is reached by many short ways. So while a block is
recorded, host arrays belong to this one, over the same memory. Each of its steps is a primitive's NumPy
reference, which reads and writes that memory again on every run.
"""

import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Concatenate

import numpy as np
from numpy.typing import NDArray

from gputensor.backends import interpreter
from gputensor.backends.base import P, Primitive, R
from gputensor.backends.host import HOST, HostBackend
from gputensor.backends.interpreter import mapped
from gputensor.core.device import Device
from gputensor.engine import recording
from gputensor.engine.formula import Formula
from gputensor.engine.storage import TensorStorage, View, adopt, host_memory, host_storage


class _SameHost(Device):
    """To users it is the host. The library tells the two apart by identity."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return self is other or HOST.device.__eq__(other)

    __hash__ = Device.__hash__


class _Block:
    """Host memory, with the attributes of a pool's lease."""

    reusable = True

    def __init__(self, nbytes: int) -> None:
        self.mem, self.nbytes = np.empty(nbytes, np.uint8), nbytes


def _views_in(value: Any) -> Iterator[View]:
    found: list[View] = []
    mapped(value, found.append)
    return iter(found)


def _of_memory(value: Any) -> Any:
    """A view or formula that refers to its memory alone, and so outlasts its storages."""
    if isinstance(value, Formula):
        return Formula(value.structure, [_of_memory(leaf) for leaf in value.leaves], value.scalars)
    is_position = value.storage.node is not None and value.storage.mem is None  # only its addresses count
    memory = np.empty(0) if is_position else host_memory(value.storage)
    return View(host_storage(memory, None), value.dtype, value.layout, value.offset)


def _worked_out(value: Any) -> Any:
    """A formula as one that only reads a view, which is what references take."""
    if not isinstance(value, Formula) or value.view is not None:
        return value
    values = np.array(interpreter.results(value)[0], value.dtype, copy=None)
    if any(np.may_share_memory(values, host_memory(leaf.storage)) for leaf in value.leaves):
        values = values.copy()
    return Formula.of(adopt(values, None).broadcast_to(value.shape))


def _by_reference(primitive: Primitive[..., Any], *args: Any, **kwargs: Any) -> Any:
    named = {name: mapped(value, _worked_out) for name, value in kwargs.items()}
    return primitive.reference(HOST, *mapped(args, _worked_out), **named)


def _run(function: Callable[..., Any], args: Any, kwargs: dict[str, Any], earlier: Any = None) -> Any:
    """Take a step. The views that it makes are copied to those in an `earlier` result."""
    with np.errstate(all="ignore"), recording.acting_for(None):
        result = function(*args, **kwargs)
    for target, view in zip(_views_in(earlier), _views_in(result), strict=False):
        target.array()[...] = view.array()
    return result


class RecordedHost(HostBackend):
    def __init__(self) -> None:
        super().__init__(_SameHost("host", HOST.device.name, "host", None))
        self.is_recorded_host = True
        #: The storages that are to go back to the real host.
        self.members: weakref.WeakSet[TensorStorage] = weakref.WeakSet()

    def enlist(self, storage: TensorStorage) -> None:
        """Take over a storage in host memory, where that is."""
        self._take(storage, host_memory(storage), storage.lease)

    def _take(self, storage: TensorStorage, memory: NDArray[Any], lease: Any) -> None:
        storage.attach(self, memory, lease)
        storage.home = self.device
        self.members.add(storage)

    def release(self, storage: TensorStorage) -> None:
        """Give a storage that nothing is waiting to read back to the real host."""
        if storage.backend is self and storage.node is None:
            storage.detach(storage.mem)
        if storage.backend is None and storage.home is self.device:
            storage.home = HOST.device

    def allocate(self, storage: TensorStorage) -> None:
        active = recording.current()
        lease = active.lease(self, storage.nbytes, _Block) if active else _Block(storage.nbytes)
        self._take(storage, lease.mem[: storage.nbytes].view(storage.dtype), lease)

    def compute(self, formula: Formula, targets: list[View]) -> None:
        self._record(interpreter.compute, self, formula, targets)

    def upload(self, target: View, data: NDArray[Any]) -> None:
        super().upload(target, data)
        if active := recording.current():
            active.steps.append(partial(HOST.upload, _of_memory(target), data.copy()))

    def download(self, source: View, data: NDArray[Any]) -> None:
        recording.refuse_read()
        super().download(source, data)

    def surrender(self, storage: TensorStorage) -> NDArray[Any]:
        return storage.mem  # type: ignore[no-any-return]

    def implementation(self, primitive: Primitive[P, R]) -> Callable[Concatenate[Any, P], R]:
        return partial(self._record, partial(_by_reference, primitive))

    def _record(self, function: Callable[..., Any], _: object, *args: Any, **kwargs: Any) -> Any:
        with recording.acting_for(None):
            args = mapped(args, _of_memory)
            kwargs = {name: mapped(value, _of_memory) for name, value in kwargs.items()}
            result = _run(function, args, kwargs)
            step = partial(_run, function, args, kwargs, mapped(result, _of_memory))
        if active := recording.current():
            active.steps.append(step)
        return mapped(result, self._adopted)

    def _adopted(self, view: View) -> View:
        """A view that a reference made, as one of this back end's."""
        storage = host_storage(host_memory(view.storage), self.device)
        self.enlist(storage)
        return View(storage, view.dtype, view.layout, view.offset)


RECORDED_HOST = RecordedHost()
