"""Merging a spec's files and overrides into one validated spec."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from xpusim.configs.errors import SpecError, suggest
from xpusim.configs.files import flatten, read_chain
from xpusim.configs.specs import SPEC_BY_KIND, DeviceSpec, Origin

_OVERRIDDEN = Origin(basis="override", note="set for this run")


def load_spec(
    device: str | Path | DeviceSpec, overrides: Mapping[str, object] | None = None
) -> DeviceSpec:
    """A spec from a built-in name, a TOML file or another spec, with dotted-key overrides."""
    values: dict[str, object] = {}
    origins: dict[str, Origin] = {}
    set_in: dict[str, str] = {}
    if isinstance(device, DeviceSpec):
        if not overrides:
            return device
        values, origins = flatten(device.model_dump(exclude_none=True)), dict(device.origins)
        label = device.name
    else:
        label = str(device)
        for file in read_chain(device):
            values |= {"name": file.path.stem, "description": ""} | file.values
            origins |= {key: file.origin(key) for key in file.values}
            set_in |= dict.fromkeys(file.values, str(file.path))
    for key, value in flatten(overrides or {}).items():
        values[key], origins[key], set_in[key] = value, _OVERRIDDEN, "override"

    model = _model_for(values, label)
    known = _keys_of(model)
    for key in values:
        if key not in known:
            raise SpecError(f"{set_in.get(key, label)}: {_unknown_key(key, known)}")
    if "host" in values:
        try:
            read_chain(str(values["host"]))
        except SpecError as error:
            raise SpecError(f"{set_in.get('host', label)}: host: {error}") from None
    try:
        return model.model_validate(_nest(values) | {"origins": origins})
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"]))
            cause = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "missing":
                cause = "is missing; set it, or extend a built-in device"
            problems.append(": ".join(filter(None, [set_in.get(key, label), key, cause])))
        raise SpecError("\n".join(problems)) from None


def _model_for(values: dict[str, object], label: str) -> type[DeviceSpec]:
    if "kind" not in values:
        every_key = {key for model in SPEC_BY_KIND.values() for key in _keys_of(model)}
        for key in values.keys() - every_key:
            raise SpecError(f"{label}: {_unknown_key(key, every_key)}")
        raise SpecError(
            f"{label}: kind: is missing; set it to xpu, gpu or cpu, or extend a built-in device, "
            'as in extends = "kunlun-r200"'
        )
    kind = values["kind"] = str(values["kind"]).strip().lower()
    if kind not in SPEC_BY_KIND:
        raise SpecError(f"{label}: kind: '{kind}' is not xpu, gpu or cpu")
    return SPEC_BY_KIND[kind]


def _unknown_key(key: str, known: Iterable[str]) -> str:
    if key in ("extends", "source"):
        return f"{key}: belongs in a spec file, and cannot be overridden"
    if members := [name for name in known if name.startswith(f"{key}.")]:
        return f"{key}: is a table; set one of {', '.join(members)}"
    return f"{key}: unknown key. {suggest(key, [*known, 'extends', 'source'])}"


@cache
def _keys_of(model: type[BaseModel]) -> tuple[str, ...]:
    keys: list[str] = []
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += [f"{name}.{key}" for key in _keys_of(field.annotation)]
        elif not field.exclude:
            keys.append(name)
    return tuple(keys)


def _nest(values: Mapping[str, object]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for key, value in values.items():
        *tables, name = key.split(".")
        table = root
        for table_name in tables:
            table = table.setdefault(table_name, {})
        table[name] = value
    return root
