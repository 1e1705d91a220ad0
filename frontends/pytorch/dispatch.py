"""Running an operator on the card: plan it, allocate, check, compute its values, record it."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from xpusim.configs import GPUSpec, XPUSpec
from xpusim.devices import launch
from xpusim.frontends.pytorch import guesses, host_kernels, indices
from xpusim.frontends.pytorch.card import KEPT_INTEGERS, Card
from xpusim.frontends.pytorch.checks import Operand
from xpusim.frontends.pytorch.operators import Operator
from xpusim.frontends.pytorch.plans import (
    Plan,
    PlannedLaunch,
    Position,
    Slot,
    make_plan,
    on_host,
    on_meta,
    signature,
)
from xpusim.frontends.pytorch.tensors import (
    CPU,
    META,
    Geometry,
    Storage,
    bind,
    host_tensor,
    host_view,
    is_on_card,
    map_tensors,
    require_plain,
    require_room,
    set_storage,
    storage_of,
    tensors_in,
)
from xpusim.frontends.pytorch.work.description import Traits
from xpusim.frontends.pytorch.work.products import FACTORS
from xpusim.memory.buffer import Buffer, Region
from xpusim.memory.errors import InvalidArgument, Unimplemented
from xpusim.memory.findings import Kind
from xpusim.memory.origins import GIVEN_ORIGIN

_REMEMBERED = 16384
_plans: dict[Hashable, Plan] = {}
_MULTIPLYING = {*FACTORS, "convolution", "convolution_backward"}
_HOST_WEIGHTS = (
    "Weights of over 1 MiB have no values on the host either, and nor do results from them"
)


def run(card: Card, operator: Operator, arguments: dict[str, Any]) -> Any:
    tensors: list[Tensor] = []
    traits = _traits(card, operator)
    values = signature(list(arguments.values()), tensors, operator.ignores_floats)
    key = operator, tuple(arguments), values, traits
    storages = [storage_of(each) if is_on_card(each) else None for each in tensors]
    if any(each and not each.ref for each in storages):
        return _run_absent(card, operator, arguments)
    if not all(each and each.owner is card for each in storages):
        _require_one_device(card, operator, arguments)
    is_faulty = operator.base in indices.INDEXING and _has_stray_index(card, operator, arguments)
    computed: Any = ...
    if (plan := _plans.get(key)) is None:
        plan, computed = _plan(card, operator, arguments, traits, storages)
        if computed is ...:
            if len(_plans) == _REMEMBERED:
                _plans.clear()
            _plans[key] = plan
    given = len(tensors)
    for index, slot in enumerate(plan.slots):
        if index >= given:
            tensors.append(card.empty(slot.geometry, operator.qualified))
            storages.append(storage_of(tensors[-1]))
        elif slot.mode.writes and tensors[index].shape != slot.geometry.shape:
            storages[index] = storage_of(resize(card, tensors[index], slot.geometry))
    operands = [
        operand(t, s, slot) for t, s, slot in zip(tensors, storages, plan.slots, strict=True)
    ]
    used = [each for each in operands if each and (each.mode.reads or each.mode.writes)]
    request = card.checks.before(operator.qualified, used, copies=operator.name == "copy_")
    for each in plan.launches:
        _launch(card, each, operands)
    card.checks.after(request, used, queued=bool(plan.launches))
    if not is_faulty:
        _give_values(card, operator, arguments, plan, tensors, storages, given, computed)
    if operator.has_dynamic_shape and operator.name != "index":
        guesses.use(card, filter(None, storages))
        card.queues.wait(card.queues.thread.stream, hidden_in=operator.qualified)
    return plan.result(tensors)


def operand(tensor: Tensor, storage: Storage | None, slot: Slot) -> Operand | None:
    if not (storage and storage.ref):
        return None
    buffer = Buffer(storage.ref, slot.dtype, int(tensor.storage_offset()) * tensor.itemsize)
    return Operand(slot.name, storage, Region(buffer, slot.shape, slot.strides), slot.mode)


def resize(card: Card, tensor: Tensor, geometry: Geometry) -> Tensor:
    """Give it another shape, and if need be a larger storage that starts with the old bytes."""
    old, offset = storage_of(tensor), int(tensor.storage_offset())
    elements = offset + geometry.nbytes // tensor.itemsize
    if not geometry.size or elements * tensor.itemsize <= old.nbytes:
        return set_storage(tensor, tensor.untyped_storage(), geometry, offset)
    whole = geometry if not offset else Geometry((elements,), (1,), tensor.dtype)
    new = card.storage(whole, "aten::resize_")
    if old.nbytes:
        new.known, new.guesses, new.is_written = new.known and old.known, old.guesses, True
        if new.known and old.data is not None:
            span = Geometry((old.nbytes,), (1,), torch.uint8)
            host_tensor(new.bytes(), span).copy_(host_tensor(old.data, span))
    return bind(tensor, new, geometry, offset)


def _traits(card: Card, operator: Operator) -> Traits:
    spec, backends = card.spec, torch.backends
    if isinstance(spec, XPUSpec):
        return Traits(False, card.capability, not spec.sdnn.macs_per_cycle.float32)
    assert isinstance(spec, GPUSpec)
    if operator.base not in _MULTIPLYING or not spec.sm.tensor_macs_per_cycle.tf32:
        return Traits(True, card.capability, False)
    settings: tuple[Any, Any] = backends.cuda.matmul, backends.cudnn.conv  # type: ignore[attr-defined]
    return Traits(True, card.capability, False, *(e.fp32_precision == "tf32" for e in settings))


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


def _plan(
    card: Card,
    operator: Operator,
    arguments: dict[str, Any],
    traits: Traits,
    storages: list[Storage | None],
) -> tuple[Plan, Any]:
    """The plan, and the results too if only they could give its shapes."""
    metas, failure = on_meta(arguments), None
    if not operator.has_dynamic_shape or operator.name == "index":
        try:
            shapes = host_kernels.infer(operator, metas)
        except host_kernels.Refused as error:
            raise RuntimeError(str(error)) from None
        except Exception as error:  # the CPU's kernel will give the results, or the usual message
            failure = error
        else:
            map_tensors(lambda result: require_plain(result, operator.qualified), shapes)
            return make_plan(operator, metas, shapes, traits), ...
    unknown = [each for each in storages if each and not each.known]
    if sum(each.nbytes for each in unknown) > 8 * KEPT_INTEGERS:
        if failure and not isinstance(failure, NotImplementedError):
            raise failure
        raise Unimplemented(
            f"The shape of {operator.qualified}'s result needs values, which an estimate does not "
            "hold for tensors this large. Run without --estimate."
        )
    if unknown and operator.has_dynamic_shape:
        card.assume(guesses.SELECTED)

    def view(tensor: Tensor) -> Tensor:
        if not is_on_card(tensor) or storage_of(tensor).known:
            return host_view(tensor)
        if operator.has_dynamic_shape:
            return guesses.distinct(tensor)
        return Geometry.of(tensor).on(CPU).zero_()

    hosted = on_host(arguments, view)
    for name in operator.outs:
        hosted[name] = map_tensors(Tensor.clone, hosted[name])
    computed = host_kernels.compute(operator, hosted)
    map_tensors(lambda result: require_plain(result, operator.qualified), computed)
    twins: dict[int, Tensor] = {}

    def twin(tensor: Tensor) -> Tensor:
        return twins.setdefault(id(tensor), Geometry.of(tensor).on(META))

    metas = on_meta(arguments)
    for name in arguments:
        if operator.mode(name, operator.defaults | arguments).writes:
            metas[name] = map_tensors(twin, hosted[name])
    return make_plan(operator, metas, map_tensors(twin, computed), traits), computed


def _launch(card: Card, planned: PlannedLaunch, operands: list[Operand | None]) -> None:
    memory, held = card.memory, []
    if planned.uses_blas:
        memory.require_blas_workspace()
    if planned.scratch_bytes:
        held.append(memory.allocate(card, planned.scratch_bytes, "scratch", False))
    if 0 < planned.workspace_bytes <= memory.allocator.limit - memory.allocator.reserved_bytes:
        held.append(memory.allocate(card, planned.workspace_bytes, "cuDNN workspace", False))
    for storage in held:
        memory.label(storage, "workspaces")
    buffers = [each.region.buffer for index in planned.slots if (each := operands[index])]
    stream = card.queues.thread.stream
    launch.record(card.ctx.device, stream, planned.task, buffers, GIVEN_ORIGIN.get())


def _give_values(
    card: Card,
    operator: Operator,
    arguments: dict[str, Any],
    plan: Plan,
    tensors: list[Tensor],
    storages: list[Storage | None],
    given: int,
    computed: Any,
) -> None:
    written = [i for i, slot in enumerate(plan.slots) if slot.mode.writes]
    if not card.values and not _can_compute(card, plan, storages, computed is not ...):
        for index in written:
            storage_of(tensors[index]).forget()
        if written:
            results = [tensors[index] for index in written]
            guesses.invent(card, operator, operator.defaults | arguments, results)
        return
    if operator.name == "zero_" and storages[0] and storages[0].data is None:
        return  # it is all zeros already, and takes no memory while it stays so
    fresh = (storage for index in written if (storage := storages[index]) and storage.data is None)
    require_room(sum(each.nbytes for each in fresh), operator.qualified)
    halves = [i for i in written if plan.slots[i].geometry.dtype == torch.float16]
    halves = halves if card.values and card.checks.watches_overflow else []
    hosted = on_host(arguments, host_view)
    changing = {id(storage_of(tensors[index]).data) for index in written}
    inputs = _inputs(operator, hosted, changing) if halves else []
    if computed is ...:
        computed = host_kernels.compute(operator, hosted)
    else:
        given -= len(tensors_in([arguments[name] for name in operator.outs]))
    _store(card, plan.returned, computed, tensors, given)
    for index in halves:
        name, tensor = operator.qualified, tensors[index]
        card.checks.check_overflow(name, host_view(tensor), storage_of(tensor), inputs)


def _inputs(operator: Operator, hosted: dict[str, Any], changing: set[int]) -> list[object]:
    """What it reads, as that is before it runs."""
    found: list[object] = []
    for name, value in hosted.items():
        mode = operator.mode(name, operator.defaults | hosted)
        if mode.reads or mode.selects:
            tensors = tensors_in(value)
            found += [t.clone() if id(t.untyped_storage()) in changing else t for t in tensors]
            found += [] if tensors else [value]
    return found


def _can_compute(card: Card, plan: Plan, storages: list[Storage | None], is_done: bool) -> bool:
    """In an estimate: whether all that it needs is known, and its results are worth keeping."""
    sources: set[str] = set()
    for slot, storage in zip(plan.slots, storages, strict=True):
        if storage is None:
            continue
        if slot.mode.writes and not (card.keeps(slot.geometry) and not storage.is_learnt):
            return False
        is_replaced = slot.mode.writes and not slot.mode.reads
        if is_replaced and slot.geometry.size * slot.geometry.dtype.itemsize == storage.nbytes:
            continue
        if not storage.known and not (is_done and plan.slots[-1].geometry.dtype == torch.int64):
            return False
        sources |= storage.guesses
    for slot, storage in zip(plan.slots, storages, strict=True):
        if storage and slot.mode.writes:
            storage.known, storage.guesses = True, frozenset(sources)
    return True


def _store(card: Card, planned: Any, result: Any, tensors: list[Tensor], given: int) -> None:
    """Put each new result behind its tensor, without a copy if it lies as planned."""
    if isinstance(planned, list | tuple):
        for each, part in zip(planned, result, strict=False):
            _store(card, each, part, tensors, given)
    if type(planned) is not Position or planned < given or result is None or not result.numel():
        return
    tensor = tensors[planned]
    require_plain(result, "this operator")
    if result.numel() != tensor.numel():  # a few operators keep other notes on a CPU than on a card
        resize(card, tensor, Geometry.of(result.contiguous())._replace(dtype=tensor.dtype))
        storage_of(tensor).is_written = True
    storage, data = storage_of(tensor), result.untyped_storage()
    is_alike = Geometry.of(result) == Geometry.of(tensor) and data.nbytes() == storage.nbytes
    is_own = not (
        result.is_conj() or result.is_neg() or result._is_zerotensor() or result.storage_offset()
    ) and all(data is not storage_of(each).data for each in tensors if is_on_card(each))
    if is_alike and is_own and storage.data is None:
        storage.data = data
    else:
        host_view(tensor).copy_(result.reshape(tensor.shape))


def _run_absent(card: Card, operator: Operator, arguments: dict[str, Any]) -> Any:
    """An operator on weights that are still on the host, where it only has to give shapes."""
    metas = on_meta(arguments)
    given, stand_ins = (tensors_in(list(each.values())) for each in (arguments, metas))
    originals = {id(meta): tensor for meta, tensor in zip(stand_ins, given, strict=True)}
    if operator.base not in host_kernels.INITIALISING:
        card.assume(_HOST_WEIGHTS)
    if operator.name.endswith("_") and not operator.outs and "self" in arguments:
        return arguments["self"] if operator.overload._schema.returns else None

    def result(meta: Tensor) -> Tensor:
        if (original := originals.get(id(meta))) is None:
            return card.absent(Geometry.of(meta))
        if is_on_card(original) and original.shape != meta.shape:
            geometry = Geometry.of(meta)
            bind(original, Storage(card, geometry.nbytes, known=False), geometry)
        return original

    return map_tensors(result, host_kernels.infer(operator, metas))
