"""Image models, built by timm."""

import io
import warnings
from typing import Any

import onnx
import torch
from torch import Tensor

from xpusim.studies.pytorch.libraries import library
from xpusim.studies.pytorch.network import Network
from xpusim.studies.pytorch.runs import ModelRun


def has_model(name: str) -> bool:
    return bool(library("timm").is_model(name.lower()))


def create(run: ModelRun, device: str) -> Any:
    timm, name = library("timm"), run.model.lower()
    config = timm.get_pretrained_cfg(name)
    is_resized = config and config.fixed_input_size and config.input_size[-1] != run.size
    was_fused = timm.layers.use_fused_attn(), timm.layers.use_fused_attn(experimental=True)
    timm.layers.set_fused_attn(run.practice.fuses_attention)
    try:
        with torch.device(device), warnings.catch_warnings(action="ignore"):
            return timm.create_model(name, **({"img_size": run.size} if is_resized else {}))
    finally:
        timm.layers.set_fused_attn(*was_fused)


def build(run: ModelRun) -> Network:
    try:
        model = create(run, "meta")
    except (RuntimeError, NotImplementedError):  # a few read their own tensors as they are built
        model = create(run, "cpu")
    if run.checkpointing:
        model.set_grad_checkpointing()

    def logits(images: Tensor) -> Tensor:
        out = model(images)
        first: Tensor = out if isinstance(out, Tensor) else out[0]
        return first

    return Network(model, logits, channels=3)


def export(run: ModelRun) -> onnx.ModelProto:
    """Tracing computes, so this takes one real inference on the host."""
    # The tracer would make tensors of the other arguments' defaults, which the wrapper hides.
    model, file = torch.nn.Sequential(create(run, "cpu")).eval(), io.BytesIO()
    images, trace = torch.zeros(run.batch, 3, run.size, run.size), torch.onnx.export
    options: dict[str, Any] = {"f": file, "input_names": ["input"], "opset_version": 20}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        trace(model, (images,), dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())
