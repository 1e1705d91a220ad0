"""Random kernels agree with Triton's interpreter.

They keep to what it does faithfully: no float arguments, no TF32, and no `and` on tiles.
"""

import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from xpusim import runner

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

INTEGER_FORMS = [
    *(f"({{0}} {sign} {{1}})" for sign in "+-*&|^"),
    *("({0} // ({1} % 5 + 7))", "({0} % ({1} % 5 - 7))", "({0} % 5)", "({0} // 3)"),
    *("({0} << 3)", "({0} >> 2)", "tl.maximum({0}, {1})", "tl.minimum({0}, {1})"),
    *("tl.where({0} < {1}, {1}, {0} + 1)", "({0} >= {1}).to(tl.int32)"),
    *("{0}.to(tl.int8).to(tl.int32)", "({0}.to(tl.uint32) // 3).to(tl.int32)"),
    *("({0}.to(tl.int64) * {1} >> 9).to(tl.int32)", "tl.cumsum({0} + zero, 1)"),
    *("tl.sum({0} + zero, 0)[None, :]", "tl.max({0} + zero, 1)[:, None]"),
    "tl.reshape(tl.trans({0} + zero), (4, 8))",
    "tl.load(k + (({0} + zero) & 63), {1} + zero > 2, -5)",
]
FLOAT_FORMS = [
    *(f"({{0}} {sign} {{1}})" for sign in "+-*"),
    *("({0} / (tl.abs({1}) + 1))", "tl.sqrt(tl.abs({0}))", "tl.floor({0})", "tl.maximum({0}, {1})"),
    *("{0}.to(tl.float16).to(tl.float32)", "tl.where({0} > {1}, {0}, 2 * {1})"),
    *("tl.min({0} + zero, 1)[:, None]", "({0} % 2.5)"),
]
KERNEL = """
@triton.jit
def kernel(k, x, counts, sums, n):
    p = tl.program_id(0)
    i, j = tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    zero, at = tl.zeros((4, 8), tl.int32), p * 32 + i * 8 + j
    a, f = tl.load(k + at % 64), tl.load(x + at, at < n, 1.5)
    for step in range(p, {rounds}):
        if (step + n) % 2 == 0:
            a = {first} + zero
        else:
            f = tl.clamp({real} + ({second} % 7).to(tl.float32) + zero, -9.0, 9.0)
    tl.store(counts + at, a, ({mask} + zero) % 4 != 1)
    tl.store(sums + at, f + tl.load(x + ({address} + zero) % 48 + 47))
"""


def expressions(leaves, forms):
    def combined(parts):
        return st.builds(str.format, st.sampled_from(forms), parts, parts)

    return st.recursive(st.sampled_from(leaves), combined, max_leaves=6)


# Without data, arithmetic on offsets and masks is remembered by pattern.
offsets = expressions(["i", "j", "at", "(j - p)", "(i * n)", "(at - 40)"], INTEGER_FORMS[:16])
integers = expressions(["a", "i", "j", "at", "(step + zero)", "(j - n)"], INTEGER_FORMS)


@settings(max_examples=60, suppress_health_check=list(HealthCheck), deadline=None)
@given(
    parts=st.fixed_dictionaries(
        {
            "first": integers,
            "second": integers,
            "real": expressions(["f", "(f * 0.5)", "j.to(tl.float32)"], FLOAT_FORMS),
            "mask": offsets,
            "address": offsets,
            "rounds": st.integers(2, 5),
        }
    ),
    n=st.integers(2, 96),
)
def test_a_random_kernel(parts, n, tmp_path_factory):
    from triton_interpreter import Interpreted

    (path := tmp_path_factory.mktemp("kernel") / "kernel.py").write_text(KERNEL.format(**parts))
    names = {"triton": triton, "tl": triton.language, "__name__": "random_kernel"}
    exec(compile(path.read_text(), path, "exec"), names)
    generator = torch.Generator().manual_seed(n)
    k = torch.randint(-(2**31), 2**31, (64,), generator=generator, dtype=torch.int32) >> n % 28
    x = torch.randn(96, generator=generator)
    wanted = [torch.zeros(96, dtype=torch.int32), torch.zeros(96)]
    with runner.VirtualCard("kunlun-p800", allow=["int32-overflow"]):
        found = [each.cuda() for each in wanted]
        names["kernel"][(3,)](k.cuda(), x.cuda(), *found, n)
        found = [each.cpu() for each in found]
    with warnings.catch_warnings(action="ignore"):
        Interpreted(names["kernel"])[(3,)](k, x, *wanted, n)
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)
