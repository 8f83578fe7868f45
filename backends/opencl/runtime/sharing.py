"""Buffers that another library can reach, and keeping our commands in order with its own.

NumPy and PyTorch know nothing of queues, so a command on memory that they can see is waited for. pyopencl
has queues and events, so a command on its memory is put between barriers, and the host does not wait.
"""

import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from gputensor.backends.opencl.runtime.traits import PAGE
from gputensor.core.dtypes import DType
from gputensor.engine.pool import Lease
from gputensor.engine.storage import TensorStorage, View, empty_storage, host_memory

_UNORDERED = nullcontext()


def retained(queue: Any) -> Any:
    """A handle of our own on a user's queue. pyopencl retires theirs at the end of a `with` block."""
    return cl.CommandQueue.from_int_ptr(queue.int_ptr)


class Link(list[Any]):
    """Who else uses a buffer. It stands in for the storage's lease.

    It is also the list of events of each pyopencl Array that we hand out. Views inherit that list, so the
    memory outlives them all, and whatever they have enqueued.
    """

    reusable = False

    def __init__(self, sharing: "Sharing", mem: Any, owner: Any) -> None:
        self.sharing, self.mem, self.owner = sharing, mem, owner
        #: Whether the host can use or release the memory at any moment, so that each command is waited for.
        self.waits = False
        #: Whether it is the list of events of any Array.
        self.handed_out = False
        self.queues: list[Any] = []
        #: The lists of events of the user's own Arrays, by their ids.
        self.theirs: dict[int, list[Any]] = {}
        self._latest: Any = None
        self._retained: Any = None

    def __del__(self) -> None:
        # The pool drops a buffer once our queue is idle, which must then mean that the others are too.
        with suppress(cl.Error):
            if not (self.sharing.backend.is_abandoned or sys.is_finalizing()):
                self.follow_others()

    def join(self, queue: Any) -> None:
        """Note that a user has the buffer, with this queue if any. It then outlasts their `release()`."""
        if self._retained is None:
            self._retained = cl.MemoryObject.from_int_ptr(self.mem.int_ptr)
        if queue is not None and queue != self.sharing.backend.queue and queue not in self.queues:
            self.queues.append(retained(queue))

    def _event_lists(self) -> list[list[Any]]:
        return [*self.theirs.values(), *([self] if self.handed_out else [])]

    def follow_others(self) -> None:
        """Make our queue wait for what the others have enqueued."""
        events = [event for events in self._event_lists() for event in events if event is not self._latest]
        events += [cl.enqueue_marker(queue) for queue in self.queues]
        for event in events:  # a wait on another queue's command needs that queue to be flushed
            if (queue := event.command_queue) is not None:
                queue.flush()
        if events:
            cl.enqueue_barrier(self.sharing.backend.queue, wait_for=events)

    def lead_others(self) -> None:
        """Make the others wait for what we have enqueued."""
        ours, event_lists = self.sharing.backend.queue, self._event_lists()
        if self.waits:
            self.sharing.backend.finish()
        elif self.queues or event_lists:
            done = cl.enqueue_marker(ours)
            ours.flush()
            for queue in self.queues:
                cl.enqueue_barrier(queue, wait_for=[done])
            for events in event_lists:
                events[:] = [*(each for each in events if each is not self._latest and _runs(each)), done]
            self._latest = done


def _runs(event: Any) -> bool:
    return bool(event.command_execution_status != cl.command_execution_status.COMPLETE)


@contextmanager
def _between(links: list[Link]) -> Iterator[None]:
    for link in links:
        link.follow_others()
    try:
        yield
    finally:
        for link in links:
            link.lead_others()


