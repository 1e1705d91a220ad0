"""A decoder in the types that it is asked to have, and that a device can use."""

from dataclasses import replace

from xpusim.configs import DeviceSpec
from xpusim.configs.errors import suggest
from xpusim.memory.dtypes import DType, bfloat16, float16, float32
from xpusim.memory.errors import InvalidArgument
from xpusim.models.llm.decoder import Decoder
from xpusim.models.llm.formats import FORMATS, quantisation_named
from xpusim.sim.machine import describe

NATIVE = "native"
_FLOATS = {each.name: each for each in (float32, float16, bfloat16)}
PRECISIONS = (NATIVE, *_FLOATS, *FORMATS)
_WORTH_A_NOTE = 1.5
_SPELLINGS = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "w8a8": "int8"}


def precision_named(text: str) -> str:
    name = text.strip().lower().replace("-", "_")
    if (name := _SPELLINGS.get(name, name)) not in PRECISIONS:
        raise InvalidArgument(f"The precision cannot be '{text}'. {suggest(name, PRECISIONS)}")
    return name


def in_precision(decoder: Decoder, precision: str, kv_cache: str, spec: DeviceSpec) -> Decoder:
    """`kv_cache` is `native`, `fp8`, or `float` for the type of the model's other tensors."""
    dtype, quantisation, notes = decoder.dtype, decoder.quantisation, list(decoder.notes)
    if precision in _FLOATS:
        dtype, quantisation = _FLOATS[precision], None
    elif precision in FORMATS:
        quantisation = quantisation_named(precision, bool(decoder.experts))
    if precision not in _FLOATS and not _multiplies(spec, dtype):
        if spec.kind == "cpu":
            dtype = bfloat16 if _multiplies(spec, bfloat16) else float32
        else:
            dtype = float16
        if dtype is not decoder.dtype:
            notes.append(f"{spec.name} cannot multiply {decoder.dtype}, so floats are {dtype}.")
    if dtype is bfloat16 and not quantisation and (gain := _gain_of_float16(spec)) >= _WORTH_A_NOTE:
        notes.append(
            f"{spec.name} multiplies float16 {gain:.2g} times as fast as bfloat16; "
            "try --precision float16."
        )
    if quantisation and (levels := quantisation.format.activations):
        types = levels, quantisation.format.weights
        if not all(_multiplies(spec, each) for each in types):
            form = quantisation.format._replace(activations=None)
            quantisation = replace(quantisation, format=form)
            notes.append(
                f"{spec.name} cannot multiply {form.weights}, so only the weights are narrow, and "
                "each product widens them."
            )
    is_fp8 = decoder.has_fp8_cache if kv_cache == NATIVE else kv_cache == "fp8"
    return replace(
        decoder, dtype=dtype, quantisation=quantisation, has_fp8_cache=is_fp8, notes=tuple(notes)
    )


def _gain_of_float16(spec: DeviceSpec) -> float:
    rates = matrix.macs_per_cycle if (matrix := describe(spec).matrix) else {}
    return rates.get("float16", 0) / rates["bfloat16"] if "bfloat16" in rates else 1


def _multiplies(spec: DeviceSpec, dtype: DType) -> bool:
    machine = describe(spec)
    return any(engine and engine.supports(dtype) for engine in (machine.matrix, machine.vector))
