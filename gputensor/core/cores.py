"""How much of the machine this process may take for work in host memory."""

import os
import sys


def is_worker_process() -> bool:
    """Whether `multiprocessing` started it. Then it has siblings, and no say in which tasks it gets."""
    return "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process() is not None


def cores_to_use() -> int:
    """As many as it may run on, unless it is one worker of many or `OMP_NUM_THREADS` asks for fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (wanted := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return min(max(int(wanted), 1), cores)
    return 1 if is_worker_process() else cores
