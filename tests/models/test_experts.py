"""Gathered experts are multiplied where they lie."""

import numpy as np
import pytest
from graphs import A100, R200, XEON, Net

from xpusim import runner
from xpusim.devices import InvalidArgument

DEVICES = [R200, A100, XEON]
EXPERTS, K, N, T = 6, 16, 24, 5


def choices(n, *shape):
    return n.input(values=n.rng.integers(-EXPERTS, EXPERTS, shape))


def gathered(n, *shape, index=(T, 2)):
    return n.Gather(n.noise(EXPERTS, *shape), choices(n, *index))


def einsum(equation, x, expert):
    return lambda n: n.Einsum(n.input(*x), gathered(n, *expert), equation=equation)


FORMS = {
    "plain": lambda n: n.MatMul(n.input(T, 1, 1, K), gathered(n, K, N)),
    "several rows": lambda n: n.MatMul(n.input(T, 2, 3, K), gathered(n, K, N)),
    "a vector": lambda n: n.MatMul(n.input(K), gathered(n, K, N)),
    "one choice": lambda n: n.MatMul(n.input(4, 3, K), gathered(n, K, N, index=())),
    "shared choices": lambda n: n.MatMul(n.input(T, 3, 2, K), gathered(n, K, N, index=(T, 1))),
    "transposed": lambda n: n.MatMul(
        n.input(T, 1, 1, K), n.Transpose(gathered(n, N, K), perm=[0, 1, 3, 2])
    ),
    "on the left": lambda n: n.MatMul(gathered(n, N, K), n.input(T, 1, K, 3)),
    "left of a vector": lambda n: n.MatMul(gathered(n, N, K), n.input(K)),
    "flat": lambda n: n.MatMul(n.input(T * 2, 1, K), n.Reshape(gathered(n, K * N), [-1, K, N])),
    "by coordinates": lambda n: n.MatMul(
        n.input(T, 1, K), n.GatherND(n.noise(EXPERTS, K, N), choices(n, T, 1))
    ),
    "given as an input": lambda n: n.MatMul(
        n.input(T, 1, K), n.Gather(n.input(EXPERTS, K, N), choices(n, T))
    ),
    "stacked outputs": einsum("ti,taoi->tao", (T, K), (N, K)),
    "stacked, transposed": einsum("tmi,taio->tmao", (T, 3, K), (K, N)),
    "summed": einsum("tai,taio->to", (T, 2, K), (K, N)),
    "summed, transposed": einsum("tmai,taoi->tmo", (T, 3, 2, K), (N, K)),
    "stacked on the left": lambda n: n.Einsum(
        gathered(n, N, K), n.input(T, 3, K), equation="taoi,tmi->taom"
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("device", DEVICES)
def test_no_expert_is_copied(form, device):
    n = Net()
    y = FORMS[form](n)
    for precision in ("native", "float16"):
        launches = n.launches(y, device, precision=precision)
        assert "grouped_matmul" in launches
        assert "gather" not in launches


OTHERS = {
    "embeddings": lambda n: n.MatMul(n.input(T, 3, 2), gathered(n, K)),
    "heads": lambda n: n.MatMul(n.input(T, 2, 3, 1, K), gathered(n, 3, K, N)),
    "reordered": lambda n: n.MatMul(
        n.input(2, T, 1, K), n.Transpose(gathered(n, K, N), perm=[1, 0, 2, 3])
    ),
}


@pytest.mark.parametrize("form", OTHERS)
def test_other_gathers_stay(form):
    n = Net()
    assert "gather" in n.launches(OTHERS[form](n), A100)


def test_products_share_the_sort_and_a_few_tokens_read_a_few_experts():
    n = Net()
    x, index = n.input(1, 1, 256), choices(n, 2)
    gate, up = (n.MatMul(x, n.Gather(n.noise(EXPERTS, 256, 256), index)) for _ in range(2))
    report = n.check(y := n.Mul(gate, up), A100)
    assert [each.name for each in report.launches].count("topk") == 1
    assert report.memory["gm"].read_bytes == pytest.approx(2 * 2 * 256 * 256 * 4, rel=0.01)
    assert "The 2 choices are assumed to fall evenly on 2 of them" in report.notes[0]
    assert "gather" in n.launches(y, A100, no_pass=["experts"])


def test_a_choice_beyond_the_experts_is_refused():
    n = Net()
    chosen = n.Gather(n.noise(EXPERTS, K, N), n.input(values=np.array([0, EXPERTS])))
    with pytest.raises(InvalidArgument, match="The index 6 is outside axis 0"):
        n.run(n.MatMul(n.input(1, K), chosen), A100)


@pytest.mark.parametrize("device", DEVICES)
def test_the_shared_model_reads_its_weights_once(shared, device):
    report = runner.estimate(shared / "known-faults/models/moe.onnx", device)
    weights, x, y = 8 * 1024 * 3584 * 2, 256 * 1024 * 2, 256 * 2 * 3584 * 2
    assert report.memory["gm"].read_bytes == pytest.approx(weights + x, rel=0.01)
    assert report.memory["gm"].written_bytes == pytest.approx(y, rel=0.01)
