"""Prints each requirement of pyproject.toml pinned to its floor.

Where an extra raises a dependency's floor, the higher one is printed.
"""

import argparse
import re
import sys
import tomllib
from pathlib import Path

SETTINGS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
PROJECT = SETTINGS["project"]


def pins(*extras, build=False, operator="=="):
    found = {}
    first = SETTINGS["build-system"]["requires"] if build else PROJECT["dependencies"]
    groups = [first, *(PROJECT["optional-dependencies"][extra] for extra in extras)]
    for requirement in (each for group in groups for each in group):
        if not (match := re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement)):
            sys.exit(f"{requirement} has no floor; give it one with >=")
        found[match[1]] = f"{match[1]}{operator}{match[2]}"
    return list(found.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras", nargs="*")
    parser.add_argument("--build", action="store_true", help="what building needs, instead of running")
    parser.add_argument("--or-later", action="store_true", help="print each floor as a lower bound")
    options = parser.parse_args()
    print("\n".join(pins(*options.extras, build=options.build, operator=">=" if options.or_later else "==")))
