"""Prints pip constraints that pin each dependency to its minimum in pyproject.toml."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def pins(pyproject: dict) -> list[str]:
    """Of what building, using and testing xpusim need. One with no minimum is refused."""
    project = pyproject["project"]
    extras = project["optional-dependencies"]
    needed = [*pyproject["build-system"]["requires"], *project["dependencies"]]
    found = []
    for requirement in [*needed, *extras["cluster"], *extras["test"]]:
        name = re.split(r"[^\w.-]", requirement)[0]
        if name == project["name"]:
            continue
        if not (minimum := re.search(r">=\s*([\w.]+)", requirement)):
            raise SystemExit(f"Give {name} a minimum in pyproject.toml, as in {name}>=1.2.")
        found.append(f"{name}=={minimum[1]}")
    return found


if __name__ == "__main__":
    print("\n".join(pins(tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8")))))
