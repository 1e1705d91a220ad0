"""Every family's config, read as transformers builds it."""

import re

import pytest

from xpusim.models.llm.config import decoder_from
from xpusim.models.llm.families import FAMILIES

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]
# Norms are vectors, and so are most biases.
UNCOUNTED = re.compile(r"bias|norm|router|\.gate\.|expert_gate|wpe|embed_positions")
CHANGES = {
    "llama": {"num_key_value_heads": 8},
    "deepseek_v2": {"num_experts_per_tok": 6, "q_lora_rank": None, "first_k_dense_replace": 1},
    "qwen2": {"use_sliding_window": True, "sliding_window": 512, "max_window_layers": 5},
    "qwen2_moe": {"decoder_sparse_step": 2, "mlp_only_layers": [3]},
    "hunyuan_v1_dense": {"head_dim": 128},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    "llama4_text": {"interleave_moe_layer_step": 2},
    "falcon": {"new_decoder_architecture": True, "num_kv_heads": 71, "hidden_size": 71 * 64},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_config_has_the_parameters_and_windows_of_its_model(family):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(family, **CHANGES.get(family, {}))
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    matrices = (p for name, p in model.named_parameters() if not UNCOUNTED.search(name))
    stated = config.to_dict()
    decoder = decoder_from(stated, family)
    assert decoder.parameters() == sum(p.numel() for p in matrices if p.ndim > 1)
    # Older files leave the layers' types, and whatever has its usual value, to the config's class.
    usual = FAMILIES[family].defaults.keys() | {"layer_types", "moe_layers", "tie_word_embeddings"}
    older = {key: value for key, value in stated.items() if key not in usual}
    assert decoder_from(older, family) == decoder
