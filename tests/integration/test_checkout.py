"""Running in a checkout, whose `gputensor/` Python finds ahead of the package that pip installed from it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import copy_package

ROOT = Path(__file__).parents[2]
WHERE = "import gputensor as gt; print(gt.__file__, gt.ones(2, device='host').sum())"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with the package as pip lays it out."""
    copy_package(folder := tmp_path_factory.mktemp("site-packages"))
    return folder


def python(*arguments, path=()):
    """Run in the checkout. `-S` keeps an editable install out, so `path` is all that is installed."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path)), "PYTHONSAFEPATH": ""}
    command = [sys.executable, "-S", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def output(installed, *arguments):
    done = python(*arguments, path=[installed, Path(np.__file__).parents[1]])
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_info_works(installed):
    assert "Devices, best first" in output(installed, "-m", "gputensor", "--info")


def test_an_import_gives_the_installed_package_and_nothing_of_the_checkout(installed):
    ours = "[m.__file__ for name, m in sys.modules.items() if name.startswith('gputensor')]"
    file, total, *files = output(installed, "-c", f"{WHERE}; import sys; print(*{ours})").split()
    assert (file, total) == (str(installed / "gputensor" / "__init__.py"), "2.0")
    assert all(each.startswith(str(installed)) for each in files)


def test_the_runner_works(installed, tmp_path):
    (script := tmp_path / "script.py").write_text("import numpy as np; print(np.ones(2).label)")
    assert output(installed, "-m", "gputensor", str(script)) == "None\n"


def test_with_nothing_installed_one_line_says_what_to_do():
    done = python("-m", "gputensor", "--info")
    (line,) = done.stderr.splitlines()
    assert done.returncode and "pip install" in line
    assert "pip install" in python("-c", WHERE).stderr.splitlines()[-1]


def test_with_the_engine_not_compiled_one_line_says_what_to_do(installed, tmp_path):
    ignore = shutil.ignore_patterns("storage.*.so", "storage.*.pyd")
    shutil.copytree(installed / "gputensor", tmp_path / "gputensor", ignore=ignore)
    # A checkout has the engine's sources, which a plain install lacks.
    shutil.copy(ROOT / "gputensor/engine/storage.pyx", tmp_path / "gputensor/engine")
    done = python("-P", "-m", "gputensor", "--info", path=[tmp_path])
    (line,) = done.stderr.splitlines()
    assert done.returncode and "make engine" in line
    assert "make engine" in python("-P", "-c", WHERE, path=[tmp_path]).stderr.splitlines()[-1]
