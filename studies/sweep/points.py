"""A sweep's points: each device with each combination of the values that it varies."""

import hashlib
import json
import re
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache
from itertools import product
from math import prod
from pathlib import Path
from typing import get_args

from xpusim.configs import DeviceSpec, SpecError, builtin_names, load_spec
from xpusim.configs.errors import suggest
from xpusim.configs.files import builtin_id, expand_home, read_chain
from xpusim.configs.loader import keys_of
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.placement import Strategy
from xpusim.reports.serving_limits import Limits
from xpusim.runner.job import names_module, usual_device
from xpusim.runner.llm_targets import is_llm, llm_config
from xpusim.runner.options import (
    Options,
    check_module_options,
    choice,
    precision_of,
    refuse_model_options,
    refuse_module_options,
)
from xpusim.runner.serving_options import USUAL_CARD
from xpusim.runner.targets import model_path
from xpusim.studies.sweep.axes import Axis, axes_of, settings_of
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.evaluation import job_options
from xpusim.studies.sweep.files import located
from xpusim.studies.sweep.language_models import check_options

MAX_POINTS = 100_000
# A bad value later than this in its list is an error row, so that a long list starts promptly.
_CHECKED_VALUES = 100


@dataclass(frozen=True)
class Point:
    """`chosen` has a value for each axis that applies to the device."""

    device: str
    chosen: Mapping[str, str]
    id: str


class Space:
    """What can be refused before any estimate is refused here. `sweep` has its paths located."""

    def __init__(self, sweep: Sweep) -> None:
        self.is_serving = is_llm(sweep.target)
        self.limits = Limits.parse(sweep.max_ttft, sweep.max_tpot, sweep.max_latency)
        if self.is_serving:
            config = llm_config(sweep.target)
            sweep = replace(sweep, target=str(config or sweep.target))
            sweep = replace(sweep, devices=sweep.devices or [USUAL_CARD])
        elif sweep.max_ttft or sweep.max_tpot:
            raise InvalidArgument(
                f"--max-ttft and --max-tpot are for a language model, and {sweep.target} is not "
                "one; give --max-latency."
            )
        attributes = [*sweep.attr, *(key.removeprefix("attr.") for key in sweep.vary)]
        target = sweep.target, sweep.load, attributes

        @cache
        def is_module() -> bool:
            with redirect_stdout(sys.stderr):
                return names_module(*target)

        self.axes, self._is_module = axes_of(sweep, is_module), is_module
        with redirect_stdout(sys.stderr):  # a script is loaded to learn its usual device
            self._devices = _by_name(sweep.devices or [usual_device(*target)])
        self._spec = lru_cache(maxsize=256)(
            lambda name, pairs: load_spec(self._devices[name], dict(pairs))
        )
        self._keys = {name: keys_of(type(self._spec(name, ()))) for name in self._devices}
        count = sum(prod(len(a.values) for a in self._axes_for(name)) for name in self._devices)
        if count > MAX_POINTS:
            raise InvalidArgument(
                f"The sweep has {count:,} points, and the most is {MAX_POINTS:,}; split it, or "
                "give fewer values."
            )
        self.prices = _prices(sweep.price, self._devices)
        job = replace(sweep, set=settings_of(sweep), host="", cache="")
        job = replace(job, devices=[], vary={}, price={}, out="", html="")
        job = replace(job, max_latency="", max_ttft="", max_tpot="")
        self._check_values(job)
        self.sweep = job.with_files(lambda name: located(str(expand_home(name))))

    def points(self, fingerprint: str) -> list[Point]:
        """`fingerprint` stands for the files. A point's id changes with all that its row does."""
        job = asdict(self.sweep.with_files(lambda name: Path(name).name))
        common = [fingerprint, job, [axis.column for axis in self.axes]]
        host_axis = next((a.column for a in self.axes if a.is_host), "")
        stated = cache(_stated)
        points = []
        for name, source in self._devices.items():
            own, usual_host = self._axes_for(name), self._usual_host(name)
            start = _hashed([*common, name, self.prices.get(name), stated(source)])
            for combination in product(*(axis.values for axis in own)):
                chosen = {axis.column: v for axis, v in zip(own, combination, strict=True)}
                digest = _hashed([start, combination, stated(chosen.get(host_axis, usual_host))])
                points.append(Point(name, chosen, f"p{digest[:16]}"))
        return points

    def at(self, point: Point) -> tuple[Sweep, DeviceSpec]:
        """The job with this point's values filled in, and its device."""
        sweep = self.sweep
        for axis in self._axes_for(point.device):
            sweep = axis.applied(sweep, point.chosen[axis.column])
        own = tuple((k, v) for k, v in sweep.set.items() if k in self._keys[point.device])
        spec = self._spec(point.device, own)
        if spec.host.cpu.lower() not in builtin_names():
            file = located(str(read_chain(spec.host.cpu)[-1].path))
            spec = spec.model_copy(update={"host": spec.host.model_copy(update={"cpu": file})})
        return sweep, spec

    def device_files(self) -> list[Path]:
        return [file.path for source in self._devices.values() for file in read_chain(source)]

    def host_files(self) -> list[Path]:
        hosts = {self._usual_host(name) for name in self._devices}
        hosts.update(v for a in self.axes if a.is_host for v in a.values)
        return [file.path for source in sorted(hosts) for file in read_chain(source)]

    def _usual_host(self, device: str) -> str:
        return self.sweep.set.get("host.cpu") or self._spec(device, ()).host.cpu

    def _axes_for(self, device: str) -> list[Axis]:
        """A spec's key need apply to only some devices, as `l3.size` does beside GPUs."""
        return [a for a in self.axes if a.table != "set" or a.name in self._keys[device]]

    def _check_values(self, job: Sweep) -> None:
        """Each value is tried beside the first of every other axis."""
        trials = [[axis.values[0] for axis in self.axes]]
        for index, axis in enumerate(self.axes):
            before, after = trials[0][:index], trials[0][index + 1 :]
            trials += [[*before, value, *after] for value in axis.values[1:_CHECKED_VALUES]]
        for trial in trials:
            sweep = job
            for axis, value in zip(self.axes, trial, strict=True):
                sweep = axis.applied(sweep, value)
            if self.is_serving:
                check_options(sweep)
            else:
                options = job_options(sweep)
                precision_of(options)
                choice("l3_plan", options.get("l3_plan", "best"), get_args(Strategy))
                self._check_options(options, job.target)
            for key, value in sweep.set.items():
                having = [name for name in self._devices if key in self._keys[name]]
                name = (having or list(self._devices))[0]
                try:
                    self._spec(name, ((key, value),))
                except SpecError as error:
                    raise SpecError(f"On {name}: {error}") from None

    def _check_options(self, options: Options, target: str) -> None:
        try:
            (refuse_module_options if model_path(target) else refuse_model_options)(options, target)
        except InvalidArgument:
            if not self._is_module():
                raise
            check_module_options(options, target)


