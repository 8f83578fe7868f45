"""Giving each worker of a Dask cluster a device."""

from collections.abc import Sequence
from typing import Any

from gputensor.core.device import Device


def pin_workers(client: Any, devices: Sequence[Device | str] | Device | str | None = None) -> dict[str, str]:
    """Give each worker of a `dask.distributed.Client` a default device, and return them by address.

    The workers of one machine take `devices` in turn. By default those are its GPUs; if it has none, or
    GPUTENSOR_DEVICE is set there, they keep their default device. A worker that starts later, or replaces
    one that died, takes the first turn that is free.
    Chunks that a worker already holds stay where they are, so call this before computing anything.
    """
    from gputensor.interop.libraries import worker_plugins

    if isinstance(devices, (Device, str)):
        devices = [devices]
    names = None if devices is None else [str(each) for each in devices]
    if names == []:
        raise ValueError("devices is empty; name at least one, or leave it out to use every GPU")
    return worker_plugins.install(client, names)
