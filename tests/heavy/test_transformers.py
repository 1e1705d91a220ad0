"""Small transformers with random weights, as torch exports them, against ONNX Runtime."""

import numpy as np
import pytest

pytestmark = pytest.mark.heavy

BATCH, TOKENS, PAST, WIDTH, HEADS, KV_HEADS, LAYERS, WORDS = 2, 5, 3, 32, 4, 2, 2, 64
# Larger weights than the default ones, which would leave attention all but uniform.
SIZES = {
    "hidden_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_hidden_layers": LAYERS,
    "intermediate_size": 2 * WIDTH,
    "initializer_range": 0.3,
}


def text(past=0):
    """The second sequence ends with padding."""
    import torch

    mask = torch.ones(BATCH, past + TOKENS, dtype=torch.int64)
    mask[1, past + TOKENS - 2 :] = 0
    return {"input_ids": torch.randint(WORDS, (BATCH, TOKENS)), "attention_mask": mask}


def llama_model():
    from transformers import LlamaConfig, LlamaForCausalLM

    return LlamaForCausalLM(LlamaConfig(vocab_size=WORDS, num_key_value_heads=KV_HEADS, **SIZES))


def llama():
    def forward(model, ids, mask):
        return model(ids, attention_mask=mask, use_cache=False).logits

    return llama_model(), forward, text()


def llama_with_cache():
    import torch
    from transformers import DynamicCache

    def forward(model, ids, mask, *past):
        cache = DynamicCache(config=model.config)
        for layer in range(LAYERS):
            cache.update(*past[2 * layer : 2 * layer + 2], layer)
        logits = model(ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    past = {
        f"past_{part}_{layer}": torch.randn(BATCH, KV_HEADS, PAST, WIDTH // HEADS)
        for layer in range(LAYERS)
        for part in ("keys", "values")
    }
    return llama_model(), forward, text(PAST) | past


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    def forward(model, ids, mask):
        return model(ids, attention_mask=mask, use_cache=False).logits

    sizes = {"n_embd": WIDTH, "n_head": HEADS, "n_layer": LAYERS, "initializer_range": 0.3}
    config = GPT2Config(vocab_size=WORDS, bos_token_id=0, eos_token_id=0, **sizes)
    return GPT2LMHeadModel(config), forward, text()


def bert():
    from transformers import BertConfig, BertModel

    def forward(model, ids, mask):
        return model(ids, attention_mask=mask).to_tuple()

    return BertModel(BertConfig(vocab_size=WORDS, **SIZES)), forward, text()


def vit():
    import torch
    from transformers import ViTConfig, ViTForImageClassification

    model = ViTForImageClassification(ViTConfig(image_size=32, patch_size=8, num_labels=9, **SIZES))
    inputs = {"image": torch.randn(BATCH, 3, 32, 32)}
    return model, lambda model, image: model(image).logits, inputs


def attention():
    import torch
    from torch.nn.functional import scaled_dot_product_attention as attend

    def forward(project, x, bias):
        q, k, v = project(x).view(BATCH, TOKENS, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        return (
            attend(q, k, v, is_causal=True),
            attend(q, k, v, attn_mask=bias, scale=0.7),
            attend(q, k, v, attn_mask=bias > -0.5),
            attend(q, k[:, :KV_HEADS], v[:, :KV_HEADS], enable_gqa=True),
        )

    inputs = {"x": 3 * torch.randn(BATCH, TOKENS, WIDTH), "bias": torch.randn(TOKENS, TOKENS)}
    return torch.nn.Linear(WIDTH, 3 * WIDTH), forward, inputs


def export(build, opset, folder):
    import torch

    torch.manual_seed(0)
    model, forward, inputs = build()

    class Exported(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            return forward(self.model, *tensors)

    with torch.no_grad():
        for vector in (each for each in model.parameters() if each.ndim == 1):
            vector += 0.1 * torch.randn_like(vector)  # or the exporter drops biases and gains
    torch.onnx.export(
        Exported().eval(),
        tuple(inputs.values()),
        folder / "model.onnx",
        input_names=list(inputs),
        opset_version=opset,
    )
    np.savez(folder / "inputs.npz", **{name: tensor.numpy() for name, tensor in inputs.items()})


@pytest.mark.parametrize("opset", [None, 23], ids=["default", "opset23"])
@pytest.mark.parametrize("build", [llama, llama_with_cache, gpt2, bert, vit, attention])
def test_export_matches(cached, build, opset, device, simulate, onnx_runtime, assert_close):
    needs = ["torch", "onnxscript", *["transformers"] * (build is not attention)]
    name = f"{build.__name__}-{opset or 'default'}"
    folder = cached(name, lambda folder: export(build, opset, folder), *needs)
    path, inputs = folder / "model.onnx", dict(np.load(folder / "inputs.npz"))
    assert_close(simulate(path, device, inputs), onnx_runtime(path, inputs))
