"""Estimates against the forward times that Liger-Kernel publishes for its one-kernel operators.

    python benchmarks/liger_timings.py FOLDER

FOLDER holds Liger-Kernel's source, with its table in benchmark/data. The operators are called as
its benchmarks call them, and timed by `do_bench` on the card that each row names.
"""

import csv
import json
import statistics
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import torch
import triton

from xpusim import runner

CARDS = {
    "NVIDIA A100-SXM4-80GB": "a100-sxm4-80g",
    "NVIDIA H100 PCIe": "h100-pcie",
    "NVIDIA H100 80GB HBM3": "h100-sxm",
    "NVIDIA GeForce RTX 3090": "rtx3090",
    "NVIDIA B200": "b200-sxm",
}


def call_of(operator, size, given):
    """The call that a row times, or None if its operator is not one kernel."""
    from liger_kernel import megatron, transformers
    from liger_kernel.transformers.experimental.embedding import LigerEmbedding
    from liger_kernel.transformers.group_norm import LigerGroupNorm

    dtype = getattr(torch, given.get("dtype", "float32").removeprefix("torch."))

    def data(*shape, dtype=dtype):
        return torch.randn(shape, dtype=dtype, device="cuda", requires_grad=True)

    def ids(limit, *shape):
        return torch.randint(limit, shape, device="cuda")

    tokens = given.get("B", 1) * (given.get("T") or 1)
    match operator:
        case "softmax":
            return partial(transformers.LigerSoftmax(), data(given["M"], size))
        case "relu_squared":
            return partial(transformers.LigerReLUSquared(), data(given["M"], size))
        case "layer_norm":
            return partial(transformers.LigerLayerNorm(size).cuda(), data(given["M"], size))
        case "rms_norm":
            return partial(transformers.LigerRMSNorm(size).cuda(), data(given["M"], size))
        case "fused_add_rms_norm":
            layer = transformers.LigerFusedAddRMSNorm(size).cuda()
            return partial(layer, data(given["M"], size), data(given["M"], size))
        case "megatron_rms_norm":
            layer = transformers.LigerRMSNorm(size, in_place=False).cuda().bfloat16()
            return partial(layer, data(given["S"], given["B"], size, dtype=torch.bfloat16))
        case "megatron_swiglu":
            x = data(given["S"], given["B"], 2 * size, dtype=torch.bfloat16)
            return partial(megatron.LigerMegatronSwiGLU(), x)
        case "group_norm":
            layer = LigerGroupNorm(size, size // given["channels_per_group"]).cuda()
            return partial(layer, data(given["M"], size, given["H"]))
        case "embedding":
            return partial(
                LigerEmbedding(size, given["D"]).cuda(), ids(size, given["B"], given["T"])
            )
        case "cross_entropy":
            return partial(
                transformers.LigerCrossEntropyLoss(), data(tokens, size), ids(size, tokens)
            )
        case "kl_div" | "tvd":
            loss = (
                transformers.LigerKLDIVLoss if operator == "kl_div" else transformers.LigerTVDLoss
            )
            return partial(
                loss(reduction="batchmean"), data(tokens, size), data(tokens, size).detach()
            )
        case "rope" | "llama4_rope":
            length, heads = given.get("seq_len", size), given["num_q_heads"]
            depth = given.get("hidden_size", size) // heads
            q, k = (data(1, length, n, depth) for n in (heads, given["num_kv_heads"]))
            if operator == "llama4_rope":
                turns = data(1, length, depth // 2, dtype=torch.complex64).detach()
                return partial(transformers.liger_llama4_text_rotary_pos_emb, q, k, turns)
            angles = (data(1, length, depth).detach() for _ in range(2))
            return partial(
                transformers.liger_rotary_pos_emb, q.transpose(1, 2), k.transpose(1, 2), *angles
            )
    return None


def rows_of(folder):
    with (folder / "benchmark/data/all_benchmark_data.csv").open() as file:
        for row in csv.DictReader(file):
            is_forward = (row["kernel_operation_mode"], row["metric_name"]) == ("forward", "speed")
            is_own = row["kernel_provider"] in ("liger", f"liger_{row['kernel_name']}")
            if is_forward and is_own and row["gpu_name"] in CARDS:
                yield row


if __name__ == "__main__":
    folder, errors = Path(sys.argv[1]), defaultdict(list)
    sys.path.insert(0, str(folder / "src"))
    for row in rows_of(folder):
        operator, size, card = row["kernel_name"], int(row["x_value"]), CARDS[row["gpu_name"]]
        with runner.VirtualCard(card, values=False, checks="off"):
            if call := call_of(operator, size, json.loads(row["extra_benchmark_config_str"])):
                estimate, measured = triton.testing.do_bench(call), float(row["y_value_50"])
                errors[operator].append(error := estimate / measured - 1)
                times = f"{1e3 * estimate:9.1f} us for {1e3 * measured:9.1f}"
                print(f"{operator:19}{card:14}{size:7} {times} {error:+5.0%}", flush=True)
    errors["all"] = [error for each in errors.values() for error in each]
    for operator, each in errors.items():
        print(f"{operator}: {statistics.median(map(abs, each)):.1%} over {len(each)} rows")
    sys.exit(statistics.median(map(abs, errors["all"])) > 0.2)
