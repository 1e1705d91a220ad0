"""Changes that would make a launch faster, each costed by the cost model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from xpusim.configs.units import format_size
from xpusim.memory.dtypes import float32, int8
from xpusim.memory.space import round_up
from xpusim.sim.costs import estimate_cost
from xpusim.sim.machine import Machine
from xpusim.sim.pricing import PlacedTask
from xpusim.sim.variants import quantised
from xpusim.sim.weights import weight_traffic
from xpusim.sim.work import Convolution, Gemm, OperandTraffic, Work

ROOM_IN_L3 = "Make room in L3 for the scratch that spilled"
_WORTH_SAYING = 0.05


class Advice(NamedTuple):
    """A suggested change and its saving. `measured` says whether any measurement backs that."""

    text: str
    saved_seconds: float
    measured: bool


class _Spelling(NamedTuple):
    product_tf32: str
    convolution_tf32: str
    channels_last: str


_IN_OPERATORS = _Spelling("tf32=True", "tf32=True", "Keep the tensors in NHWC")
_IN_PYTORCH = _Spelling(
    'torch.set_float32_matmul_precision("high")',
    "torch.backends.cudnn.allow_tf32 = True",
    "Move the model and its input .to(memory_format=torch.channels_last)",
)
_Option = tuple[str, Work, tuple[OperandTraffic, ...]]


def advise(priced: PlacedTask, in_model: bool) -> list[Advice]:
    machine, own_work, own = priced.machine, priced.task.work, priced.operands
    spelling = _IN_PYTORCH if priced.task.name.startswith("aten::") else _IN_OPERATORS
    options = list(_for_tensor_cores(machine, own_work, own, in_model, spelling))
    if any(priced.spilled):
        pairs = zip(own, priced.spilled, strict=True)
        in_l3 = tuple(each._replace(level="l3") if spilled else each for each, spilled in pairs)
        options.append((ROOM_IN_L3, own_work, in_l3))
    advice = []
    for text, work, operands in options:
        before = estimate_cost(machine, own_work, own).seconds
        saved = before - estimate_cost(machine, work, operands).seconds
        if saved > _WORTH_SAYING * before:
            # There is no measurement of L3, of TF32, of unaligned tensor cores or of their layouts.
            advice.append(Advice(text, saved, measured=False))
    return advice


def advise_on_weights(priced: PlacedTask, flags: tuple[bool, ...]) -> list[Advice]:
    """For a model's product that waits on its weights. `flags` marks the views that are those."""
    machine, work, cost = priced.machine, priced.task.work, priced.cost
    if cost.bound_by != machine.main or not (narrow := quantised(priced)):
        return []
    assert isinstance(work, Gemm | Convolution)
    weights = weight_traffic(priced, flags)
    stored = work.stored_b if isinstance(work, Gemm) else work.dtype
    engine = machine.matrix or machine.vector
    if weights.share < 0.5 or stored.bits <= 8 or not engine.supports(int8):
        return []
    before = estimate_cost(machine, work, priced.operands).seconds
    saved = before - estimate_cost(machine, *narrow).seconds
    text = (
        f"It waits on {format_size(weights.nbytes)} of weights from main memory. Quantise them to "
        "8 bits (--precision int8)"
    )
    return [Advice(text, saved, measured=False)] if saved > _WORTH_SAYING * before else []


def _for_tensor_cores(
    machine: Machine,
    work: Work,
    operands: tuple[OperandTraffic, ...],
    in_model: bool,
    spelling: _Spelling,
) -> Iterator[_Option]:
    """In a model, --precision has already decided on TF32."""
    if not (machine.matrix_alignment and isinstance(work, Gemm | Convolution) and machine.matrix):
        return
    fixed = isinstance(work, Gemm) and work.is_convolution
    if work.dtype == float32 and not work.tf32:
        if "tf32" in machine.matrix.macs_per_cycle and not (fixed or in_model):
            switch = spelling.product_tf32 if isinstance(work, Gemm) else spelling.convolution_tf32
            yield (
                f"Allow TF32 ({switch}), which keeps 10 bits of mantissa",
                replace(work, tf32=True),
                operands,
            )
        return
    if not (work.tf32 or machine.matrix.supports(work.dtype)):
        return
    multiple = max(1, machine.matrix_alignment // work.dtype.itemsize)
    padded: Work
    if isinstance(work, Convolution):
        if not work.channels_last:
            yield spelling.channels_last, replace(work, channels_last=True), operands
        old = (work.channels // work.groups, work.filters // work.groups, 1)
        new = (round_up(old[0], multiple), round_up(old[1], multiple), 1)
        padded, what = (
            replace(work, channels=new[0] * work.groups, filters=new[1] * work.groups),
            "channels",
        )
    else:
        if work.dtype == int8 and (work.trans_a or not work.trans_b):
            yield (
                "Store both operands along k, for the tensor cores",
                replace(work, trans_a=False, trans_b=True),
                operands,
            )
        old = (work.k // work.taps, work.n, work.m)
        new = (
            round_up(old[0], multiple),
            round_up(old[1], multiple),
            round_up(old[2], multiple if work.trans_a else 1),
        )
        padded = replace(work, k=new[0] * work.taps, n=new[1], m=new[2], matrix_engine=True)
        what = "channels" if fixed else "dimensions"
    if new != old and min(old) > 0:
        deeper, wider, taller = (after / before for before, after in zip(old, new, strict=True))
        growth = {work.a: deeper * taller, work.b: deeper * wider}
        grown = tuple(
            f._replace(nbytes=round(f.nbytes * growth.get(f.operand, wider * taller)))
            for f in operands
        )
        yield f"Pad the {what} to multiples of {multiple}, for the tensor cores", padded, grown
