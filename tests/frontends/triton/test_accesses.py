"""The pictures of a Triton kernel's accesses follow the compiler's layouts."""

import pytest

from xpusim import runner
from xpusim.reports import access_pictures as pictures

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


@triton.jit
def fetch(pointers, mask):
    return tl.load(pointers, mask, 0.0)


@triton.jit
def copy(x, out, n, STRIDE: tl.constexpr):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + i, fetch(x + i * STRIDE, i < n), i < n)


def launched(card, make, n, *strides):
    for stride in strides:
        x, out = make(n * stride, device="cuda"), torch.empty(n, device="cuda")
        copy[(triton.cdiv(n, 1024),)](x, out, n, stride)
    return [each for each in card.report().launches if each.kernel]


def test_each_lane_loads_a_vector_of_four(gpu):
    (launch,) = launched(gpu, torch.ones, 48, 1)
    line = launch.kernel.lines[0]
    (access,) = line.accesses
    assert access.pieces == [(lane, 16 * lane, 16) for lane in range(12)]
    assert access.masked == list(range(12, 32))
    assert len(pictures.sectors(access, 32)) == access.cost == line.sectors_per_request == 6
    assert [each.name for each in launch.kernel.functions] == ["fetch"]


def test_variants_and_the_price_of_a_stride():
    with runner.VirtualCard("a100-sxm4-80g", values=False) as gpu:
        slow, fast = launched(gpu, torch.empty, 2**19, 8, 1)
    assert slow.kernel.arguments == {
        **{"x": "fp32[4194304]", "out": "fp32[524288]", "n": "524288", "STRIDE": "8"},
        **{"num_warps": "4", "num_stages": "3"},
    }
    line = slow.kernel.lines[0]
    assert len(pictures.sectors(line.accesses[0], 32)) == line.sectors_per_request == 32
    assert not fast.advice
    assert slow.advice[0].saves_us == pytest.approx(slow.duration_us - fast.duration_us, rel=0.1)
    assert "STRIDE=1" in str(gpu.report())
