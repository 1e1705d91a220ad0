"""Finding the plan for a call: remembered, from its shapes, or if need be from its values."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from xpusim.configs import GPUSpec, XPUSpec
from xpusim.frontends.pytorch import guesses, host_kernels
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.operators import Operator
from xpusim.frontends.pytorch.plans import Plan, make_plan
from xpusim.frontends.pytorch.tensors import (
    CPU,
    META,
    Geometry,
    host_view,
    is_on_card,
    map_tensors,
    require_plain,
    storage_of,
)
from xpusim.frontends.pytorch.work.description import Traits
from xpusim.frontends.pytorch.work.products import FACTORS
from xpusim.memory.errors import Unimplemented

_REMEMBERED = 16384
# An estimate makes stand-ins for at most so many unknown bytes, only to learn a shape.
_MAX_STAND_IN_BYTES = 2**25
_MULTIPLYING = {*FACTORS, "convolution", "convolution_backward"}
_plans: dict[Hashable, Plan] = {}


class Invocation:
    """One call. Its `tensors` are the `given` ones, and later its results too.

    A tensor on the host has None among the `storages`. `computed` holds the CPU's result if
    planning has already needed it, and is otherwise empty.
    """

    __slots__ = ("arguments", "computed", "given", "operator", "signature", "storages", "tensors")

    def __init__(self, operator: Operator, arguments: dict[str, Any]) -> None:
        self.operator, self.arguments = operator, arguments
        self.tensors: list[Tensor] = []
        self.signature = self._describe(list(arguments.values()))
        self.storages = [storage_of(each) if is_on_card(each) else None for each in self.tensors]
        self.given = len(self.tensors)
        self.computed: list[Any] = []

    def _describe(self, value: Any) -> object:
        """All of an argument that a plan depends on."""
        if isinstance(value, Tensor):
            self.tensors.append(value)
            return value.shape, value.stride(), value.dtype, is_on_card(value)
        if isinstance(value, list | tuple):
            return tuple([self._describe(each) for each in value])
        is_ignored = self.operator.ignores_floats and type(value) is float
        return type(value), None if is_ignored or isinstance(value, torch.Generator) else value


def plan_for(card: Card, call: Invocation) -> Plan:
    operator, traits = call.operator, _traits(card, call.operator)
    key = operator, tuple(call.arguments), call.signature, traits
    if plan := _plans.get(key):
        return plan
    if operator.has_dynamic_shape:
        return _from_values(card, call, traits, None)
    metas = host_kernels.on_meta(call.arguments)
    try:
        shapes = host_kernels.infer(operator, metas)
    except host_kernels.Refused as error:
        raise RuntimeError(str(error)) from None
    except Exception as error:  # the CPU's kernel will give the results, or the usual message
        failure = error
    else:
        map_tensors(lambda result: require_plain(result, operator.qualified), shapes)
        if len(_plans) == _REMEMBERED:
            _plans.clear()
        return _plans.setdefault(key, make_plan(operator, metas, shapes, traits))
    return _from_values(card, call, traits, failure)


def _traits(card: Card, operator: Operator) -> Traits:
    spec = card.spec
    if isinstance(spec, XPUSpec):
        return Traits(False, card.capability, not spec.sdnn.macs_per_cycle.float32)
    assert isinstance(spec, GPUSpec)
    if operator.base not in _MULTIPLYING or not spec.sm.tensor_macs_per_cycle.tf32:
        return Traits(True, card.capability, False)
    backends: Any = torch.backends
    libraries = backends.cuda.matmul, backends.cudnn.conv
    return Traits(True, card.capability, False, *(e.fp32_precision == "tf32" for e in libraries))


def _from_values(card: Card, call: Invocation, traits: Traits, failure: Exception | None) -> Plan:
    """`failure` is why the meta kernel gave no shapes, if it was asked."""
    operator, arguments = call.operator, call.arguments
    unknown = [each for each in call.storages if each and not each.known]
    if sum(each.nbytes for each in unknown) > _MAX_STAND_IN_BYTES:
        if failure and not isinstance(failure, NotImplementedError):
            raise failure
        raise Unimplemented(
            f"The shape of {operator.qualified}'s result needs values, which an estimate does not "
            "hold for tensors this large. Run without --estimate."
        )
    if unknown and operator.has_dynamic_shape:
        card.assume(guesses.SELECTED)

    def stand_in(tensor: Tensor) -> Tensor:
        if not is_on_card(tensor) or storage_of(tensor).known:
            return host_view(tensor)
        if operator.has_dynamic_shape:
            return guesses.distinct(tensor)
        return Geometry.of(tensor).on(CPU).zero_()

    hosted = host_kernels.on_host(arguments, stand_in)
    for name in operator.outs:  # these may be resized, which their storages do not allow
        hosted[name] = map_tensors(Tensor.clone, hosted[name])
    call.computed.append(computed := host_kernels.compute(operator, hosted))
    map_tensors(lambda result: require_plain(result, operator.qualified), computed)
    twins: dict[int, Tensor] = {}

    def twin(tensor: Tensor) -> Tensor:
        return twins.setdefault(id(tensor), Geometry.of(tensor).on(META))

    metas = host_kernels.on_meta(arguments)
    for name in arguments:
        if operator.mode(name, operator.defaults | arguments).writes:
            metas[name] = map_tensors(twin, hosted[name])
    return make_plan(operator, metas, map_tensors(twin, computed), traits)
