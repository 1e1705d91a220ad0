"""Attention in separate nodes becomes one launch, with values checked against ONNX Runtime."""

import numpy as np
import pytest
from graphs import A100, R200, XEON, Net
from onnx import TensorProto

LOWEST = float(np.finfo(np.float32).min)
SWAP, HEADS = [0, 1, 3, 2], [0, 2, 1, 3]
CAUSAL = np.tri(6, 9, 3, bool)
# The second item sees no key at all.
PADDING = (np.arange(9) < np.array([7, 0])[:, None]).reshape(2, 1, 1, 9)


@pytest.fixture
def n():
    return Net()


def additive(seen, hidden=LOWEST):
    return np.where(seen, 0, hidden).astype(np.float32)


def scores(n, k=None):
    return n.MatMul(n.input(2, 4, 6, 8), n.Transpose(k or n.input(2, 4, 9, 8), perm=SWAP))


def mixed(n, scores, v=None):
    return n.MatMul(n.Softmax(scores), v or n.input(2, 4, 9, 16))


def repeated(n, size):
    wide = n.Expand(n.Unsqueeze(n.input(2, 2, 9, size), [2]), [2, 2, 2, 9, size])
    return n.Reshape(wide, [2, 4, 9, size])


def as_pytorch_exports_it(n):
    keys = n.Transpose(n.Reshape(n.input(2, 4, 9, 8), [8, 9, 8]), perm=[0, 2, 1])
    product = n.MatMul(n.Mul(n.input(2, 4, 6, 8), 0.6), n.Mul(n.Reshape(keys, [2, 4, 8, 9]), 0.6))
    weights = n.Softmax(n.Add(product, n.input(values=additive(PADDING, -np.inf))))
    return n.MatMul(n.Where(n.IsNaN(weights), 0.0, weights), n.input(2, 4, 9, 8))


FUSED = {
    "bare": lambda n: mixed(n, scores(n)),
    "divided": lambda n: mixed(n, n.Div(scores(n), 8**0.5)),
    "padded": lambda n: mixed(n, n.Add(n.input(values=additive(PADDING)), n.Mul(0.3, scores(n)))),
    "causal": lambda n: mixed(n, n.Add(scores(n), additive(CAUSAL, -1e4))),
    "causal selection": lambda n: mixed(n, n.Where(~CAUSAL, -1e4, scores(n))),
    "constant bias": lambda n: mixed(n, n.Add(scores(n), n.noise(4, 6, 9))),
    "grouped": lambda n: mixed(n, scores(n, repeated(n, 8)), repeated(n, 16)),
    "one shared head": lambda n: mixed(n, scores(n, n.input(2, 1, 9, 8)), n.input(2, 1, 9, 8)),
    "pytorch": as_pytorch_exports_it,
}
FUSED_WITH_MORE = {
    "selection": lambda n: mixed(n, n.Where(n.input(values=PADDING), scores(n), LOWEST)),
    "inverse selection": lambda n: mixed(n, n.Where(n.input(values=~PADDING), -1e4, scores(n))),
    "two masks": lambda n: mixed(
        n, n.Add(n.Where(CAUSAL, scores(n), LOWEST), n.input(values=additive(~PADDING, -1e4)))
    ),
    "only keys repeated": lambda n: mixed(n, scores(n, repeated(n, 8))),
    "three axes": lambda n: mixed(
        n, n.Add(n.MatMul(n.input(3, 6, 8), n.input(3, 8, 9)), n.input(3, 1, 9)), n.input(3, 9, 4)
    ),
}
LEFT = {
    "another axis": lambda n: n.MatMul(n.Softmax(scores(n), axis=2), n.input(2, 4, 9, 8)),
    "scaled mask": lambda n: mixed(n, n.Mul(n.Add(scores(n), n.input(6, 9)), 0.5)),
    "scale by head": lambda n: mixed(n, n.Mul(scores(n), n.noise(4, 1, 1))),
    "reciprocal": lambda n: mixed(n, n.Div(1e-3, scores(n))),
    "mild fill": lambda n: mixed(n, n.Where(n.input(values=PADDING), scores(n), -2.0)),
    "mask by query": lambda n: mixed(n, n.Add(scores(n), n.input(6, 1))),
    "shared batch": lambda n: mixed(n, scores(n, n.input(1, 4, 9, 8))),
    "weights second": lambda n: n.MatMul(n.input(2, 4, 5, 6), n.Softmax(scores(n))),
}


@pytest.mark.parametrize("name", FUSED)
def test_it_is_one_launch(n, name):
    assert n.launches(FUSED[name](n), A100, precision="float32") == "flash_attention"


