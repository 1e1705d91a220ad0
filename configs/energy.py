"""A device's energy figures, worked out from its rated power where its spec does not give them."""

import tomllib
from functools import cache
from typing import NamedTuple, TypeVar

from xpusim.configs.files import BUILTIN
from xpusim.configs.specs import CPUSpec, DeviceSpec, GPUSpec, Provenance, Units, XPUSpec

SHARES_FILE = BUILTIN / "models" / "energy.toml"

_Spec = TypeVar("_Spec", bound=DeviceSpec)
# With no rated power, a device is taken to have this for each byte a second of its memory.
_WATTS_PER_BANDWIDTH = 0.3e-9
# The crowding of a usual data-centre GPU: its SMs times their GHz, over its rated watts.
_USUAL_CROWDING = 0.4


class PowerShares(NamedTuple):
    """What each part of a device draws at its peak rate, as a share of the rated power."""

    idle: float
    active: float
    vector: float
    matrix: float
    gm: float
    chip_byte: float
    """Not a share of the power: the energy of a byte on the chip over that of one from memory."""
    vector_crowding: float
    matrix_crowding: float
    """An engine's share grows as a GPU's crowding, raised to this."""
    voltage_exponent: float
    voltage_floor: float


@cache
def power_shares(kind: str) -> PowerShares:
    return PowerShares(**tomllib.loads(SHARES_FILE.read_text(encoding="utf-8"))[kind])


def energy_figures(spec: DeviceSpec, shares: PowerShares) -> dict[str, float]:
    """The keys of `energy` for a device that draws these shares."""
    rated = spec.power or spec.gm.bandwidth * _WATTS_PER_BANDWIDTH
    vector, matrix = _engines(spec)
    crowding, duty = 1.0, 1.0
    if isinstance(spec, GPUSpec):  # a card with many fast SMs for its watts is further over them
        crowding = vector.count * spec.clock / 1e9 / rated / _USUAL_CROWDING
        duty = spec.sm.tensor_cap  # capped tensor cores idle for the rest of each cycle

    # Large cards have wider tensor cores in place of more SMs, so theirs never fall short.
    matrix_growth = max(1, crowding) ** shares.matrix_crowding

    def per_cycle(share: float, units: Units) -> float:
        return share * rated / (units.count * spec.clock)

    gm_byte = shares.gm * rated / spec.gm.bandwidth
    return {
        "idle": shares.idle * rated,
        "active": shares.active * rated,
        "vector_cycle": per_cycle(shares.vector * crowding**shares.vector_crowding, vector),
        "matrix_cycle": per_cycle(shares.matrix * matrix_growth * duty, matrix),
        "gm_byte": gm_byte,
        "chip_byte": shares.chip_byte * gm_byte,
        "voltage_exponent": shares.voltage_exponent,
        "voltage_floor": shares.voltage_floor,
    }


def with_energy(spec: _Spec, rated: DeviceSpec) -> _Spec:
    """With every energy figure that it lacks taken from `rated`: itself, before any change."""
    lacking = [key for key, value in spec.energy if value is None]
    if not lacking:
        return spec
    usual = energy_figures(rated, power_shares(rated.kind))
    derived = Provenance(basis="assumed", note="a usual share of the rated power")
    if not rated.power:
        derived = Provenance(basis="assumed", note="from the bandwidth, as no power is rated")
    elif isinstance(rated, GPUSpec):
        derived = Provenance(basis="fitted", note="a share of the rated power, for every GPU")
    figures, origins = {}, dict(spec.origins)
    for key in lacking:
        stated = getattr(rated.energy, key)
        figures[key] = float(f"{usual[key]:.4g}") if stated is None else stated
        origins[f"energy.{key}"] = derived if stated is None else rated.origin(f"energy.{key}")
    energy = spec.energy.model_copy(update=figures)
    return spec.model_copy(update={"energy": energy, "origins": origins})


def _engines(spec: DeviceSpec) -> tuple[Units, Units]:
    """The units that hold the lanes, and those that hold the matrix engine."""
    if isinstance(spec, XPUSpec):
        return spec.cluster, spec.sdnn
    assert isinstance(spec, GPUSpec | CPUSpec)
    return (spec.sm, spec.sm) if isinstance(spec, GPUSpec) else (spec.core, spec.core)
