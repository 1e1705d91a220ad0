"""Paddle's operators that take several of the registry's, or other operands, against NumPy."""

import numpy as np
import pytest
from paddle_programs import Program
from paddle_protos import LegacyProgram
from scipy.signal import correlate
from scipy.special import logsumexp, softmax

from xpusim import kernels, runner
from xpusim.kernels.registry import Backend
from xpusim.memory import Tensor, float32


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


X, INDEX = normal(2, 4, 2, 6), np.array([3, 0, 3])
ORDER = X.argsort(-1)[..., :2]


def assert_gives(p, result, wanted, device="xeon-8380"):
    path = p.fetch(result, dtype=wanted.dtype.name.replace("float64", "float32")).save()
    outcome = runner.run(path, device, inputs={"x": X}, precision="float32")
    assert not outcome.report.findings
    assert outcome.outputs["y"].shape == wanted.shape
    np.testing.assert_allclose(outcome.outputs["y"], wanted, rtol=1e-4, atol=1e-5)
    return outcome.report


@pytest.fixture
def p(tmp_path):
    return Program(tmp_path)


def changed(change):
    out = X.copy()
    change(out)
    return out


def summed_rows():
    out = X.reshape(8, 12).copy()
    out[0], out[3] = 1, 2
    return out


UNARY = {
    "log2": ({}, np.log2),
    "log1p": ({}, np.log1p),
    "expm1": ({}, np.expm1),
    "trunc": ({}, np.trunc),
    "isfinite": ({}, np.isfinite),
    "round": ({"decimals": 1}, lambda x: x.round(1)),
    "softsign": ({}, lambda x: x / (1 + x)),
    "logsigmoid": ({}, lambda x: -np.log1p(np.exp(-x))),
    "softshrink": ({"threshold": 0.5}, lambda x: np.maximum(x - 0.5, 0)),
    "hardshrink": ({"threshold": 0.5}, lambda x: x * (x > 0.5)),
    "swiglu": ({}, lambda x: x[..., :3] / (1 + np.exp(-x[..., :3])) * x[..., 3:]),
    "prod": ({"axis": [1], "keepdim": False}, lambda x: x.prod(1)),
    "logsumexp": ({"axis": [1, 3], "keepdim": False}, lambda x: logsumexp(x, (1, 3))),
    "p_norm": ({"porder": 3.0, "axis": 1, "keepdim": False}, lambda x: np.linalg.norm(x, 3, 1)),
    "argsort": ({"axis": 1, "descending": False}, lambda x: np.sort(x, 1)),
    "flip": ({"axis": [1, -1]}, lambda x: x[:, ::-1, :, ::-1]),
    "repeat_interleave": ({"repeats": 2, "axis": 1}, lambda x: x.repeat(2, 1)),
    "channel_shuffle": ({"groups": 2}, lambda x: x[:, [0, 2, 1, 3]]),
    "pixel_unshuffle": (
        {"downscale_factor": 2},
        lambda x: np.stack([x[:, c, i::2, j::2] for c, i, j in np.ndindex(4, 2, 2)], 1),
    ),
    "transfer_layout": ({"src_layout": 2, "dst_layout": 1}, lambda x: x.transpose(0, 2, 3, 1)),
    "rms_norm": (
        {"normalized_shape": [2, 6], "epsilon": 0.1},
        lambda x: x / np.sqrt((x * x).mean((2, 3), keepdims=True) + 0.1),
    ),
}


@pytest.mark.parametrize("op", UNARY)
def test_unary(p, op):
    attrs, function = UNARY[op]
    assert_gives(p, p.op(op, p.op("abs", p.data(X.shape)), **attrs), function(np.abs(X)))


