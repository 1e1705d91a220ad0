"""Fused attention, whose scores never reach memory."""

from torch import Tensor

from xpusim.frontends.pytorch.work.description import Call, Kernel, describes
from xpusim.frontends.pytorch.work.products import product_type
from xpusim.memory.space import round_up
from xpusim.sim.work import Gemm

# A block of this many queries skips the keys that none of them sees.
_QUERY_BLOCK, _KEY_STEP = 128, 16


@describes("_scaled_dot_product_flash_attention", "_scaled_dot_product_efficient_attention")
def forward(call: Call) -> list[Kernel]:
    """Each score takes a product with the key, and one with the value."""
    return [_kernel(call, "attention", call["query"].shape[-1] + call["value"].shape[-1])]


@describes("_scaled_dot_product_flash_attention_backward")
@describes("_scaled_dot_product_efficient_attention_backward")
def backward(call: Call) -> list[Kernel]:
    """It makes the scores again, then their gradient, then those of the three inputs."""
    q, k, v = call["query"], call["key"], call["value"]
    kernel = _kernel(call, "attention_backward", 3 * q.shape[-1] + 2 * v.shape[-1])
    # The queries' gradient is summed in float32, and shared keys get a gradient for each head.
    sharing = q.shape[1] // k.shape[1]
    scratch = 4 * q.numel() + (k.nbytes + v.nbytes) * sharing * (sharing > 1)
    return [kernel._replace(scratch_bytes=scratch)]


def _kernel(call: Call, family: str, depth: int) -> Kernel:
    """Heads that share their keys are rows of one matrix."""
    q: Tensor = call["query"]
    k: Tensor = call["key"]
    (batch, heads, queries), (shared_heads, keys) = q.shape[:3], k.shape[1:3]
    if call["is_causal"]:
        blocks = range(0, queries, _QUERY_BLOCK)
        seen = (min(_QUERY_BLOCK, queries - at) * min(keys, at + _QUERY_BLOCK) for at in blocks)
        keys = -(-sum(seen) // queries)
    sizes = queries * heads // shared_heads, round_up(keys, _KEY_STEP), depth
    work = Gemm(*sizes, product_type(q, call.traits), "q", "k", batch * shared_heads, trans_b=True)
    others = (each for each in call.inputs if each is not q and each is not k)
    reads = {"q": q, "k": k} | {f"other{index}": each for index, each in enumerate(others)}
    return Kernel(family, work, reads, call.results)
