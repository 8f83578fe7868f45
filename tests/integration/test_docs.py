"""The documentation's examples run, its list of functions is current, and so does the demo."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from docs import list_functions

ROOT = Path(__file__).parents[2]
PAGES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))
}


def python(*arguments, folder):
    return subprocess.run(
        [sys.executable, "-P", *map(str, arguments)], cwd=folder, capture_output=True, text=True
    )


@pytest.mark.parametrize("name", sorted(name for name, examples in PAGES.items() if examples))
def test_examples_run(name, tmp_path):
    run = python("-W", "always::RuntimeWarning", "-c", "\n".join(PAGES[name]), folder=tmp_path)
    assert run.returncode == 0 and "Warning" not in run.stderr, run.stderr


def test_the_list_of_functions_is_current():
    found, page = list_functions.groups(), list_functions.PAGE.read_text("utf-8")
    assert len(found["Ufuncs on the device"]) + len(found["Functions on the device"]) >= 250
    # Another release of NumPy may dispatch other names, so only those on the page are compared.
    for section in page.split("\n## ")[1:]:
        title, listed = section.split(" (")[0], set(re.findall("`(.*?)`", section))
        elsewhere = {name for other, names in found.items() if other != title for name in names}
        assert not listed & elsewhere, "run `make function-list`"


def demo(*arguments, folder):
    return python(ROOT / "examples" / "find_patch.py", *arguments, folder=folder)


def test_the_demo_finds_its_patch(tmp_path):
    run = demo(folder=tmp_path)
    assert run.returncode == 0, run.stderr
    assert "fallbacks: none" in run.stdout
    assert re.search(r"score 0\.9\d+ at row 150, column 204", run.stdout)
    assert Image.open(tmp_path / "matches.png").getpixel((204, 160)) == (0, 255, 0)


def test_the_demo_takes_a_users_pictures(tmp_path):
    grey = np.random.default_rng(0).integers(0, 256, (40, 50), dtype=np.uint8)
    Image.fromarray(grey).save(tmp_path / "image.png")
    Image.fromarray(grey[7:20, 31:45]).convert("RGBA").save(tmp_path / "patch.png")
    run = demo("--image", "image.png", "--patch", "patch.png", folder=tmp_path)
    assert "score 1.000 at row 7, column 31" in run.stdout, run.stderr
    run = demo("--image", "patch.png", "--patch", "image.png", folder=tmp_path)
    assert (run.returncode, "does not fit" in run.stderr) == (2, True)