def _hashed(parts: list[object]) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def _stated(source: str) -> str:
    """A digest of what a spec's files say. Where its host's file lies is no part of that."""
    return _hashed(
        [
            (file.path.stem, {k: v for k, v in file.values.items() if k != "host.cpu"})
            for file in read_chain(source)
        ]
    )


def _by_name(devices: list[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for device in devices:
        name = load_spec(device).name
        first = named.setdefault(name, device)
        if not read_chain(first)[-1].path.samefile(read_chain(device)[-1].path):
            raise InvalidArgument(
                f"{first} and {device} are both called '{name}'; give one another `name`."
            )
    return named


def _prices(given: Mapping[str, str], devices: Mapping[str, str]) -> dict[str, float]:
    """A device goes by its name or by its file's."""
    names = {Path(source).stem.lower(): name for name, source in devices.items()}
    names |= {name.lower(): name for name in devices}
    prices = {}
    for device, text in given.items():
        name = names.get(device.lower()) or names.get(
            Path(device).name.lower().removesuffix(".toml")
        )
        name = name or names.get(builtin_id(device) or "")
        if name is None:
            raise InvalidArgument(
                f"A price is given for '{device}', which is not swept. {suggest(device, devices)}"
            )
        if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", text) or not float(text):
            raise InvalidArgument(
                f"The price of {name} is '{text}'; write a positive number in digits, with no "
                "currency or thousands' marks."
            )
        prices[name] = float(text)
    return prices