CASES = {
    "take_along_axis": (
        lambda p, x: p.op("take_along_axis", x, p.weight("i", ORDER), axis=3),
        np.sort(X)[..., :2],
    ),
    "put_along_axis": (
        lambda p, x: p.op(
            "put_along_axis",
            x,
            p.weight("i", ORDER),
            p.number(9),
            axis=3,
            reduce="add",
            include_self=False,
        ),
        changed(lambda x: np.put_along_axis(x, ORDER, 9, 3)),
    ),
    "scatter that sums": (
        lambda p, x: p.op(
            "scatter",
            p.op("reshape", x, p.ints(8, 12)),
            p.weight("i", INDEX),
            p.weight("u", np.ones((3, 12), np.float32)),
            overwrite=False,
        ),
        summed_rows(),
    ),
    "assignment": (
        lambda p, x: p.op(
            "set_value_with_tensor_",
            x,
            p.weight("v", normal(2, 1, 6)),
            *(p.ints(1, 1), p.ints(4, 2), p.ints(2, 1)),
            axes=[1, 2],
            decrease_axes=[2],
            none_axes=[],
        ),
        changed(lambda x: np.copyto(x[:, 1::2, 1], normal(2, 1, 6))),
    ),
    "roll": (lambda p, x: p.op("roll", x, p.ints(-1, 8), axis=[1, 3]), np.roll(X, (-1, 8), (1, 3))),
    "einsum": (
        lambda p, x: p.op("einsum", p.op("0.combine", x, x), equation="bchw,bdhw->cd"),
        np.einsum("bchw,bdhw->cd", X, X),
    ),
    "one_hot": (
        lambda p, x: p.op("one_hot", p.weight("i", INDEX), p.number(5, "int64")),
        np.eye(5)[INDEX],
    ),
    "conv3d": (
        lambda p, x: p.op(
            "conv3d",
            p.op("unsqueeze", x, p.ints(0)),
            p.weight("w", normal(1, 2, 3, 2, 2)),
            strides=[1, 1, 2],
            paddings=[0, 0, 0],
            groups=1,
        ),
        correlate(X, normal(1, 2, 3, 2, 2)[0], "valid")[None, ..., ::2],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_operator(p, case):
    write, wanted = CASES[case]
    assert_gives(p, write(p, p.data(X.shape)), wanted)


@pytest.mark.parametrize(("device", "launch"), [("kunlun-r200", "unfold"), ("t4", "gather")])
def test_unfold_has_its_own_kernel_where_there_is_one(p, device, launch):
    window = {"kernel_sizes": [2, 2], "strides": [1, 2], "dilations": [1, 2]}
    y = p.op("unfold", p.data(X.shape), **window, paddings=[1, 0, 0, 1])
    padded = np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 1)])
    patches = [padded[:, :, i : i + 2, j : j + 3 : 2] for i in (0, 1) for j in (0, 2, 4)]
    report = assert_gives(p, y, np.stack(patches, -1).reshape(2, 16, 6), device)
    assert launch in report.model.layers[0].operators


def test_a_max_pools_indices_count_within_a_plane(p):
    window = {"kernel_size": [2, 6], "strides": [1, 1], "paddings": [0, 0]}
    x, whole = p.data(X.shape), {"global_pooling": False, "adaptive": False}
    y = p.op("max_pool2d_with_index", x, results=[p.result(), p.result()], **window, **whole)
    wanted = X.reshape(2, 4, 1, 1, 12).argmax(-1)
    assert_gives(p, p.op("cast", y + 1, dtype="int64"), wanted)


def test_causal_attention_ends_at_the_last_key(p):
    k, v = normal(2, 5, 2, 6), normal(2, 5, 2, 6)[::-1].copy()
    y = p.op("flash_attn", p.data(X.shape), p.weight("k", k), p.weight("v", v), 0, 0, causal=True)
    scores = np.einsum("bqhd,bkhd->bhqk", X, k) / 6**0.5
    scores[..., ~np.tri(4, 5, 1, bool)] = -np.inf
    assert_gives(p, y, np.einsum("bhqk,bkhd->bqhd", softmax(scores, -1), v))


@pytest.mark.parametrize("tables", ["computed", "given", "indexed"])
@pytest.mark.parametrize("neighbours", [True, False])
def test_rotary_embedding(p, neighbours, tables):
    pairs = [(2 * i, 2 * i + 1) if neighbours else (i, i + 3) for i in range(3)]
    positions = np.array([[4, 0, 2, 1]] * 2 if tables == "indexed" else [range(4)] * 2)
    angles, wanted = np.zeros((1, 5, 1, 6), np.float32), np.zeros_like(X)
    for i, (a, b) in enumerate(pairs):
        angles[0, :, 0, a] = angles[0, :, 0, b] = np.arange(5) / 1e4 ** (i / 3)
        turned = (X[..., a] + 1j * X[..., b]) * np.exp(1j * angles[0, positions, :, a])
        wanted[..., a], wanted[..., b] = turned.real, turned.imag
    given = [] if tables == "computed" else [np.sin(angles), np.cos(angles), positions]
    operands = [
        p.weight(f"t{i}", each) for i, each in enumerate(given[: 2 + (tables == "indexed")])
    ]
    op, x = "fused_rotary_position_embedding", p.data(X.shape)
    assert_gives(p, p.op(op, x, 0, 0, *operands, use_neox_rotary_style=neighbours), wanted)


@pytest.mark.parametrize("write", [Program, LegacyProgram])
def test_a_users_operator_takes_the_place_of_a_stand_in(tmp_path, write):
    @kernels.register("softsign", Backend.CPU, dtypes=[float32])
    def softsign(ctx, x: Tensor) -> Tensor:
        return kernels.tanh(ctx, x)

    p = write(tmp_path)
    path = p.fetch(p.op("softsign", p.data(X.shape))).save()
    (y,) = runner.run(path, "xeon-8380", inputs={"x": X}).outputs.values()
    np.testing.assert_allclose(y, np.tanh(X), atol=1e-6)
