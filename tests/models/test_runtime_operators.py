"""The float operators of ONNX Runtime's own domain, against ONNX Runtime."""

import numpy as np
import pytest
from graphs import A100, XEON
from runtime_graphs import RuntimeNet

from xpusim.devices import InvalidArgument, Unimplemented


@pytest.fixture
def n():
    return RuntimeNet()


def test_activations(n):
    x, bias = n.given(4 * n.noise(2, 3, 8)), n.noise(8)
    gelus = [n.ms.Gelu(x), n.ms.BiasGelu(x, bias), n.ms.FastGelu(x), n.ms.FastGelu(x, bias)]
    n.matches([*gelus, n.ms.QuickGelu(x), n.ms.QuickGelu(x, alpha=1.0)])


@pytest.mark.parametrize("skip", [(2, 3, 8), (3, 8)])
def test_norms_of_sums_take_one_launch(n, skip):
    x, skip, wanted = n.input(2, 3, 8), n.input(*skip), [1, 0, 0, 1]
    outputs = [
        n.ms.SkipLayerNormalization(x, skip, n.noise(8)),
        *n.ms.SkipLayerNormalization(x, skip, *n.noise(3, 8), epsilon=0.1, outputs=wanted),
        *n.ms.SkipSimplifiedLayerNormalization(x, skip, *n.noise(2, 8), outputs=wanted),
        n.SimplifiedLayerNormalization(x, n.noise(8), epsilon=0.1),
    ]
    assert len(n.matches(outputs).launches) == 4
    n.check(outputs, A100, precision="float16")


@pytest.mark.parametrize("optional", [False, True])
def test_embeddings(n, optional):
    tokens, segments, places = (n.given(n.integers("int32", 0, top, 2, 4)) for top in (9, 2, 6))
    mask = n.given(np.int32([[1, 1, 1, 0], [1, 0, 0, 0]]))
    segments, table, mask, places = (
        (segments, n.noise(2, 8), mask, places) if optional else [None] * 4
    )
    tables = n.noise(9, 8), n.noise(6, 8), table, *n.noise(2, 8)
    n.matches(n.ms.EmbedLayerNormalization(tokens, segments, *tables, mask, places, outputs=3))


def test_fused_matmul(n):
    x, y = n.input(3, 3, 3, 3), n.input(3, 3, 3, 3)
    flags = [{"transA": 1}, {"transB": 1}, {"transBatchA": 1}, {"transBatchB": 1, "transB": 1}]
    outputs = [n.ms.FusedMatMul(x, y, alpha=0.5, **each) for each in flags]
    n.matches(
        [*outputs, *(n.ms.FusedMatMul(x, w, alpha=2.0) for w in (n.noise(3, 5), n.input(3, 5)))]
    )


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", []), ("Tanh", []), ("LeakyRelu", [0.2]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_products_take_one_launch(n, activation, parameters):
    named = dict(zip(("activation_alpha", "activation_beta"), parameters, strict=False))
    listed = {"activation_params": parameters} if parameters else {}
    operands = n.input(1, 2, 5, 5), n.noise(4, 2, 3, 3), n.noise(4), n.input(1, 4, 3, 3)
    outputs = [
        n.ms.FusedGemm(n.input(3, 4), n.noise(4, 5), n.noise(5), activation=activation, **named),
        n.ms.FusedConv(*operands, activation=activation, **listed),
    ]
    assert n.launches(outputs, XEON, precision="float32") == "linear conv2d"


def test_other_fused_activations(n):
    image, filters = n.given(9 * n.noise(1, 2, 5, 5)), n.noise(4, 2, 3, 3)
    x, weight = n.input(3, 4), n.noise(4, 5)
    clips = [
        n.ms.FusedConv(image, filters, activation="Clip", activation_params=each)
        for each in ([0.0, 6.0], [-1.0, 2.0])
    ]
    selu = n.ms.FusedGemm(x, weight, activation="Selu", activation_alpha=1.2, activation_gamma=0.7)
    n.matches([*clips, selu])


