"""Finding spec files and reading each into dotted keys with their origins."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence, ValuesView
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from xpusim.configs.errors import SpecError, suggest
from xpusim.configs.names import Name, ProductName
from xpusim.configs.specs import SCHEMA_VERSION, Provenance
from xpusim.configs.units import parse_size

MAX_FILE_BYTES = 2**20
MAX_EXTENDS = 32
MAX_NESTING = 8
_BASIS_BY_TABLE: dict[str, Literal["sourced", "fitted", "assumed"]] = {
    "sources": "sourced",
    "fitted": "fitted",
    "assumed": "assumed",
}
BUILTIN = Path(__file__).parent / "builtin"
# The first release's names always mean the built-in device. Any later one yields to a spec file of
# that name, so that a new device never takes the place of one that a user has described.
RESERVED = re.compile(
    r"a100-pcie-[48]0g|a100-sxm4-80g|a40|gtx1080ti|h[12]00-sxm|i9-10940x|kunlun-(k200|p800|r200)"
    r"|l4|l40s|m40|p100|p4|rtx[34]090|t4|titan-x(-maxwell|-pascal|p)|v100-(pcie|sxm2)"
    r"|xeon-(8380|phi-7250)"
)


@dataclass(frozen=True)
class SpecFile:
    """The values that one file sets, and what it says of their origins."""

    path: Path
    values: Mapping[str, object]
    extends: str | None
    source: str | None
    notes: dict[str, Provenance]

    @cached_property
    def is_builtin(self) -> bool:
        return self.path.is_relative_to(BUILTIN)

    @cached_property
    def labelled_values(self) -> Mapping[str, object]:
        """Its values, with the labels that are never inherited."""
        return {"name": self.path.stem, "description": "", **self.values}

    @cached_property
    def origins(self) -> Mapping[str, Provenance]:
        return {key: self._origin(key) for key in self.labelled_values}

    def _origin(self, key: str) -> Provenance:
        """The note on the key, else on its nearest table, else the file's own source."""
        while key:
            if key in self.notes:
                return self.notes[key]
            key = key.rpartition(".")[0]
        if self.source:
            return Provenance(basis="sourced", note=self.source)
        return Provenance(basis="assumed", note=f"no source given in {self.path.name}")


def builtin_names() -> list[str]:
    """The names of the built-in devices."""
    return list(_builtin_names())


@cache
def _builtin_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in BUILTIN.glob("*.toml")))


def builtin_id(name: str) -> str | None:
    """The built-in device that a typed name such as `RTX 4090` means, or None if there is none.

    A name that fits several, such as `A100`, raises a SpecError that lists them.
    """
    if (name := name.strip()).lower() in _builtin_names():
        return name.lower()
    if _is_path(name):
        return None
    typed = Name.parse(name)
    found = [device for device, product in _products().items() if product.answers_to(typed)]
    if len(found) > 1:
        raise SpecError(f"'{name}' could be several devices; choose from: {', '.join(found)}.")
    return found[0] if found else None


@cache
def _products() -> dict[str, ProductName]:
    products = {}
    for device in _builtin_names():
        chain = read_chain(BUILTIN / f"{device}.toml")
        values = {key: value for file in chain for key, value in file.values.items()}
        labels = str(values.get("description", "")), str(values.get("architecture", ""))
        products[device] = ProductName.of(device, *labels, parse_size(values["gm.size"]))
    return products


def _is_path(name: str) -> bool:
    return name.lower().endswith(".toml") or "/" in name or os.sep in name


def expand_home(name: str) -> Path:
    """A path whose `~` the shell left alone, as it does after `NAME=`."""
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises for a stranger)


def flatten(table: Mapping[str, object]) -> dict[str, object]:
    """Nested tables as lower-case dotted keys."""
    flat: dict[str, object] = {}

    def add(table: Mapping[str, object], prefix: str) -> None:
        for name, value in table.items():
            key = prefix + name.strip().lower()
            # Most values are scalars, for which the test for a Mapping is slow.
            if not isinstance(value, (str, int, float)) and isinstance(value, Mapping):
                add(value, f"{key}.")
            elif key in flat:
                raise SpecError(f"{key}: is given twice; keep one")
            else:
                flat[key] = value

    add(table, "")
    return flat


def read_chain(name_or_path: str | Path) -> list[SpecFile]:
    """A spec's file and all that it extends, the furthest ancestor first."""
    path = locate(name_or_path)
    return list(_builtin_chain(path)) if path.parent == BUILTIN else _chain(path)


@cache
def _builtin_chain(path: Path) -> Sequence[SpecFile]:
    return _chain(path)


def _chain(path: Path) -> list[SpecFile]:
    chain = [read_file(path)]
    while (child := chain[-1]).extends is not None:
        try:
            path = _locate(child.extends, child.path.parent, child.path)
        except SpecError as error:
            raise SpecError(f"{child.path}: extends: {error}") from None
        if any(path.samefile(file.path) for file in chain):
            route = " -> ".join([*(file.path.name for file in chain), path.name])
            raise SpecError(f"{child.path}: extends: forms a cycle ({route}); remove one link")
        if len(chain) > MAX_EXTENDS:
            raise SpecError(f"{child.path}: extends: the chain is over {MAX_EXTENDS} files long")
        chain.append(_builtin_chain(path)[-1] if path.parent == BUILTIN else read_file(path))
    return chain[::-1]


