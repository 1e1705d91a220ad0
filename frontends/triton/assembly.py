"""Inline PTX that does plain arithmetic on 32-bit registers, one element at a time."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpusim.frontends.triton.ir import Operation
from xpusim.frontends.triton.libdevice import Routine
from xpusim.numerics.activations import SPECIAL_OPS
from xpusim.numerics.products import round_to_tf32

_PLAIN: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs},
    **{"max": np.fmax, "min": np.fmin, "mov": np.asarray},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"shl": np.left_shift, "shr": np.right_shift},
    **{"setp.gt": np.greater, "setp.ge": np.greater_equal, "setp.eq": np.equal},
    **{"setp.lt": np.less, "setp.le": np.less_equal},
    "fma": lambda a, b, c: a.astype(np.float64) * b + c,
    "selp": lambda a, b, chooses: np.where(chooses, a, b),
    "cvt.rna.tf32": lambda x: round_to_tf32(np.atleast_1d(x)).reshape(x.shape),
}
_SPECIAL: dict[str, Callable[..., Any]] = {
    **{"ex2": np.exp2, "lg2": np.log2, "sin": np.sin, "cos": np.cos, "tanh": np.tanh},
    **{"rcp": np.reciprocal, "sqrt": np.sqrt, "div": np.true_divide},
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
_TYPES = {"f32": np.float32, "s32": np.int32, "u32": np.uint32, "b32": np.uint32}
# They trade a last bit for speed, or ask for the rounding that NumPy has.
_IGNORED = re.compile(r"\.(approx|ftz|full|rn|lo)\b")
_STATEMENT = re.compile(r"(?:@(!?)(\S+)\s+)?(\S+)\.(\w+)\s+(.*)", re.DOTALL)


class _Instruction(NamedTuple):
    negated: str
    predicate: str
    name: str
    type: str
    registers: list[str]


def routine(operation: Operation) -> Routine | None:
    """None if it uses anything else."""
    types = [each.type.dtype for each in (*operation.results, *operation.operands)]
    instructions = _parsed(operation.text("asm_string"), len(types))
    is_simple = len(operation.results) == 1 and operation.number("packed_element") == 1
    if not (instructions and is_simple and all(each.itemsize == 4 for each in types)):
        return None

    def run(*operands: Any) -> Any:
        registers = {f"${index}": each for index, each in enumerate(operands, 1)}
        for negated, predicate, name, kind, (target, *sources) in instructions:
            dtype = _TYPES[kind]
            function = _PLAIN.get(name) or _SPECIAL[name]
            result = np.asarray(function(*(_read(registers, each, dtype) for each in sources)))
            result = result if result.dtype == bool else result.astype(dtype)
            if predicate and target in registers:
                is_on = registers[predicate] ^ bool(negated)
                result = np.where(is_on, result, _read(registers, target, dtype))
            registers[target] = result
        return registers["$0"].view(types[0])

    return run, sum(SPECIAL_OPS if each.name in _SPECIAL else 1 for each in instructions)


def _parsed(text: str, count: int) -> list[_Instruction] | None:
    known, instructions = {f"${index}" for index in range(1, count)}, []
    text = re.sub(r"\$\{(\d+)\}", r"$\1", re.sub(r"//.*", "", text))
    for statement in (each.strip() for each in re.sub("[{}]", "", text).split(";")):
        if not statement or statement.startswith(".reg"):
            continue
        if not (found := _STATEMENT.fullmatch(_IGNORED.sub("", statement))):
            return None
        negated, predicate, name, kind, rest = found.groups("")
        target, *sources = registers = [each.strip() for each in rest.split(",")]
        is_known = all(each in known or re.fullmatch(r"-?\d[\w.+-]*", each) for each in sources)
        is_allowed = name in _PLAIN or (name in _SPECIAL and kind == "f32")
        if not (is_known and is_allowed and kind in _TYPES):
            return None
        known.add(target)
        instructions.append(_Instruction(negated, predicate, name, kind, registers))
    return instructions if "$0" in known else None


def _read(registers: dict[str, Any], name: str, dtype: Any) -> Any:
    if name in registers:
        return registers[name] if registers[name].dtype == bool else registers[name].view(dtype)
    if name[:2] in ("0f", "0F"):
        return np.uint32(int(name[2:], 16)).view(dtype)
    return np.asarray(float(name) if dtype is np.float32 else int(name.rstrip("U"), 0)).astype(
        dtype
    )
