"""Reading specs that were written for an earlier release, so that they keep their meaning."""

from collections.abc import Mapping
from contextlib import suppress

from xpusim.configs.specs import Provenance

# These files hold loop efficiencies that were fitted beside a `sm.sustained_clock` of about 1.4,
# which they inherit. It now averages 1, and only the product of the two bears on time.
_EARLIER_CLOCKS = {
    "hbm": 1.534,
    "gddr": 1.283,
    "a100-pcie-40g": 1.535,
    "a100-pcie-80g": 1.497,
    "a100-sxm4-80g": 1.544,
    "gtx1080ti": 1.46,
    "h100-sxm": 1.505,
    "l40s": 1.241,
    "m40": 1.197,
    "p4": 1.228,
    "t4": 1.241,
    "titan-x-maxwell": 1.301,
    "titan-x-pascal": 1.34,
    "v100-pcie": 1.571,
    "v100-sxm2": 1.578,
}
LOOP_EFFICIENCIES = tuple(
    f"{loop}.efficiency"
    for loop in ("fma_gemm", "fma_conv", "tensor_gemm", "tensor_conv", "winograd")
)


def is_early_calibration(values: Mapping[str, object], key: str, origin: Provenance) -> bool:
    """Whether a file's value is such an efficiency. Later ones come with `accuracy.scored`."""
    by_calibrate = origin.basis == "fitted" and origin.note.startswith("by xpusim calibrate")
    return key in LOOP_EFFICIENCIES and by_calibrate and "accuracy.scored" not in values


def rescaled(efficiency: object, values: Mapping[str, object], builtin: str | None) -> object:
    """The efficiency that gives the same rate with the spec's present `sm.sustained_clock`."""
    memory = str(values.get("gm.technology", "")).lower()
    earlier = _EARLIER_CLOCKS.get(builtin or "") or _EARLIER_CLOCKS.get(memory, 1)
    present = values.get("sm.sustained_clock", 1)
    if not (isinstance(efficiency, float) and isinstance(present, int | float) and efficiency <= 1):
        return efficiency  # validation will name the fault
    return min(1.0, round(efficiency * earlier / present, 4))


def throttle_as_energy(values: Mapping[str, object]) -> dict[str, tuple[str, object]]:
    """For each key of `throttle` that is set, the key of `energy` that it means and its value."""
    found: dict[str, tuple[str, object]] = {}
    for old, new in (
        ("throttle.fma_watts", "energy.vector_cycle"),
        ("throttle.tensor_watts", "energy.matrix_cycle"),
        ("throttle.exponent", "energy.voltage_exponent"),
    ):
        if old in values and new not in values:
            with suppress(ValueError):  # validation will name the fault
                number = float(str(values[old]))
                if old.endswith("watts") and 0 < number <= 1e9:
                    found[old] = new, f"{number:.12f} nJ"
                elif 0.01 <= number <= 1:
                    found[old] = new, 1 / number - 1
    return found