def spec_beside(name: str, folder: Path) -> str:
    """A device as a file in this folder names it: a spec file's path starts there."""
    is_file = _spec_file(name, folder) or name.lower().endswith(".toml")
    return str(folder / expand_home(name)) if is_file else name


def locate(name_or_path: str | Path) -> Path:
    """The file of a built-in device, however its name is spelt, or of a user's own."""
    return _locate(str(name_or_path), Path())


def _locate(name: str, folder: Path, child: Path | None = None) -> Path:
    """`child` is the file that extends it, which may be named for the device that it extends."""
    name = name.strip()
    file = _spec_file(name, folder)
    if file and not (child and file.samefile(child)):
        return file
    if device := builtin_id(name):
        return BUILTIN / f"{device}.toml"
    if file:
        return file
    if _is_path(name):
        raise SpecError(f"there is no spec file {folder / expand_home(name)}")
    raise SpecError(f"unknown device '{name}'. {_suggest_devices(Name.parse(name))}")


def _suggest_devices(name: Name) -> str:
    """Those of its model or family. One that is merely spelt alike is another card altogether."""
    products = _products()
    variants = [device for device, each in products.items() if name.model in each.models]
    variants = variants or [
        device for device, each in products.items() if name.numbers & each.numbers
    ]
    if variants:
        return (
            f"Other variants of it are built in: {', '.join(variants)}. "
            "Use one, or extend one in a spec file."
        )
    family = [device for device, each in products.items() if name.families <= each.families]
    if not (name.families and family):
        return "`xpusim devices` lists the built-in ones, and a spec file can describe another."
    begun = [
        device
        for device in family
        if any(model.startswith(name.model) for model in products[device].models)
    ]
    if len(begun) == 1:
        return f"Did you mean '{begun[0]}'?"
    return f"Of its family, these are built in: {', '.join(family)}."


def _spec_file(name: str, folder: Path) -> Path | None:
    if RESERVED.fullmatch(name.lower()):
        return None
    path = folder / expand_home(name)
    # Path.is_file raises for an overlong name.
    return next(filter(os.path.isfile, (path, Path(f"{path}.toml"))), None)


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    """A file's tables, which are shared and must not be changed. `kind` names it in messages."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SpecError(f"{path}: a {kind} file may hold at most 1 MiB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SpecError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SpecError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    try:
        table = _parse_toml(text)
    except RecursionError:
        raise _too_deep(path, kind) from None
    except ValueError as error:
        raise SpecError(
            f"{path} is not valid TOML: {error}{_offending_line(text, error)}. Text and figures "
            'with units go in straight quotes, as in size = "16 MiB"'
        ) from None
    level: list[object] = [table]
    for _ in range(MAX_NESTING):
        nests = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for nest in nests if isinstance(nest, list | ValuesView) for item in nest]
    if any(isinstance(each, dict | list) for each in level):
        raise _too_deep(path, kind)
    return table


# By text, since an edit can leave a file's size and time as they were.
_parse_toml = lru_cache(maxsize=64)(tomllib.loads)


def _offending_line(text: str, error: ValueError) -> str:
    """With escapes, so that a no-break space or a curly quote shows."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    return f", in {line[:80]!a}" if line else ""


def _too_deep(path: Path, kind: str) -> SpecError:
    return SpecError(f"{path} is nested too deeply to be a {kind} file: over {MAX_NESTING} levels")


def read_file(path: Path) -> SpecFile:
    table = read_toml(path, "spec")
    try:
        return _interpret(path, flatten(table))
    except SpecError as error:
        raise SpecError(f"{path}: {error}") from None


def _interpret(path: Path, written: Mapping[str, object]) -> SpecFile:
    # The [coefficients] table sets its keys apart for the reader, and is no part of their names.
    values = {key.removeprefix("coefficients."): value for key, value in written.items()}
    for key in (key for key in written if f"coefficients.{key}" in written):
        raise SpecError(f"{key}: is given twice, once under [coefficients]; keep one")
    version = values.pop("schema_version", SCHEMA_VERSION)
    if str(version) != str(SCHEMA_VERSION):
        raise SpecError(
            f"schema_version: this xpusim reads version {SCHEMA_VERSION}, not {version}; upgrade it"
        )

    def take_text(key: str) -> str | None:
        text = values.pop(key, None)
        if not isinstance(text, str | None):
            raise SpecError(f"{key}: expected text in quotes, not {text!r}")
        return text

    notes = {}
    for key in list(values):
        table, _, figure = key.partition(".")
        if figure and table in _BASIS_BY_TABLE:
            notes[figure] = Provenance(basis=_BASIS_BY_TABLE[table], note=take_text(key) or "")
    extends, source = take_text("extends"), take_text("source")
    for figure in notes:
        if not any(f"{key}.".startswith(f"{figure}.") for key in values):
            raise SpecError(
                f"{figure}: has a source or an assumption, but the file does not set it. "
                + suggest(figure, values)
            )
    if not str(values.get("name", path.stem)).strip():
        raise SpecError("name: is empty; give one, or leave it out to use the file's")
    if isinstance(stack := values.get("host.stack"), str):
        values["host.stack"] = stack.strip().lower()
    host = values.get("host.cpu")
    if isinstance(host, str):
        values["host.cpu"] = spec_beside(host.strip(), path.parent)
    if isinstance(system := values.get("host.system"), str):
        values["host.system"] = spec_beside(system.strip(), path.parent)
    return SpecFile(path, values, extends, source, notes)
