"""A measured row of a quantised linear layer: its operands, and the library that ran it."""

from typing import NamedTuple

from xpusim.configs.errors import suggest
from xpusim.configs.quantised import library_names
from xpusim.memory.errors import InvalidArgument
from xpusim.runner import Shaped
from xpusim.studies.measurements import Row

# aiconfigurator reads TensorRT's layer profiler once, straight after other large products.
PROFILED = "trtllm_profiled"


class _Format(NamedTuple):
    """Scales are for each row, or for a `block` of one; a weight's may span `block_rows` rows."""

    weights: str
    activations: str
    is_quantising_timed: bool = False
    block: int = 0
    block_rows: int = 1
    scales: str = "float32"


_FORMATS = {
    "fp8": _Format("fp8", "fp8", True),
    "fp8_block": _Format("fp8", "fp8", True, 128, 128),
    "nvfp4": _Format("fp4", "fp4", True, 16, scales="fp8"),
    "mxfp4": _Format("fp4", "fp4", True, 32, scales="float8_e8m0fnu"),
    "w8a8": _Format("int8", "int8"),
    "int8": _Format("int8", "int8"),
    "w8a16": _Format("int8", "float16"),
    "w4a16": _Format("int4", "float16"),
}


def layer_of(row: Row) -> tuple[dict[str, Shaped], dict[str, object], dict[str, object] | None]:
    """The inputs and attributes of `quantised_linear`, and those that quantise x, if timed."""
    if (form := _FORMATS.get(row.dtype)) is None:
        raise InvalidArgument(
            f"xpusim has no model of linear layers quantised as '{row.dtype}'. "
            + suggest(row.dtype, list(_FORMATS))
        )
    m, n, k = map(row.integer, "mnk")
    scales = (-(-n // form.block_rows), -(-k // form.block)) if form.block else (n,)
    inputs = {
        "x": Shaped((m, k), "bfloat16" if form.is_quantising_timed else form.activations),
        "weight": Shaped((n, k), form.weights),
        "weight_scale": Shaped(scales, form.scales),
    }
    if not form.is_quantising_timed:
        if form.activations == form.weights:
            inputs["x_scale"] = Shaped((m,), "float32")
        return inputs, {}, None
    per = {"per": "block", "block_size": form.block} if form.block else {"per": "row"}
    attrs = {"block_size": form.block, "dtype": "bfloat16"}
    return inputs, attrs, {"dtype": form.activations, **per}


def library_of(row: Row) -> str:
    """The one that its `software` names, in any version; empty to leave that to the spec."""
    name = row.text("software").partition("-")[0]
    if row.family != "quantised" or name not in library_names():
        return ""
    return PROFILED if (row.text("source"), name) == ("aiconfigurator", "trtllm") else name
