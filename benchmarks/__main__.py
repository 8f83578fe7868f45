"""Runs every benchmark on the default device, and rewrites that device's tables in the docs."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gputensor as gt
from benchmarks import report

folder = Path("build/benchmarks")
folder.mkdir(parents=True, exist_ok=True)
unneeded = "small" if gt.default_device().kind == "gpu" else "everyday_programs"
for name, (module, *arguments) in report.PARTS.items():
    if name == unneeded:
        continue
    # With empty caches, a first call pays for compiling, as on a new machine.
    with tempfile.TemporaryDirectory() as cache:
        empty = {"GPUTENSOR_CACHE_DIR": cache, "CUDA_CACHE_PATH": cache}
        command = [
            sys.executable,
            "-m",
            f"benchmarks.{module}",
            *arguments,
            "--json",
            f"{folder / name}.json",
        ]
        subprocess.run(command, env=os.environ | empty, check=True)
report.write(folder)