@pytest.mark.parametrize("name", FUSED_WITH_MORE)
def test_some_operands_are_prepared_first(n, name):
    launches = n.launches(FUSED_WITH_MORE[name](n), A100, precision="float32")
    assert launches.endswith("flash_attention")
    assert "softmax" not in launches


@pytest.mark.parametrize("name", LEFT)
def test_what_only_looks_like_it_is_left(n, name):
    assert "flash_attention" not in n.launches(LEFT[name](n), A100, precision="float32")


@pytest.mark.parametrize(
    ("device", "precision"), [(R200, "native"), (XEON, "native"), (A100, "float16")]
)
@pytest.mark.parametrize("name", ["causal", "grouped", "pytorch"])
def test_on_other_devices_and_in_halves(n, name, device, precision):
    assert "flash_attention" in n.launches(FUSED[name](n), device, precision=precision)


def test_a_causal_mask_and_repeated_heads_are_not_read(n):
    masked = n.Add(scores(n, repeated(n, 8)), additive(CAUSAL))
    (only,) = n.check(mixed(n, masked, repeated(n, 8)), A100, precision="float32").launches
    assert only.traffic["gm"].read_bytes == 4 * (2 * 4 * 6 * 8 + 2 * 2 * 2 * 9 * 8)
    assert sum(only.operations.values()) == 2 * (2 * 4 * CAUSAL.sum()) * (8 + 8)


def test_heads_are_split_and_merged_in_place(n):
    q, k, v = (n.Reshape(n.input(2, 16, 32), [2, 16, 4, 8]) for _ in range(3))
    product = n.MatMul(n.Transpose(q, perm=HEADS), n.Transpose(k, perm=[0, 2, 3, 1]))
    y = n.Transpose(mixed(n, product, n.Transpose(v, perm=HEADS)), perm=HEADS)
    assert n.launches(y, A100, precision="float32") == "flash_attention"


def test_a_softmax_in_float32_between_halves():
    n = Net(dtype=np.float16)
    weights = n.Cast(n.Softmax(n.Cast(scores(n), to=TensorProto.FLOAT)), to=TensorProto.FLOAT16)
    y = n.MatMul(weights, n.input(2, 4, 9, 8))
    assert n.launches(y, A100, precision="float16") == "flash_attention"


def test_weights_that_are_an_output_or_a_pass_that_is_off_keep_the_nodes(n):
    weights = n.Softmax(scores(n))
    y = n.MatMul(weights, n.input(2, 4, 9, 8))
    assert n.launches([y, weights], A100) == "matmul softmax matmul"
    assert n.launches(y, A100, no_pass=["attention"]) == "matmul softmax matmul"


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_query_that_sees_no_key_mixes_them_evenly(n, precision):
    selected = n.Where(n.input(values=PADDING), n.Mul(scores(n), 20.0), -1e9)
    assert "flash_attention" in n.launches(mixed(n, selected), A100, precision=precision)


def test_heads_that_are_repeated_and_then_flattened_are_not_copied(n):
    keys = n.Transpose(n.Reshape(repeated(n, 8), [8, 9, 8]), perm=[0, 2, 1])
    product = n.MatMul(n.input(2, 4, 6, 8), n.Reshape(keys, [2, 4, 8, 9]))
    assert n.launches(mixed(n, product, repeated(n, 8)), A100) == "flash_attention"


def triangle(n, length, diagonal):
    kept = n.Trilu(n.Expand(1.0, [length, length]), np.int64(diagonal), upper=0)
    return n.Where(n.Equal(kept, 0.0), -np.inf, 0.0)


def compared(n, length, diagonal):
    places = n.Range(np.int64(0), np.int64(length), np.int64(1))
    seen = n.LessOrEqual(places, n.Add(n.Unsqueeze(places, [1]), np.int64(diagonal)))
    return n.Where(n.Expand(seen, [1, 1, length, length]), 0.0, LOWEST)


@pytest.mark.parametrize("mask", [triangle, compared])
@pytest.mark.parametrize(("diagonal", "is_causal"), [(0, True), (1, False)])
def test_a_large_causal_mask_is_never_made(n, mask, diagonal, is_causal):
    q, k, v = (n.input(1, 1, 2100, 4) for _ in range(3))
    y = mixed(n, n.Add(n.MatMul(q, n.Transpose(k, perm=SWAP)), mask(n, 2100, diagonal)), v)
    for report in (n.estimate(y, A100), n.check(y, A100)):
        assert (report.model.weight_bytes == 0) == is_causal
