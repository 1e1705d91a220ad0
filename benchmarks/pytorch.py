"""PyTorch on a virtual card against PyTorch alone. It needs torch and transformers.

Each measure runs in a process of its own, since a card, once set up, stays in its process.
"""

import copy
import resource
import subprocess
import sys

from harness import compare  # isort: split

import torch
import transformers
from torch._subclasses import FakeTensorMode

from xpusim import runner

LLAMA_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "use_cache": False,
}
IMAGES = 8


def stepper(model, inputs, optimizer, **options):
    optimizer = optimizer(model.parameters(), **options)

    def step():
        model(**inputs).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def on_card(card, make_step):
    """A step with its checks, its share of the schedule, and the wait that ends it."""
    with card:
        step = make_step()

    def run():
        with card:
            step()
            end = torch.cuda.Event(enable_timing=True)
            end.record()
            end.synchronize()
            end.elapsed_time(end)

    return run


def llama(device):
    config = transformers.LlamaConfig(**LLAMA_8B)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model = model.cuda() if device == "cuda" else model
    tokens = torch.zeros(1, 4096, dtype=torch.int64, device=device)
    return stepper(model, {"input_ids": tokens, "labels": tokens}, torch.optim.AdamW, foreach=True)


def llama_from_shapes():
    ours = on_card(runner.VirtualCard("h200-sxm", values=False), lambda: llama("cuda"))
    with FakeTensorMode() as mode:
        fake = llama("cpu")

    def peer():
        with mode:
            fake()

    met = compare("Llama-8B, first step / FakeTensorMode", ours, peer, 1.5, runs=1, warm=False)
    met &= compare("Llama-8B, later steps / FakeTensorMode", ours, peer, 1.5, runs=3)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"Host memory, with the peer's: {peak:.0f} MiB ({'met' if peak < 953 else 'MISSED'})")
    return met and peak < 953


def resnet(device):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(num_labels=1000)
    model = transformers.ResNetForImageClassification(config).to(device)
    images, labels = torch.randn(IMAGES, 3, 224, 224), torch.randint(1000, (IMAGES,))
    inputs = {"pixel_values": images.to(device), "labels": labels.to(device)}
    return stepper(model, inputs, torch.optim.SGD, lr=0.01, momentum=0.9)


def resnet_with_values():
    peer, ours = resnet("cpu"), on_card(runner.VirtualCard(), lambda: resnet("cuda"))
    return compare(f"ResNet-50 at batch {IMAGES}, values and checks / CPU", ours, peer, 2, runs=5)


def more_steps():
    """Building the model is left out, as it would flatter the ratio."""
    torch.manual_seed(0)
    built = transformers.ResNetForImageClassification(transformers.ResNetConfig())

    def train(steps):
        with runner.VirtualCard(values=False) as card:
            images = torch.randn(IMAGES, 3, 224, 224, device="cuda")
            inputs = {"pixel_values": images, "labels": images[:, 0, 0, 0].long()}
            step = stepper(copy.deepcopy(built).cuda(), inputs, torch.optim.SGD, momentum=0.9)
            for _ in range(steps):
                step()
        report = card.report()
        assert report.pytorch.steps == steps
        assert report.launches

    return compare(
        "50 steps with their report / 5", lambda: train(50), lambda: train(5), 11, runs=3
    )


MEASURES = {each.__name__: each for each in (llama_from_shapes, resnet_with_values, more_steps)}

if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(not MEASURES[sys.argv[1]]())
    sys.exit(max(subprocess.call([sys.executable, __file__, name]) for name in MEASURES))
