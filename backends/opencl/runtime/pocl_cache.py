"""Keeping PoCL's own cache of kernels usable.

PoCL lists no device if it cannot write there, aborts the process on a damaged file, and never removes one.
So it is given a folder inside ours, with a manifest of each file's size and time. A folder that fails the
check is left for a new one, and not emptied, since other processes may be running kernels from it.
"""

import atexit
import json
import os
import shutil
import tempfile
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from gputensor.backends.opencl import setting_variable
from gputensor.core.cache import cache_folder, write_whole

_SETTING = "POCL_CACHE_DIR"
_MANIFEST = "manifest.json"
# About 2,000 kernels and 100 MB. Each process that starts OpenCL looks at every file.
_MAX_FILES = 4096
# A folder that was left is removed once no process has written to it for this long.
_STALE_SECONDS = 7 * 24 * 3600


def _listing(folder: Path) -> dict[str, list[int]]:
    """The size and time of each of PoCL's compiled files. Its temporary ones lie at the top."""
    found = {}
    for parent, _, names in os.walk(folder):
        for name in names if parent != str(folder) else ():
            if name == "program.bc" or (name.endswith(".so") and "tempfile" not in name):
                with suppress(OSError):
                    status = os.stat(path := os.path.join(parent, name))
                    found[os.path.relpath(path, folder)] = [status.st_size, status.st_mtime_ns]
    return found


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _checked(folder: Path) -> dict[str, list[int]] | None:
    """The folder's listing, or None if it is damaged or full. A file that is not yet noted is trusted."""
    files, manifest = _listing(folder), folder / _MANIFEST
    try:
        noted = dict(json.loads(manifest.read_bytes())) if manifest.exists() else {}
    except (OSError, TypeError, ValueError):
        return None
    is_sound = all(facts[0] and noted.get(name, facts) == facts for name, facts in files.items())
    return files if is_sound and len(files) <= _MAX_FILES else None


def _seal(folder: Path, trusted: dict[str, list[int]], process: int) -> None:
    if os.getpid() == process and (files := _listing(folder)):
        with suppress(OSError):
            write_whole(folder / _MANIFEST, json.dumps(files | trusted).encode())


def _lasting_folder() -> Path | None:
    root = cache_folder() / "pocl"
    if not _is_writable(root):
        return None
    *older, latest = sorted(int(each.name) for each in root.iterdir() if each.name.isdecimal()) or [0]
    for number in older:
        with suppress(OSError):
            if time.time() - (root / str(number)).stat().st_mtime > _STALE_SECONDS:
                shutil.rmtree(root / str(number))
    for folder in (root / str(latest), root / str(latest + 1)):
        if _is_writable(folder) and (trusted := _checked(folder)) is not None:
            atexit.register(_seal, folder, trusted, os.getpid())
            return folder
    return None


def _temporary_folder() -> str:
    folder, process = tempfile.mkdtemp(prefix="gputensor-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == process else None)
    return folder


def chosen() -> AbstractContextManager[None]:
    """Name the folder while the drivers load. A writable one that the user has named stays."""
    given = os.environ.get(_SETTING)
    if not (given and _is_writable(Path(given))):
        with suppress(OSError):
            return setting_variable(_SETTING, str(_lasting_folder() or _temporary_folder()))
    return nullcontext()
