"""A spec for a GPU that is known only by its row in a devices.csv."""

from pathlib import Path

from xpusim.configs import SpecError
from xpusim.configs.files import BUILTIN, read_chain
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
}
# Of the cards whose compute capability ends in .0, all are data-centre parts with HBM.
_HBM_MINOR_VERSION = ".0"


def values_from_table(path: Path, name: str) -> dict[str, object] | None:
    """The spec's dotted keys, or None if the table lacks the device."""
    if not path.is_file():
        return None
    header, records = read_records(path)
    rows = (by_column(header, cells) for _, cells in records)
    row = next((row for row in rows if row.get("device", "").lower() == name.lower()), None)
    if row is None:
        return None
    if row.get("kind", "").lower() != "gpu":
        raise SpecError(
            f"Only a GPU can be built from {path}; put a spec in {name}.toml beside it."
        )
    family = BUILTIN / "families" / f"{Path(row.get('architecture', '')).name.lower()}.toml"
    chain = read_chain(family if family.is_file() else BUILTIN / "families" / "cuda.toml")
    values = {key: value for file in chain for key, value in file.values.items()}
    try:
        count, hertz = int(row["sm_count"]), float(row["boost_clock_mhz"]) * 1e6
        bandwidth = float(row["dram_gb_per_s"]) * 1e9
        values |= {
            "name": name,
            "compute_capability": row["compute_capability"],
            "clock": f"{hertz} Hz",
            "power": row.get("tdp_w") or None,
            "gm.technology": "hbm"
            if row["compute_capability"].endswith(_HBM_MINOR_VERSION)
            else "gddr",
            "gm.size": f"{row['dram_gb']} GiB",
            "gm.bandwidth": f"{bandwidth} B/s",
            "l2.size": f"{row['l2_mib']} MiB",
            "sm.count": count,
            "sm.shared_memory": f"{row['shared_mem_per_sm_kib']} KiB",
        }
        for key, column in _RATES.items():
            values[f"sm.{key}"] = float(row.get(column) or 0) * 1e12 / (2 * count * hertz)
    except (KeyError, ValueError, ZeroDivisionError) as error:
        raise SpecError(
            f"{path}: the row of {name} lacks a column or a number ({error})."
        ) from None
    return {key: value for key, value in values.items() if value is not None}
