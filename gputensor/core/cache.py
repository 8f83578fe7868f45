"""The folder where what has been compiled is kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Where compiled kernels and bytecode are kept. It may not exist, or be writable."""
    try:
        return Path(os.environ.get("GPUTENSOR_CACHE_DIR") or platformdirs.user_cache_dir("gputensor"))
    except RuntimeError:  # a user with no home folder
        return Path(os.devnull)


def write_whole(path: Path, content: bytes) -> None:
    """Write a file so that other processes see all of it or none."""
    import tempfile  # which takes milliseconds, and most runs write nothing

    handle, temporary = tempfile.mkstemp(dir=path.parent, suffix=path.suffix)
    try:
        with open(handle, "wb") as file:
            file.write(content)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
