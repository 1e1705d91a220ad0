"""Whole networks in eager PyTorch, with random weights: inference, training and peak memory."""

import gc
import random
from collections.abc import Callable, Iterator
from functools import cache

import timm
import torch
import transformers
from timing import Row, allow_tf32, host_us, tensor
from torch.nn import functional

IMAGE_MODELS = (
    "resnet18",
    "resnet50",
    "resnext50_32x4d",
    "vgg16",
    "densenet121",
    "mobilenetv2_100",
    "convnext_tiny",
    "vit_small_patch16_224",
    "vit_base_patch16_224",
    "swin_tiny_patch4_window7_224",
)
LANGUAGE_MODELS = {
    "gpt2": transformers.GPT2Config(),
    "gpt2-medium": transformers.GPT2Config(n_embd=1024, n_layer=24, n_head=16),
    "tinyllama-1.1b": transformers.LlamaConfig(
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=22,
        num_attention_heads=32,
        num_key_value_heads=4,
        vocab_size=32000,
    ),
}
_LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


def _image_model(name: str, layout: str) -> torch.nn.Module:
    with torch.device("cuda"):
        return timm.create_model(name).to(memory_format=_LAYOUTS[layout])


def _images(dtype: str, batch: int, layout: str) -> torch.Tensor:
    return tensor(dtype, batch, 3, 224, 224).contiguous(memory_format=_LAYOUTS[layout])


def models(_: random.Random) -> Iterator[Row]:
    torch.backends.cudnn.benchmark = False
    allow_tf32(False)
    for name in IMAGE_MODELS:
        for dtype, layout in (("float32", "nchw"), ("float16", "nhwc")):
            for batch in (1, 128):
                x = _images(dtype, batch, layout)
                model = _image_model(name, layout).to(x.dtype).eval()
                with torch.no_grad():
                    latency = host_us(lambda model=model, x=x: model(x), 4)
                shape = {"model": name, "batch": batch, "image_size_or_seq": 224, "layout": layout}
                yield {"dtype": dtype, **shape, "latency_us": latency}


def _steps(
    model: torch.nn.Module, loss: Callable[[], torch.Tensor], dtype: str, optimizer: str
) -> Row:
    """The time and memory of a step. Gradients are set to None before each."""
    parameters = list(model.parameters())
    update = (
        torch.optim.AdamW(parameters, 1e-5)
        if optimizer == "adamw"
        else torch.optim.SGD(parameters, 1e-4, momentum=0.9)
    )

    def forward() -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=dtype == "amp_bfloat16"):
            return loss()

    def step() -> None:
        update.zero_grad()
        forward().backward()
        update.step()

    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    latency = host_us(step, 2, warm_ups=2)
    memory = {
        "resident_bytes": torch.cuda.memory_allocated(),
        "peak_bytes": torch.cuda.max_memory_allocated(),
        "reserved_bytes": torch.cuda.max_memory_reserved(),
    }
    return memory | {"forward_us": host_us(forward, 2, warm_ups=0), "latency_us": latency}


def _train_image_model(name: str, dtype: str, layout: str, batch: int, optimizer: str) -> Row:
    model, x = _image_model(name, layout), _images("float32", batch, layout)
    labels = torch.randint(1000, (batch,), device="cuda")
    figures = _steps(model, lambda: functional.cross_entropy(model(x), labels), dtype, optimizer)
    shape = {"model": name, "batch": batch, "image_size_or_seq": 224, "layout": layout}
    return {"dtype": dtype, **shape, "checkpointing": 0, "optimizer": optimizer} | figures


def _train_language_model(name: str, dtype: str, batch: int, seq: int, checkpointing: int) -> Row:
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(LANGUAGE_MODELS[name])
    model = model.to(torch.bfloat16 if dtype == "bfloat16" else torch.float32).train()
    if checkpointing:
        model.gradient_checkpointing_enable()
    tokens = torch.randint(30000, (batch, seq), device="cuda")
    figures = _steps(
        model, lambda: model(tokens, labels=tokens, use_cache=False).loss, dtype, "adamw"
    )
    shape = {"model": name, "batch": batch, "image_size_or_seq": seq, "layout": ""}
    return {"dtype": dtype, **shape, "checkpointing": checkpointing, "optimizer": "adamw"} | figures


@cache
def _training_runs() -> list[Row]:
    torch.backends.cudnn.benchmark = False
    runs = []
    for name in IMAGE_MODELS:
        for setting in (
            ("tf32", "nchw", 32, "sgd"),
            ("amp_bfloat16", "nhwc", 16, "adamw"),
            ("amp_bfloat16", "nhwc", 128, "sgd"),
        ):
            allow_tf32(setting[0] == "tf32")
            runs.append(_train_image_model(name, *setting))
    allow_tf32(False)
    for name in LANGUAGE_MODELS:
        for setting in (
            ("float32", 2, 512, 0),
            ("amp_bfloat16", 1, 256, 0),
            ("amp_bfloat16", 8, 1024, 0),
            ("bfloat16", 8, 1024, 0),
            ("bfloat16", 8, 1024, 1),
        ):
            runs.append(_train_language_model(name, *setting))
    return runs


def training(_: random.Random) -> Iterator[Row]:
    for run in _training_runs():
        shape = ("dtype", "model", "batch", "image_size_or_seq", "layout")
        yield (
            {key: run[key] for key in shape}
            | {"cards": 1, "global_batch": run["batch"], "sharding": "none"}
            | {key: run[key] for key in ("checkpointing", "optimizer")}
            | {"lora_rank": 0, "forward_us": run["forward_us"], "latency_us": run["latency_us"]}
        )


def peak_memory(_: random.Random) -> Iterator[Row]:
    for run in _training_runs():
        yield (
            {"dtype": run["dtype"], "model": run["model"], "passes": "step", "batch": run["batch"]}
            | {"seq": run["image_size_or_seq"], "hidden": "", "ffn": "", "vocab": "", "cards": 1}
            | {"checkpointing": run["checkpointing"], "optimizer": run["optimizer"], "lora_rank": 0}
            | {
                key: run[key]
                for key in ("resident_bytes", "peak_bytes", "reserved_bytes", "layout")
            }
        )
