"""A sweep's points: each device with each combination of the values that it varies."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, get_args

from xpusim.configs import DeviceSpec, load_spec
from xpusim.configs.errors import suggest
from xpusim.configs.files import read_chain
from xpusim.configs.loader import keys_of
from xpusim.configs.specs import SPEC_BY_KIND
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.placement import Strategy
from xpusim.runner import values
from xpusim.runner.job import usual_device
from xpusim.runner.options import choice, precision_of
from xpusim.runner.targets import model_path
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.rows import RESERVED

MAX_POINTS = 100_000
_TABLES = ("set", "dim", "shape", "attr", "layout")


class Axis(NamedTuple):
    """`column` is the key as it was typed. It sets `name` in a Sweep's table, or a field."""

    column: str
    table: str
    name: str
    values: list[str]


@dataclass(frozen=True)
class Point:
    """`chosen` has a value for each axis that applies to the device."""

    device: str
    chosen: Mapping[str, str]
    id: str


class Space:
    """Everything that can be refused before any estimate is refused here."""

    def __init__(self, sweep: Sweep) -> None:
        vary = {key: list(dict.fromkeys(given)) for key, given in sweep.vary.items()}
        devices = sweep.devices + [
            d for k in list(vary) if k.lower() == "device" for d in vary.pop(k)
        ]
        count = max(1, len(devices)) * prod(map(len, vary.values()))
        if count > MAX_POINTS:
            raise InvalidArgument(
                f"The sweep has {count:,} points, and the most is {MAX_POINTS:,}; split it, or "
                "give fewer values."
            )
        stated = {"host.stack": sweep.host.lower(), "cache": sweep.cache.lower()}
        settings = {k.lower(): v for k, v in sweep.set.items()} | {
            k: v for k, v in stated.items() if v
        }
        self.sweep = replace(sweep, set=settings)
        self.devices = _by_name(devices or [usual_device(sweep.target, sweep.load)])
        self.axes = [self._axis(key, given) for key, given in vary.items()]
        if len({(axis.table, axis.name) for axis in self.axes}) < len(self.axes):
            raise InvalidArgument(f"Two of {', '.join(vary)} name the same thing; keep one.")
        self._spec = lru_cache(maxsize=256)(
            lambda name, pairs: load_spec(self.devices[name], dict(pairs))
        )
        self._keys = {name: keys_of(type(self._spec(name, ()))) for name in self.devices}
        self._check_values()

    def points(self, fingerprint: str) -> list[Point]:
        """`fingerprint` stands for the files. A point's id changes with all that its row does."""
        ignored = {"devices": [], "vary": {}, "price": {}, "out": "", "html": ""}
        common = json.dumps(
            [fingerprint, asdict(self.sweep) | ignored, [a.column for a in self.axes]]
        )
        points = []
        for name, source in self.devices.items():
            own = [
                axis for axis in self.axes if axis.table != "set" or axis.name in self._keys[name]
            ]
            spec = json.dumps(
                [name, self.prices.get(name), [f.values for f in read_chain(source)]], default=str
            )
            start = hashlib.sha256(f"{common}{spec}".encode())
            for combination in product(*(axis.values for axis in own)):
                chosen = {axis.column: v for axis, v in zip(own, combination, strict=True)}
                digest = start.copy()
                digest.update(json.dumps(chosen).encode())
                points.append(Point(name, chosen, f"p{digest.hexdigest()[:16]}"))
        return points

    def at(self, point: Point) -> tuple[Sweep, DeviceSpec]:
        """The sweep with this point's values filled in, and its device."""
        sweep = self.sweep
        for column, table, name, _ in self.axes:
            if (value := point.chosen.get(column)) is None:
                continue
            if table == "placeholder":
                shapes = {k: v.replace(f"{{{name}}}", value) for k, v in sweep.shape.items()}
                sweep = replace(sweep, shape=shapes)
            else:
                given: Any = getattr(sweep, table) | {name: value} if name else value
                sweep = replace(sweep, **{table: given})
        own = tuple((k, v) for k, v in sweep.set.items() if k in self._keys[point.device])
        return replace(sweep, vary={}, devices=[]), self._spec(point.device, own)

    @cached_property
    def prices(self) -> dict[str, float]:
        names = {name.lower(): name for name in self.devices}
        prices = {}
        for device, text in self.sweep.price.items():
            name = names.get(device.lower()) or names.get(Path(device).stem.lower())
            if name is None:
                raise InvalidArgument(
                    f"A price is given for '{device}', which is not swept. "
                    + suggest(device, self.devices)
                )
            if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", text) or not float(text):
                raise InvalidArgument(
                    f"The price of {name} is '{text}'; write a positive number in digits, with no "
                    "currency or thousands' marks."
                )
            prices[name] = float(text)
        return prices

    def host_files(self) -> Iterator[Path]:
        hosts = {self._spec(name, ()).host.cpu for name in self.devices}
        hosts.update(v for axis in self.axes if axis.name == "host.cpu" for v in axis.values)
        hosts.update(filter(None, [self.sweep.set.get("host.cpu")]))
        for source in sorted(hosts):
            yield from (file.path for file in read_chain(source))

    def _axis(self, key: str, given: list[str]) -> Axis:
        if not given:
            raise InvalidArgument(f"'{key}' is varied over no values; give them as {key}=A,B,C.")
        lower, is_model = key.lower(), model_path(self.sweep.target) is not None
        table, _, rest = key.partition(".")
        if key in RESERVED:
            raise InvalidArgument(
                f"'{key}' is a column of the results; write attr.{key} or dim.{key}."
            )
        if lower.replace("-", "_") in ("precision", "l3_plan"):
            return Axis(key, lower.replace("-", "_"), "", given)
        if lower == "host":
            return Axis(key, "set", "host.stack", given)
        if rest and table.lower() in _TABLES:
            return Axis(key, table.lower(), rest.lower() if table.lower() == "set" else rest, given)
        if any(f"{{{key}}}" in shape for shape in self.sweep.shape.values()):
            return Axis(key, "placeholder", key, given)
        if rest or any(lower in keys_of(model) for model in SPEC_BY_KIND.values()):
            return Axis(key, "set", lower, given)
        return Axis(key, "dim" if is_model else "attr", key, given)

    def _check_values(self) -> None:
        """A spec's key need apply to only some devices, as `l3.size` does beside GPUs."""
        settings = [*self.sweep.set.items()]
        settings += [(a.name, value) for a in self.axes if a.table == "set" for value in a.values]
        for key, value in settings:
            having = [name for name in self.devices if key in self._keys[name]]
            self._spec((having or list(self.devices))[0], ((key, value),))
        for _, table, name, given in self.axes:
            for value in given:
                if table in ("dim", "placeholder"):
                    values.sizes({name: value})
                elif table == "shape":
                    values.shape(name, value)
                elif table == "precision":
                    precision_of({"precision": value})
                elif table == "l3_plan":
                    choice(table, value, get_args(Strategy))


def _by_name(devices: list[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for device in devices:
        name = load_spec(device).name
        if read_chain(named.setdefault(name, device))[-1].path != read_chain(device)[-1].path:
            raise InvalidArgument(
                f"{named[name]} and {device} are both called '{name}'; give one another `name`."
            )
    return named
