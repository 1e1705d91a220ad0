"""Train a small transformer on several cards, as `torchrun --nproc-per-node 8` would start it.

xpusim exec --cards 8 --estimate examples/pytorch/train_distributed.py --parallel fsdp
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.nn import functional

HEAD, VOCABULARY = 64, 8192


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.q, self.k, self.v, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)

    def forward(self, x):
        normed = self.attention_norm(x)
        q, k, v = (
            layer(normed).unflatten(-1, (-1, HEAD)).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.mlp_norm(x))))


def ddp(model, blocks):
    """Each card holds the whole model, and gradients are averaged during the backward pass."""
    return nn.parallel.DistributedDataParallel(model, device_ids=[torch.cuda.current_device()])


def fsdp(model, blocks, mesh=None):
    """Each card holds a shard of each block, and gathers the rest just before it is needed."""
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    for module in (*blocks, model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    return model


def tensor(model, blocks):
    """The cards of a node divide each block's matrices, and the nodes shard what is left."""
    from torch.distributed.tensor import parallel

    node = int(os.environ["LOCAL_WORLD_SIZE"])
    shape = dist.get_world_size() // node, node
    mesh = init_device_mesh("cuda", shape, mesh_dim_names=("data", "tensor"))
    plan = {name: parallel.ColwiseParallel() for name in ("q", "k", "v", "up")}
    plan |= {name: parallel.RowwiseParallel() for name in ("out", "down")}
    for block in blocks:
        parallel.parallelize_module(block, mesh["tensor"], plan)
    return fsdp(model, blocks, mesh["data"])


def main():
    schemes = {"ddp": ddp, "fsdp": fsdp, "tensor": tensor}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parallel", choices=schemes, default="ddp")
    sizes = {"width": 2048, "layers": 4, "tokens": 1024, "batch": 4, "steps": 3}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    with torch.device("cuda"):
        blocks = [Block(args.width) for _ in range(args.layers)]
        ends = nn.Embedding(VOCABULARY, args.width), nn.Linear(args.width, VOCABULARY, bias=False)
    model = schemes[args.parallel](nn.Sequential(ends[0], *blocks, ends[1]), blocks)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=args.parallel != "tensor")

    for _ in range(args.steps):
        tokens = torch.randint(VOCABULARY, (args.batch, args.tokens + 1), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            logits = model(tokens[:, :-1])
            loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    dist.all_reduce(mean := loss.detach(), dist.ReduceOp.AVG)
    if dist.get_rank() == 0:
        print(f"Loss {mean.item():.3f} on {dist.get_world_size():,} cards")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
