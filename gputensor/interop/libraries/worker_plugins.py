"""The two halves of `pin_workers`: the scheduler deals out turns, and each worker picks its device by one."""

import itertools
import os
import platform
from typing import Any

from distributed import SchedulerPlugin, WorkerPlugin

from gputensor.backends import discovery
from gputensor.core.device import default_device, requested, resolve, set_process_default
from gputensor.core.errors import DeviceError

_NAME = "gputensor-devices"


class _Turns(SchedulerPlugin):
    """Numbers the living workers of each machine from 0."""

    idempotent = True

    def __init__(self) -> None:
        self._turns: dict[str, tuple[str, int]] = {}

    def start(self, scheduler: Any) -> None:
        scheduler.handlers["gputensor_turn"] = self.turn

    def turn(self, worker: str, host: str) -> int:
        if worker not in self._turns:
            taken = set(self._turns.values())
            self._turns[worker] = next((host, n) for n in itertools.count() if (host, n) not in taken)
        return self._turns[worker][1]

    def remove_worker(self, scheduler: Any, worker: str, **details: Any) -> None:
        self._turns.pop(worker, None)


class _Pin(WorkerPlugin):
    def __init__(self, names: list[str] | None) -> None:
        self._names = names

    async def setup(self, worker: Any) -> None:
        turn = await worker.scheduler.gputensor_turn(worker=worker.address, host=worker.ip)
        names = self._names
        if names is None and requested() is None:
            # Only the chosen GPU is started, since a context takes memory on each.
            names = [each.id for each in discovery.candidates() if each.kind == "gpu"]
        set_process_default(resolve(names[turn % len(names)]) if names else default_device())

    def teardown(self, worker: Any) -> None:
        set_process_default(None)


def _process() -> tuple[str, int]:
    return platform.node(), os.getpid()


def _device_name() -> str:
    return str(default_device())


def install(client: Any, names: list[str] | None) -> dict[str, str]:
    processes = [_process(), *client.run(_process).values()]
    if len(set(processes)) < len(processes):
        raise ValueError(
            "a default device belongs to a process, and these workers do not each have their own. Start the "
            "cluster with processes=True, or name one device for all of them in GPUTENSOR_DEVICE."
        )
    client.register_plugin(_Turns(), name=_NAME)
    try:
        client.register_plugin(_Pin(names), name=_NAME)
    except DeviceError:  # it would stop every later worker from starting
        client.unregister_worker_plugin(_NAME)
        raise
    return client.run(_device_name)