MASKS = {
    "none": None,
    "ends": [4, 2],
    "ends and starts": [4, 3, 1, 0],
    "keys": [[1, 0, 1, 1], [1, 1, 0, 0]],
    "pairs": np.broadcast_to(np.tri(4).T, (2, 4, 4)),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_masks(n, mask):
    mask = None if MASKS[mask] is None else n.given(np.int32(MASKS[mask]))
    operands = n.input(2, 4, 6), n.noise(6, 20), n.noise(20), mask, None, n.input(1, 2, 4, 4)
    n.matches(n.ms.Attention(*operands, num_heads=2, qkv_hidden_sizes=[8, 8, 4], scale=0.3))


def test_attention_with_a_cache(n):
    mask = n.given(np.int32([[1, 1, 0, 1, 1], [0, 1, 1, 1, 1]]))
    operands = n.input(2, 2, 6), n.noise(6, 24), n.noise(24), mask, n.input(2, 2, 2, 3, 4)
    n.matches(n.ms.Attention(*operands, num_heads=2, unidirectional=1, outputs=2))


def test_multi_head_attention(n):
    q, k, v, bias = n.input(2, 3, 8), n.input(2, 4, 8), n.input(2, 4, 6), n.noise(22)
    mask, past = n.given(np.int32(MASKS["keys"])), [n.input(2, 2, 5, 4) for _ in "kv"]
    attend = n.ms.MultiHeadAttention
    outputs = [
        attend(q, k, v, bias, mask, n.input(2, 1, 3, 4), num_heads=2),
        attend(q, *past, n.noise(24), num_heads=2),
        *attend(q, q, q, None, None, None, *past, num_heads=2, unidirectional=1, outputs=3),
    ]
    n.matches(outputs)


@pytest.mark.parametrize("queries", [1, 3, 7])
def test_causal_attention_with_another_number_of_keys(n, queries):
    q, k, v = n.input(2, queries, 8), n.input(2, 5, 8), n.input(2, 5, 8)
    past, bias = [n.input(2, 2, 4, 4) for _ in "kv"], n.input(2, 1, queries, 5)
    attend, attrs = n.ms.MultiHeadAttention, {"num_heads": 2, "unidirectional": 1}
    outputs = [
        attend(q, k, v, None, None, bias, **attrs),
        attend(q, *past, **attrs),
        *attend(q, k, v, None, None, None, *past, outputs=3, **attrs),
    ]
    n.matches(outputs)


def test_packed_operands_are_the_separate_ones(n):
    """ONNX Runtime takes them only on a GPU."""
    packed = n.noise(2, 3, 2, 3, 4)
    q, k, v = (n.given(packed[:, :, :, i].reshape(2, 3, 8)) for i in range(3))
    forms = [q, k, v], [n.given(packed)], [q, n.given(packed[:, :, :, 1:].copy())]
    results = n.run([n.ms.MultiHeadAttention(*each, num_heads=2) for each in forms], XEON)
    first, *rest = results.outputs.values()
    np.testing.assert_allclose(rest, [first] * 2, 1e-6)


def grouped(n, count, held, lengths, packed=False, positions=(), **attrs):
    batch = len(lengths)
    new = [n.input(batch, count, 16 * heads) for heads in ([8] if packed else [4, 2, 2])]
    past = [n.input(batch, 2, held, 16) for _ in "kv"]
    sizes = n.given(np.int32(lengths) - 1), np.int32(max(lengths))
    tables = list(n.noise(2, 12, 8)) if attrs.get("do_rotary") else []
    operands = *new, *[None] * 2 * packed, *past, *sizes, *tables, *positions
    return n.ms.GroupQueryAttention(*operands, num_heads=4, kv_num_heads=2, outputs=3, **attrs)


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"do_rotary": 1, "packed": True, "softcap": 0.5},
        {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 2, "scale": 0.7},
    ],
)
@pytest.mark.parametrize(
    ("count", "held", "lengths"),
    [(4, 0, [4, 4]), (4, 8, [4]), (1, 5, [6]), (3, 5, [8]), (1, 5, [6, 3]), (1, 9, [4, 6])],
)
def test_group_query_attention(n, count, held, lengths, attrs):
    n.matches(grouped(n, count, held, lengths, **attrs))


@pytest.mark.parametrize("held", [500, 512])
def test_grouped_attention_updates_its_cache_in_place(n, held):
    outputs = grouped(n, 1, held, [501, 3])
    n.matches(outputs)
    cache_bytes = 2 * 2 * 2 * held * 16 * 4
    report = n.estimate(outputs, XEON)
    assert report.model.activation_bytes < 1.1 * cache_bytes
    assert report.memory["gm"].written_bytes < 0.02 * cache_bytes


@pytest.mark.parametrize("held", [0, 4])
def test_given_positions_turn_a_prompt_and_later_tokens(n, held):
    places = np.int64([[4, 2, 9], [0, 0, 1]])[: 1 if held else 2]
    lengths = [held + 3] * len(places)
    n.matches(grouped(n, 3, held, lengths, positions=[n.given(places)], do_rotary=1))


def test_a_padded_prompt(n):
    n.matches(grouped(n, 4, 0, [4, 2]))


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(n, interleaved):
    places, tables = n.given(n.integers("int64", 0, 9, 2, 3)), n.noise(2, 9, 2)
    forms = [
        (n.input(2, 3, 8), places, {}),
        (n.input(2, 2, 3, 4), n.given(np.int64([4])), {}),
        (n.input(2, 3, 16), places, {"num_heads": 2, "rotary_embedding_dim": 4}),
    ]
    n.matches(
        [n.ms.RotaryEmbedding(x, p, *tables, interleaved=interleaved, **a) for x, p, a in forms]
    )


def test_what_is_refused_is_named(n):
    with pytest.raises(Unimplemented, match="smooth_softmax is not supported"):
        n.run(grouped(n, 1, 5, [6], smooth_softmax=1), XEON)
    n = RuntimeNet()
    with pytest.raises(InvalidArgument, match="each must be from 1 to 6"):
        n.run(grouped(n, 1, 5, [9, 2]), XEON)
    n = RuntimeNet()
    operands = n.input(2, 4, 6), n.noise(6, 12), n.noise(12), np.int32([1, 2, 3])
    with pytest.raises(InvalidArgument, match=r"must be \[2\] ends"):
        n.run(n.ms.Attention(*operands, num_heads=2), XEON)
