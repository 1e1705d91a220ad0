"""Rows that measured power under a limit: the kernel that each ran, and its card."""

from dataclasses import replace

from xpusim.configs import DeviceSpec, load_spec
from xpusim.memory.errors import InvalidArgument
from xpusim.studies import schemas
from xpusim.studies.measurements import Row

_PHASES = {"attention_prefill": "prefill", "attention_decode": "decode"}


def kernel_row(row: Row) -> Row:
    """The row of a table of latencies that describes the same kernel."""
    op = row.text("op")
    if op in _PHASES:
        return replace(row, family="attention", values={**row.values, "phase": _PHASES[op]})
    if op != "gemm":
        known = ", ".join(("gemm", *_PHASES))
        raise InvalidArgument(f"op is '{op}', and this table predicts only {known}.")
    family, values, obstacle = schemas.interpret("linear", row.values)
    return replace(row, family=family, values=values, obstacle=obstacle)


def at_limit(spec: DeviceSpec, row: Row) -> DeviceSpec:
    """With the row's power limit, if it gives one."""
    if (watts := row.measured("power_limit_w")) is None and not row.is_blank("power_limit_w"):
        raise InvalidArgument(
            f"power_limit_w is '{row.values['power_limit_w']}'; "
            "write a positive number of watts with no unit, or leave it blank."
        )
    return spec if watts in (None, spec.power) else load_spec(spec, {"power": watts})
