"""Merging a spec's files and overrides into one validated spec."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from xpusim.configs import attention, coefficients, quantised
from xpusim.configs.energy import with_energy
from xpusim.configs.errors import SpecError, suggest
from xpusim.configs.files import BUILTIN, flatten, locate, read_chain
from xpusim.configs.fitted import fitted_for
from xpusim.configs.links import superseded_link_keys
from xpusim.configs.migrations import is_early_calibration, rescaled, throttle_as_energy
from xpusim.configs.specs import SPEC_BY_KIND, DeviceSpec, Provenance
from xpusim.configs.stacks import load_stack
from xpusim.configs.units import POWER

_OVERRIDDEN = Provenance(basis="override", note="set for this run")
# What is known of the very device that was measured.
_MEASURED = ("accuracy.validated.", "accuracy.scored")
_BY_FAMILY = ("accuracy.validated.", "accuracy.extrapolated.")
# Keys whose values name something, and what raises if there is no such thing.
_NAMED: dict[str, Callable[[str], object]] = {
    "host.cpu": read_chain,
    "host.stack": load_stack,
    "attention_library": attention.check_library,
    "quantised_library": quantised.check_library,
}


def load_spec(
    device: str | Path | DeviceSpec, overrides: Mapping[str, object] | None = None
) -> DeviceSpec:
    """Load a built-in name, a TOML file or a spec, with overrides like `{"l3.size": "4MiB"}`."""
    if isinstance(device, str) and not overrides and (file := locate(device)).parent == BUILTIN:
        return _builtin(file)
    return _load(device, overrides)


@cache
def _builtin(file: Path) -> DeviceSpec:
    return _load(file, None)


def _load(device: str | Path | DeviceSpec, overrides: Mapping[str, object] | None) -> DeviceSpec:
    values: dict[str, object] = {}
    origins: dict[str, Provenance] = {}
    set_in: dict[str, str] = {}
    layers: list[tuple[Mapping[str, object], Mapping[str, Provenance], str, bool]] = []
    builtin = None
    if isinstance(device, DeviceSpec):
        if not overrides:
            return device
        values, origins = flatten(device.model_dump(exclude_none=True)), dict(device.origins)
        label = device.name
    else:
        label = str(device)
        for file in read_chain(device):
            layers.append((file.labelled_values, file.origins, str(file.path), file.is_builtin))
            builtin = file.path.stem if file.path.parent == BUILTIN else builtin
    given = flatten(overrides or {})
    layers.append((given, dict.fromkeys(given, _OVERRIDDEN), "override", False))
    as_measured = True
    is_early: dict[str, bool] = {}
    for layer, stated, where, is_builtin in layers:
        if not is_builtin:
            if _changes_timing(layer, values):
                as_measured = False
                values = {
                    key: each for key, each in values.items() if not key.startswith(_MEASURED)
                }
            for key in superseded_link_keys(layer, values):
                del values[key]
                origins.pop(key, None)
            is_early |= {key: is_early_calibration(layer, key, stated[key]) for key in layer}
        values |= layer
        origins |= stated
        set_in |= dict.fromkeys(layer, where)
        for old, (key, value) in throttle_as_energy(layer).items():
            values[key], origins[key] = value, stated[old]

    if not isinstance(device, DeviceSpec):
        inherits_clock = "sm.sustained_clock" not in values
        _add_fitted(values, origins, builtin, as_measured)
        for key in (key for key, early in is_early.items() if early and inherits_clock):
            values[key] = rescaled(values[key], values, builtin)
    spec = _validated(values, origins, label, set_in)
    return _within_power(with_energy(spec, _rated(spec, device, builtin, bool(given))), set_in)


def _rated(
    spec: DeviceSpec, device: str | Path | DeviceSpec, builtin: str | None, is_overridden: bool
) -> DeviceSpec:
    """The device whose energies a spec has: a change of limit or of size leaves them alone."""
    if isinstance(device, DeviceSpec):
        return device
    if builtin and locate(device) != (file := BUILTIN / f"{builtin}.toml"):
        base = _builtin(file)
        # A file that is rated below its base's idle draw describes another chip.
        is_smaller = spec.origin("power").basis != "override" and not _has_headroom(spec, base)
        if base.kind == spec.kind and not is_smaller:
            return base
    if is_overridden:
        with suppress(SpecError):  # the overrides may be what completes it
            return load_spec(str(device))
    return spec


def _has_headroom(spec: DeviceSpec, idling: DeviceSpec) -> bool:
    return not spec.power or spec.power > (idling.energy.idle or 0)


def _within_power(spec: DeviceSpec, set_in: Mapping[str, str]) -> DeviceSpec:
    if not _has_headroom(spec, spec):
        limit, idle = (POWER.format(watts or 0) for watts in (spec.power, spec.energy.idle))
        raise SpecError(
            f"{set_in.get('energy.idle') or set_in.get('power', spec.name)}: power: a limit of "
            f"{limit} leaves nothing for work, since {spec.name} draws {idle} when idle; "
            "raise the limit, or lower energy.idle"
        )
    return spec


def spec_from_values(values: dict[str, object], label: str) -> DeviceSpec:
    """A spec from dotted keys alone, completed with the fitted figures of its groups."""
    origins: dict[str, Provenance] = {}
    _add_fitted(values, origins, None, False)
    spec = _validated(values, origins, label, {})
    return with_energy(spec, spec)


def _add_fitted(
    values: dict[str, object],
    origins: dict[str, Provenance],
    builtin: str | None,
    as_measured: bool,
) -> None:
    for key, (value, origin) in fitted_for(values, builtin).items():
        if key not in values and (as_measured or not key.startswith(_MEASURED)):
            values[key], origins[key] = value, origin


def _validated(
    values: dict[str, object], origins: dict[str, Provenance], label: str, set_in: Mapping[str, str]
) -> DeviceSpec:
    model = _model_for(values, label)
    known = keys_of(model)
    unknown = values.keys() - known
    for key in values:
        if key in unknown and not key.startswith(_BY_FAMILY):
            raise SpecError(f"{set_in.get(key, label)}: {_unknown_key(key, known)}")
    for key, check in _NAMED.items():
        try:
            if key in values:
                check(str(values[key]))
        except SpecError as error:
            raise SpecError(f"{set_in.get(key, label)}: {key}: {error}") from None
    if "host.cpu" in values and (host := locate(str(values["host.cpu"]))).parent == BUILTIN:
        values["host.cpu"] = host.stem
    try:
        return model.model_validate(nest(values) | {"origins": origins})
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"]))
            cause = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "missing":
                cause = "is missing; set it, or extend a built-in device"
            problems.append(": ".join(filter(None, [set_in.get(key, label), key, cause])))
        raise SpecError("\n".join(problems)) from None


def _changes_timing(layer: Mapping[str, object], values: Mapping[str, object]) -> bool:
    """Whether these values make it another device than the one that was measured."""
    harmless = ("name", "description", "cache", "gm.size", "attention_library", "quantised_library")
    return any(
        values.get(key) != value and str(values.get(key)) != value  # an override may be text
        for key, value in layer.items()
        if key not in harmless and not key.startswith("host.")
    )


def _model_for(values: dict[str, object], label: str) -> type[DeviceSpec]:
    if "kind" not in values:
        every_key = {key for model in SPEC_BY_KIND.values() for key in keys_of(model)}
        for key in values.keys() - every_key:
            raise SpecError(f"{label}: {_unknown_key(key, every_key)}")
        raise SpecError(
            f"{label}: kind: is missing; set it to xpu, gpu or cpu, or extend a built-in device, "
            'as in extends = "kunlun-r200"'
        )
    kind = values["kind"] = str(values["kind"]).strip().lower()
    if kind == "system":
        raise SpecError(f"{label}: describes a system, and not one device; give it as --system")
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
def keys_of(model: type[BaseModel]) -> tuple[str, ...]:
    keys: list[str] = []
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += [f"{name}.{key}" for key in keys_of(field.annotation)]
        elif not field.exclude:
            keys.append(name)
    return tuple(keys)


@cache
def coefficient_keys(model: type[BaseModel]) -> frozenset[str]:
    """Those of its keys that `coefficients` declares. The others are facts or settings."""
    bases = (base for base in model.__mro__ if base.__module__ == coefficients.__name__)
    keys = {key for base in bases for key in keys_of(base)}
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys |= {f"{name}.{key}" for key in coefficient_keys(field.annotation)}
    return frozenset(keys)


def nest(values: Mapping[str, object]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for key, value in values.items():
        *tables, name = key.split(".")
        table = root
        for table_name in tables:
            table = table.setdefault(table_name, {})
        table[name] = value
    return root
