"""Operators on lists of tensors, which go through all of them in one pass."""

from xpusim.frontends.pytorch.tensors import tensors_in
from xpusim.frontends.pytorch.work.description import Call, Kernel, describes
from xpusim.frontends.pytorch.work.elementwise import lane_ops, lane_type
from xpusim.sim.work import Streaming

# Lane operations for a parameter.
_FUSED_OPS = {"_fused_adam": 30, "_fused_adamw": 30, "_fused_adagrad": 20, "_fused_sgd": 6}


@describes("_amp_foreach_non_finite_check_and_unscale")
def foreach(call: Call) -> list[Kernel]:
    listed = tensors_in(call["self"]) or call.results
    ops = lane_ops(call.name.removeprefix("_foreach_"))
    work = Streaming(sum(each.numel() for each in listed), lane_type(listed[0]), ops)
    return [Kernel("foreach", work, call.inputs, call.results)]


@describes(*_FUSED_OPS)
def fused_update(call: Call) -> list[Kernel]:
    """The gradients are written back only if it has to unscale them."""
    weights = call["self"]
    unchanged = set() if call["grad_scale"] is not None else set(map(id, call["grads"]))
    work = Streaming(
        sum(each.numel() for each in weights), lane_type(weights[0]), _FUSED_OPS[call.name]
    )
    writes = [each for each in call.results if id(each) not in unchanged]
    return [Kernel("foreach", work, call.inputs, writes)]
