"""Prints each requirement of pyproject.toml pinned to its floor: python tests/floors.py [extra ...]

Where an extra raises a dependency's floor, the higher one is printed.
"""

import re
import sys
import tomllib
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]


def pins(*extras):
    found = {}
    groups = [PROJECT["dependencies"], *(PROJECT["optional-dependencies"][extra] for extra in extras)]
    for requirement in (each for group in groups for each in group):
        if not (match := re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement)):
            sys.exit(f"{requirement} has no floor; give it one with >=")
        found[match[1]] = f"{match[1]}=={match[2]}"
    return list(found.values())


if __name__ == "__main__":
    print("\n".join(pins(*sys.argv[1:])))