class Sharing:
    """The shared buffers of one back end."""

    def __init__(self, backend: Any) -> None:
        self.backend = backend
        #: By the id of each buffer. It is empty in a program that shares nothing.
        self.links: dict[int, weakref.ref[Link]] = {}

    def _find(self, mem: Any) -> Link | None:
        reference = self.links.get(id(mem))
        return None if reference is None else reference()

    def link(self, mem: Any, owner: Any) -> Link:
        """The link of a buffer. A new one keeps `owner`, on whose life the memory depends."""
        if (link := self._find(mem)) is None:
            link, key, links = Link(self, mem, owner), id(mem), self.links
            links[key] = weakref.ref(link, lambda _: links.pop(key, None))
        return link

    def is_pooled(self, link: Link) -> bool:
        """Whether the buffer is one of ours, which the pool keeps until the queue is idle."""
        return isinstance(link.owner, Lease)

    def link_of(self, storage: TensorStorage) -> Link:
        """The link of a shared storage."""
        storage.lease = link = self.link(storage.mem, storage.lease)
        return link

    def storage_over(self, link: Link, nbytes: int, dtype: DType) -> TensorStorage:
        storage = empty_storage(nbytes // dtype.itemsize, dtype, self.backend.device)
        storage.attach(self.backend, link.mem, link)
        storage.share()
        return storage

    def among(self, arguments: Iterable[Any]) -> list[Link]:
        """The links of any shared buffers among these."""
        found = [self._find(each) for each in arguments if id(each) in self.links]
        return [link for link in found if link is not None]

    def ordered(self, arguments: Iterable[Any]) -> AbstractContextManager[None]:
        """Put the block's commands in order with the other users of any shared buffers among these."""
        return _between(links) if self.links and (links := self.among(arguments)) else _UNORDERED

    def apart_from(self, mem: Any, data: NDArray[Any]) -> NDArray[Any]:
        """Data to upload to a buffer: a copy, if it may lie in that same memory."""
        is_inside = id(mem) in self.links and np.may_share_memory(data, self.host_memory(mem))
        return data.copy() if is_inside else data

    @contextmanager
    def mapped(self, mems: Sequence[Any]) -> Iterator[list[NDArray[Any]]]:
        """The bytes of a CPU's buffers, once they are idle. One of the user's may have to be mapped."""
        queue = self.backend.queue
        with self.ordered(mems), ExitStack() as maps:
            self.backend.finish()
            memories: dict[int, Any] = {id(mem): getattr(mem, "hostbuf", None) for mem in mems}
            for mem in mems:
                if not is_flat_bytes(memories[id(mem)]):
                    flags = cl.map_flags.READ | cl.map_flags.WRITE
                    memories[id(mem)] = mapping = cl.enqueue_map_buffer(queue, mem, flags, 0, mem.size, "u1")[
                        0
                    ]
                    maps.callback(mapping.base.release, queue)
            yield [memories[id(mem)] for mem in mems]

    def host_memory(self, mem: Any) -> NDArray[Any] | None:
        """The bytes of a buffer, if the host can use them in place."""
        memory = getattr(mem, "hostbuf", None) if self.backend.traits.shares_host_memory else None
        return memory if is_flat_bytes(memory) else None

    def can_expose(self, storage: TensorStorage) -> bool:
        """Whether the host can use a storage in place, once it has a buffer."""
        if storage.mem is None:
            return bool(self.backend.traits.shares_host_memory)
        return self.host_memory(storage.mem) is not None

    def expose(self, storage: TensorStorage) -> NDArray[Any]:
        """The bytes of a shared storage, for the host to use from now on."""
        link = self.link_of(storage)
        link.waits = True
        link.follow_others()
        self.backend.finish()
        memory: Any = self.host_memory(storage.mem)
        return np.asarray(SimpleNamespace(__array_interface__=memory.__array_interface__, link=link))

    def over_host(self, view: View) -> View | None:
        """A view of host memory as one of a buffer over that same memory, if the device can use it there."""
        memory = host_memory(view.storage)
        address, itemsize = memory.ctypes.data, view.dtype.itemsize
        # A driver works in place only from an aligned address. The rest of the first page is never touched.
        lead = address % PAGE
        traits = self.backend.traits
        if not traits.shares_host_memory or lead % itemsize or lead + memory.nbytes > traits.max_buffer_bytes:
            return None
        interface = {"version": 3, "typestr": "|u1", "shape": (lead + memory.nbytes,)}
        interface["data"] = address - lead, False
        pages = np.asarray(SimpleNamespace(__array_interface__=interface, memory=memory))
        self.backend.check_process()
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        link = self.link(cl.Buffer(self.backend.context, flags, 0, pages), memory)
        link.waits = True
        storage = self.storage_over(link, pages.size, view.dtype)
        return View(storage, view.dtype, view.layout, view.offset + lead // itemsize)


def is_flat_bytes(memory: Any) -> bool:
    """Whether a buffer's `hostbuf` is as we make them. A driver may keep its own copy of any other."""
    is_bytes = type(memory) is np.ndarray and memory.ndim == 1 and memory.dtype == np.uint8
    return is_bytes and memory.ctypes.data % PAGE == 0
