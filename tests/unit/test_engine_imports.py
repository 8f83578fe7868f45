"""Imports point one way in the compiled engine too, whose sources import-linter does not read."""

import re
from pathlib import Path

ENGINE = Path(__file__).parents[2] / "gputensor" / "engine"
IMPORT = re.compile(r"^ *(?:from|c?import) (gputensor\S*)", re.MULTILINE)


def test_the_engine_imports_only_itself_and_the_core():
    sources = [*ENGINE.glob("*.pyx"), *ENGINE.glob("*.pxd")]
    imports = {(file.name, name) for file in sources for name in IMPORT.findall(file.read_text("utf-8"))}
    assert imports
    assert not {each for each in imports if not re.match(r"gputensor\.(core|engine)\b", each[1])}
