"""What a call of an operator does, worked out once for each set of shapes and then remembered."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from xpusim.frontends.pytorch.checks import WRITE, Mode
from xpusim.frontends.pytorch.operators import Operator
from xpusim.frontends.pytorch.tensors import (
    META,
    Geometry,
    element_type,
    map_tensors,
    strided,
    tensors_in,
)
from xpusim.frontends.pytorch.work import kernels_of
from xpusim.frontends.pytorch.work.description import Call, Kernel, Part, Touched, Traits
from xpusim.memory.dtypes import DType
from xpusim.numerics.arrays import Shape
from xpusim.sim.trace import Task, View


class Slot(NamedTuple):
    """One tensor of a call: its argument, how it is used, and the bytes that it covers.

    The call's own tensors come first, in order, and then its new results.
    """

    name: str
    mode: Mode
    geometry: Geometry
    dtype: DType
    shape: Shape
    strides: Shape | None

    @classmethod
    def of(cls, name: str, mode: Mode, tensor: Tensor) -> "Slot":
        """Repeats are dropped and a permutation undone, as neither changes the bytes."""
        dims = zip(tensor.shape, tensor.stride(), strict=True)
        kept = [(size, step) for size, step in dims if step or not size]
        shape, strides = (tuple(each[i] for each in kept) for i in (0, 1))
        dtype = element_type(tensor.dtype)
        if (parts := tensor.itemsize // dtype.itemsize) > 1:
            shape, strides = (*shape, parts), (*(step * parts for step in strides), 1)
        is_dense = strided(tensor)._replace(shape=shape, strides=strides).is_dense
        return cls(name, mode, Geometry.of(tensor), dtype, shape, None if is_dense else strides)

    def view(self, name: str, reads: bool, writes: bool, coverage: float = 1) -> View:
        return View(name, self.dtype, self.shape, self.strides, coverage, reads, writes)


class PlannedLaunch(NamedTuple):
    task: Task
    slots: tuple[int, ...]
    scratch_bytes: int
    workspace_bytes: int
    uses_blas: bool


class Position(int):
    """Stands for the tensor in this slot."""


class Plan(NamedTuple):
    """`returned` is the operator's result, with a Position for each tensor."""

    slots: list[Slot]
    returned: Any
    launches: list[PlannedLaunch]

    def result(self, tensors: list[Tensor], part: Any = ...) -> Any:
        part = self.returned if part is ... else part
        if type(part) is Position:
            return tensors[part]
        if isinstance(part, list | tuple):
            return type(part)([self.result(tensors, each) for each in part])
        return part


def make_plan(operator: Operator, metas: dict[str, Any], returned: Any, traits: Traits) -> Plan:
    """From a call on meta tensors, which has resized any that are given for its results."""
    arguments = operator.defaults | metas
    named = [(name, each) for name, value in metas.items() for each in tensors_in(value)]
    tensors = [each for _, each in named]
    slots = [Slot.of(name, operator.mode(name, arguments), each) for name, each in named]
    positions = {id(each): index for index, each in enumerate(tensors)}

    def place(result: Tensor) -> Tensor:
        if id(result) in positions and slots[positions[id(result)]].mode.writes:
            return result
        tensors.append(fresh := Geometry.of(result).on(META))
        slots.append(Slot.of("result", WRITE, fresh))
        positions[id(fresh)] = len(tensors) - 1
        return fresh

    returned = map_tensors(place, returned)
    used = [(each, slot.mode) for each, slot in zip(tensors, slots, strict=True) if each.is_meta]
    inputs = [each for each, mode in used if mode.reads or (mode.selects and not mode.writes)]
    results = [each for each, mode in used if mode.writes]
    kernels: list[Kernel] = []
    if any(each.numel() for each in results):
        call = Call(operator.base, arguments, inputs, results, returned, traits)
        kernels += kernels_of(call, operator.is_pointwise)
    launches = [_launch(operator, each, slots, positions) for each in kernels]
    return Plan(slots, map_tensors(lambda each: Position(positions[id(each)]), returned), launches)


def _launch(
    operator: Operator, kernel: Kernel, slots: list[Slot], positions: Mapping[int, int]
) -> PlannedLaunch:
    reads = kernel.reads
    named = reads.items() if isinstance(reads, Mapping) else ((None, each) for each in reads)
    touched: list[tuple[str | None, Touched, bool]] = [(k, v, False) for k, v in named]
    touched += [(None, each, True) for each in kernel.writes]
    views, used = list[View](), list[int]()
    for name, each, writes in touched:
        tensor, coverage = each if isinstance(each, Part) else (each, 1)
        if tensor is not None and tensor.is_meta:
            used.append(positions[id(tensor)])
            label = name or f"{'out' if writes else 'in'}{len(views)}"
            views.append(slots[used[-1]].view(label, not writes, writes, coverage))
    name = operator.qualified + kernel.suffix
    task = Task(name, kernel.family, True, "compute", kernel.work, tuple(views), kernel.assumed)
    return PlannedLaunch(
        task, tuple(used), kernel.scratch_bytes, kernel.workspace_bytes, kernel.uses_blas
    )
