"""Seeing a device's memory, releasing it, and setting its limit."""

from typing import Any

from gputensor.backends import discovery
from gputensor.backends.base import drop_tables
from gputensor.core.device import Device, DeviceLike, requested, resolve
from gputensor.core.sizes import as_bytes
from gputensor.engine.route import partners


class MemoryPool:
    """The buffers of one device, as `gt.memory_pool()` returns them. All figures are bytes.

    The host has no pool, since NumPy allocates there: its figures are 0, and a limit does nothing.
    """

    __slots__ = ("_device",)

    def __init__(self, device: Device) -> None:
        self._device = device

    @property
    def _pool(self) -> Any:
        return None if discovery.forked() else self._device._backend.pool

    @property
    def device(self) -> Device:
        """The device whose memory it is."""
        return self._device

    @property
    def used(self) -> int:
        """What arrays and cached tables hold now. A value that is still pending holds nothing."""
        return self._pool.used if self._pool else 0

    @property
    def idle(self) -> int:
        """What is kept for reuse."""
        return self._pool.idle if self._pool else 0

    @property
    def peak(self) -> int:
        """The most that has been in use since `reset_peak()`, or since the device started."""
        return self._pool.peak_bytes if self._pool else 0

    def reset_peak(self) -> None:
        """Start `peak` again from what is in use now."""
        if self._pool:
            self._pool.peak_bytes = self.used

    @property
    def limit(self) -> int:
        """The most that may be in use and idle together. Past it, allocating raises MemoryError.

        Set it to a number of bytes, to a size such as "512MB" or "2 GiB", or to None for all of the device's
        memory. It starts from GPUTENSOR_MEMORY_LIMIT.
        """
        return self._pool.limit if self._pool else 0

    @limit.setter
    def limit(self, limit: int | str | None) -> None:
        nbytes = None if limit is None else as_bytes(limit, "the memory limit")
        if pool := self._pool:
            pool.set_limit(nbytes)

    def release(self) -> None:
        """Wait for the device, and hand idle buffers and cached tables back to its driver."""
        if pool := self._pool:
            self._device._backend.finish()
            drop_tables()
            pool.release()
            partner: Any = partners.get(self._device._backend)
            if partner:
                partner.finish()
                partner.pool.release()

    def __repr__(self) -> str:
        return (
            f"MemoryPool({str(self._device)!r}, used={self.used:_}, idle={self.idle:_}, peak={self.peak:_}, "
            f"limit={self.limit:_})"
        )


def memory_pool(device: DeviceLike = None) -> MemoryPool:
    """The memory of a device, or of the default one: `used`, `idle`, `peak`, `limit` and `release()`."""
    return MemoryPool(resolve(requested(device)))
