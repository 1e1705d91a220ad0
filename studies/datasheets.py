"""A spec for a GPU that is known only by its row in a devices.csv."""

import re
from math import hypot, inf, log
from operator import attrgetter
from pathlib import Path

from xpusim.configs import SpecError, builtin_names, load_spec
from xpusim.configs.files import BUILTIN, read_chain
from xpusim.configs.specs import GPUSpec
from xpusim.studies.measurements import by_column, read_records

_RATES = {
    "macs_per_cycle.float32": "fp32_tflops",
    "macs_per_cycle.float16": "fp16_tflops",
    "macs_per_cycle.bfloat16": "bf16_tflops",
    "macs_per_cycle.int8": "int8_tops",
    "tensor_macs_per_cycle.tf32": "tf32_tensor_tflops",
    "tensor_macs_per_cycle.float16": "fp16_tensor_tflops",
    "tensor_macs_per_cycle.bfloat16": "bf16_tensor_tflops",
    "tensor_macs_per_cycle.int8": "int8_tensor_tops",
    "tensor_macs_per_cycle.fp8": "fp8_tensor_tflops",
    "tensor_macs_per_cycle.fp4": "fp4_tensor_tflops",
}
# What no column gives, and a compute capability decides.
_BY_CAPABILITY = (
    "gm.technology",
    "sm.max_threads",
    "sm.max_blocks",
    "sm.macs_per_cycle.float64",
    "sm.tensor_macs_per_cycle.float64",
)
# Assumed shares of the memory on the box: what the driver keeps, and ECC's check bits in GDDR.
_DRIVER_SHARE, _ECC_SHARE = 0.02, 1 / 16
# Desktop and workstation cards come with ECC off, or have none.
_WITHOUT_ECC = re.compile("geforce|gtx|rtx|titan|quadro", re.IGNORECASE)


def values_from_table(path: Path, name: str) -> dict[str, object] | None:
    """The spec's dotted keys, or None if the table lacks the device."""
    if not path.is_file():
        return None
    header, records = read_records(path)
    rows = (by_column(header, cells) for _, cells in records)
    row = next((row for row in rows if row.get("device", "").lower() == name.lower()), None)
    if row is None:
        return None
    try:
        row = _completed(row)
    except ValueError as error:
        raise SpecError(f"{path}: the row of {name} has a bad number ({error}).") from None
    if row.get("kind", "").lower() != "gpu":
        raise SpecError(
            f"Only a GPU can be built from {path}; put a spec in {name}.toml beside it."
        )
    family = BUILTIN / "families" / f"{Path(row.get('architecture', '')).name.lower()}.toml"
    values = _stated(family if family.is_file() else BUILTIN / "families" / "cuda.toml")
    try:
        count, hertz = int(row["sm_count"]), float(row["boost_clock_mhz"]) * 1e6
        bandwidth = float(row["dram_gb_per_s"]) * 1e9
        values |= _usual_for(float(row["compute_capability"]))
        label = f"{name} {row.get('name', '')}"
        pays_for_ecc = values["gm.technology"] == "gddr" and not _WITHOUT_ECC.search(label)
        usable = (1 - _ECC_SHARE * pays_for_ecc) * (1 - _DRIVER_SHARE)
        values |= {
            "name": name,
            "compute_capability": row["compute_capability"],
            "clock": f"{hertz} Hz",
            "power": row.get("tdp_w") or None,
            "gm.size": f"{float(row['dram_gb']) * 2**10 * usable:.0f} MiB",
            "gm.bandwidth": f"{bandwidth} B/s",
            "l2.size": f"{row['l2_mib']} MiB",
            "sm.count": count,
            "sm.shared_memory": f"{row['shared_mem_per_sm_kib']} KiB",
        }
        peaks = {column: float(row.get(column) or 0) for column in _RATES.values()}
        for key, column in _RATES.items():
            values[f"sm.{key}"] = peaks[column] * 1e12 / (2 * count * hertz)
    except (KeyError, ValueError, ZeroDivisionError) as error:
        raise SpecError(
            f"{path}: the row of {name} lacks a column or a number ({error})."
        ) from None
    # A float16 peak that is a quarter of the int8 peak, not half, is a GeForce card's capped one.
    if 3 < peaks["int8_tensor_tops"] / (peaks["fp16_tensor_tflops"] or inf) < 5:
        values["sm.tensor_cap"] = 0.5
    return {key: value for key, value in values.items() if value is not None}


def _completed(row: dict[str, str]) -> dict[str, str]:
    """With the columns that its table lacks, scaled from the nearest card of its architecture."""
    wanted = {"kind", "compute_capability", "sm_count", "boost_clock_mhz", *_RATES.values()}
    peak, bandwidth = (float(row.get(key) or 0) for key in ("fp16_tensor_tflops", "dram_gb_per_s"))
    if wanted <= row.keys() or not (0 < peak < inf and 0 < bandwidth < inf):
        return row
    alike = [
        (spec, 2e-12 * spec.sm.count * spec.clock * rate)
        for spec in map(load_spec, builtin_names())
        if isinstance(spec, GPUSpec) and spec.architecture == row.get("architecture", "").lower()
        if (rate := spec.sm.tensor_macs_per_cycle.float16)
    ]
    if not alike:
        return row
    spec, its_peak = min(
        alike,
        key=lambda each: hypot(log(each[1] / peak), log(each[0].gm.bandwidth / bandwidth / 1e9)),
    )
    scale = peak / its_peak
    usual: dict[str, object] = {
        "kind": "gpu",
        "compute_capability": spec.compute_capability,
        "sm_count": max(1, round(spec.sm.count * scale)),
        "boost_clock_mhz": spec.clock / 1e6,
        "shared_mem_per_sm_kib": spec.sm.shared_memory / 2**10,
    }
    for key, column in _RATES.items():
        usual[column] = 2e-12 * spec.sm.count * spec.clock * scale * (attrgetter(key)(spec.sm) or 0)
    # Every GPU has float32 lanes, so a blank there is a figure that is not known.
    stated = {key: value for key, value in row.items() if value or key != "fp32_tflops"}
    return {key: str(value) for key, value in usual.items()} | stated


def _stated(path: Path) -> dict[str, object]:
    return {key: value for file in read_chain(path) for key, value in file.values.items()}


def _usual_for(capability: float) -> dict[str, object]:
    """The figures of a built-in GPU of this compute capability, if there is one."""
    for name in builtin_names():
        values = _stated(BUILTIN / f"{name}.toml")
        if values.get("compute_capability") == capability:
            return {key: values[key] for key in _BY_CAPABILITY if key in values}
    # Every part of compute capability 10.x is a data-centre one.
    return {"gm.technology": "hbm" if 10 <= capability < 11 else "gddr"}
