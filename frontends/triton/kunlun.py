"""Triton for a Kunlun card, as FlagGems uses it: its options, its library and its large tiles.

Kunlunxin's compiler is not public, so a kernel is compiled only as far as Triton's own IR.
"""

import re
import sys
from collections.abc import Callable
from math import prod
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.backends.nvidia.compiler import CUDABackend
from triton.language import core, extra

from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.triton.compiler import generic_text

# They steer that compiler, and change neither values nor cost here.
OPTIONS = re.compile(
    r"is(Close|CLOSE|Open|OPEN)\w+|is_use_mask_zero|buffer_size_limit|groups_per_cluster|unroll_num"
)
MAX_ELEMENTS = 2**25
_STOCK_ELEMENTS = 2**20
_PRODUCT_TILE = 256
_LIBRARY = "triton.language.extra.xpu"


def install(patches: Patches) -> None:
    patches.set(triton._utils, TRITON_MAX_TENSOR_NUMEL=MAX_ELEMENTS)
    # The verifier has the stock limit built in. The passes still verify what is within it.
    for kind in (ir.module, ir.OpState):
        patches.set(kind, verify=lambda _: True)
    patches.wrap(CUDABackend, "add_stages", _stages)
    patches.wrap(triton, "autotune", _autotune)
    patches.set(CUDABackend, hash=lambda _: "xpusim-kunlun")
    if not hasattr(extra, "xpu"):
        patches.set(extra, xpu=extra.cuda)
        patches.set(extra.cuda.libdevice, xpu_trunc_div=core.extern(_truncated_quotient))
        for name, module in (
            (_LIBRARY, extra.cuda),
            (f"{_LIBRARY}.libdevice", extra.cuda.libdevice),
        ):
            sys.modules[name] = module
            patches.callback(sys.modules.pop, name, None)


def _truncated_quotient(x: Any, y: Any, _semantic: Any = None) -> Any:
    quotient = _semantic.truediv(_semantic.to_tensor(x), _semantic.to_tensor(y))
    return extra.cuda.libdevice.trunc(quotient, _semantic=_semantic)


def _autotune(original: Any, *args: Any, generate_configs: Any = None, **options: Any) -> Any:
    """Kunlunxin's tuner can make up a product's tiles. Here they are FlagGems' untuned ones."""
    if generate_configs is None:
        return original(*args, **options)

    def decorate(kernel: Any) -> Any:
        sides = [name for name in kernel.arg_names if re.fullmatch(r"(BLOCK|TILE)\w*_[MNK]", name)]
        configs = [triton.Config(dict.fromkeys(sides, _PRODUCT_TILE))]
        return original(configs, **{k: v for k, v in options.items() if k != "configs"})(kernel)

    return decorate


def _stages(original: Callable[..., None], backend: Any, stages: Any, *rest: Any) -> None:
    original(backend, stages, *rest)
    optimised = stages["ttir"]

    def ttir(module: Any, metadata: dict[str, Any]) -> str:
        metadata.update(name=module.get_entry_func_name(), shared=0)
        shapes = set(re.findall(r"tensor<([\dx]+)x", module.str()))
        if all(prod(map(int, each.split("x"))) <= _STOCK_ELEMENTS for each in shapes):
            optimised(module, metadata)
        return generic_text(module, module.context)

    stages.clear()
    stages.update(ttir=ttir, cubin=lambda *_: b"")
