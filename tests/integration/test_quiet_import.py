"""Importing a public module warns of nothing, whichever names the installed NumPy has deprecated."""

import subprocess
import sys

MODULES = ("fft", "lib", "linalg", "ma", "nn", "polynomial", "random", "rec", "special", "testing", "typing")


def test_no_public_module_warns_as_it_loads():
    code = "; ".join(f"import gputensor.{name}" for name in MODULES) + "; gputensor.typing.NDArray"
    subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)
