"""Ranking a kernel's configurations by their simulated time."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any

from xpusim.configs import DeviceSpec, load_spec
from xpusim.devices import (
    FindingError,
    InvalidArgument,
    PreconditionNotMet,
    ResourceExhausted,
    create,
)
from xpusim.sim.timeline import schedule

_MAX_CONFIGS = 4096

Config = Mapping[str, Any]


@dataclass(frozen=True)
class Ranking:
    """`timed` holds (configuration, microseconds), fastest first; `left_out`, (one, the reason)."""

    timed: list[tuple[Config, float]]
    left_out: list[tuple[Config, str]]

    @property
    def best(self) -> Config:
        if not self.timed:
            reason = self.left_out[0][1] if self.left_out else "none was given"
            raise ResourceExhausted(f"No configuration can run: {reason}")
        return self.timed[0][0]

    def __str__(self) -> str:
        def spelt(config: Config) -> str:
            return ", ".join(f"{name}={value}" for name, value in config.items())

        lines = [f"{us:10.2f} us  {spelt(config)}" for config, us in self.timed]
        lines += [f"{'left out':>13}  {spelt(config)}: {why}" for config, why in self.left_out]
        return "\n".join(lines)


def autotune(
    launch: Callable[..., object],
    device: str | Path | DeviceSpec,
    configs: Mapping[str, Iterable[Any]] | Iterable[Config],
) -> Ranking:
    """Estimate `launch(ctx, **config)` on a new context for each configuration.

    `configs` lists them, or maps each name to its choices. Those that do not fit, or that have an
    error finding, are left out. A kernel that depends on its data is run instead.
    """
    if isinstance(configs, Mapping):
        names = list(configs)
        for name, choices in configs.items():
            if isinstance(choices, str) or not isinstance(choices, Iterable):
                raise InvalidArgument(f"Give {name} a list of choices, such as [{choices!r}].")
        configs = (dict(zip(names, each, strict=True)) for each in product(*configs.values()))
    candidates = list(islice(configs, _MAX_CONFIGS + 1))
    if len(candidates) > _MAX_CONFIGS:
        raise InvalidArgument(f"autotune takes at most {_MAX_CONFIGS:,} configurations.")
    spec, ranking = load_spec(device), Ranking([], [])
    for config in candidates:
        try:
            try:
                ranking.timed.append((config, _microseconds(launch, spec, config, values=False)))
            except PreconditionNotMet:
                ranking.timed.append((config, _microseconds(launch, spec, config, values=True)))
        except FindingError as error:
            ranking.left_out.append((config, error.finding.message))
        except ResourceExhausted as error:
            ranking.left_out.append((config, error.args[0]))
    ranking.timed.sort(key=lambda trial: trial[1])
    return ranking


def _microseconds(
    launch: Callable[..., object], spec: DeviceSpec, config: Config, *, values: bool
) -> float:
    with create(spec, values=values) as ctx:
        launch(ctx, **config)
    return round(schedule(ctx.trace()).seconds * 1e6, 6)
