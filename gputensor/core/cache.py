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
    # `tempfile` would let only its owner read it, but one user may fill a cache for another, as in an image.
    temporary = path.with_name(f"tmp{os.urandom(8).hex()}{path.suffix}")
    try:
        with open(temporary, "xb") as file:
            file.write(content)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
