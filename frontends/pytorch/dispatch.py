"""Running an operator on the card: plan it, allocate, check, record it, and compute its values."""

from typing import Any

from torch import Tensor

from xpusim.devices import launch
from xpusim.frontends.pytorch import absent, guesses, indices, planning, results, selections
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.checks import Operand
from xpusim.frontends.pytorch.operators import Operator
from xpusim.frontends.pytorch.plans import PlannedLaunch, Slot
from xpusim.frontends.pytorch.tensors import Storage, is_on_card, storage_of, tensors_in
from xpusim.memory.buffer import Buffer, Region
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.findings import Kind
from xpusim.memory.origins import GIVEN_ORIGIN


def run(card: Card, operator: Operator, arguments: dict[str, Any]) -> Any:
    call = planning.Invocation(operator, arguments)
    tensors, storages = call.tensors, call.storages
    if any(each and not each.ref for each in storages):
        return absent.run(card, operator, arguments)
    if not all(each and each.owner is card for each in storages):
        _require_one_device(card, operator, arguments)
    is_faulty = operator.base in indices.INDEXING and _has_stray_index(card, operator, arguments)
    plan = planning.plan_for(card, call)
    for index, slot in enumerate(plan.slots):
        if index >= call.given:
            tensors.append(card.empty(slot.geometry, operator.qualified))
            storages.append(storage_of(tensors[-1]))
        elif slot.mode.writes and tensors[index].shape != slot.geometry.shape:
            storages[index] = storage_of(card.resize(tensors[index], slot.geometry))
    operands = list(map(operand, tensors, storages, plan.slots))
    if operator.base in selections.NAMES and card.ctx.checks.enabled and not is_faulty:
        selections.narrow(card, call, operands)
    if plan.launches:
        card.memory.check_reuse()
    used = [each for each in operands if each and (each.mode.reads or each.mode.writes)]
    request = card.checks.before(operator.qualified, used, copies=operator.name == "copy_")
    for each in plan.launches:
        _launch(card, each, operands)
    card.checks.after(request, used, queued=bool(plan.launches))
    if not is_faulty:
        results.fill(card, call, plan)
    if operator.has_dynamic_shape:
        guesses.use(card, filter(None, storages))
        card.queues.wait(card.queues.thread.stream, hidden_in=operator.qualified)
    return plan.result(tensors)


def operand(tensor: Tensor, storage: Storage | None, slot: Slot) -> Operand | None:
    if not (storage and storage.ref):
        return None
    buffer = Buffer(storage.ref, slot.dtype, int(tensor.storage_offset()) * tensor.itemsize)
    return Operand(slot.name, storage, Region(buffer, slot.shape, slot.strides), slot.mode)


def _require_one_device(card: Card, operator: Operator, arguments: dict[str, Any]) -> None:
    """A tensor on the host may only be read, and only if it is a single number."""
    for name, value in arguments.items():
        for tensor in tensors_in(value):
            if is_on_card(tensor):
                if storage_of(tensor).owner is not card:
                    raise InvalidArgument(
                        f"{operator.qualified} mixes tensors of two virtual cards; pass one "
                        "through .cpu()."
                    )
            elif tensor.ndim or operator.mode(name, operator.defaults | arguments).writes:
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two "
                    f"devices, cuda:0 and {tensor.device}! (in {operator.qualified})"
                )


def _has_stray_index(card: Card, operator: Operator, arguments: dict[str, Any]) -> bool:
    if (stray := indices.find_stray(operator, arguments)) is None:
        return False
    kind = Kind.OUT_OF_BOUNDS_READ if stray.reads else Kind.OUT_OF_BOUNDS_WRITE
    message = f"In {operator.qualified}, index {stray.description} of {list(stray.table.shape)}."
    card.checks.report(kind, operator.qualified, message, storage_of(stray.table))
    card.queues.fault = card.queues.fault or f"At {GIVEN_ORIGIN.get().site}: {message}"
    return True


def _launch(card: Card, planned: PlannedLaunch, operands: list[Operand | None]) -> None:
    memory, held = card.memory, list[Storage | None]()
    if planned.uses_blas:
        memory.require_blas_workspace()
    if planned.scratch_bytes:
        held.append(memory.allocate(card, planned.scratch_bytes, "scratch", False))
    if 0 < planned.workspace_bytes <= memory.allocator.limit - memory.allocator.reserved_bytes:
        held.append(memory.try_allocate(card, planned.workspace_bytes, "cuDNN workspace", False))
    for storage in filter(None, held):
        memory.label(storage, "workspaces")
    buffers = [each.region.buffer for index in planned.slots if (each := operands[index])]
    stream = card.queues.thread.stream
    launch.record(card.ctx.device, stream, planned.task, buffers, GIVEN_ORIGIN.get())
