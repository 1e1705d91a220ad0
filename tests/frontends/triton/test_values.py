"""Values are Triton's. Each is expected from its manual, from C's rules, or from the CPU."""

import math

import pytest

from xpusim import runner

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
libdevice = pytest.importorskip("triton.language.extra.libdevice")

NAN, INF = math.nan, math.inf


@triton.jit
def apply(x, out, argument, formula: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, formula(tl.load(x + i), argument))


def applied(formula, values, dtype, result=torch.float64, argument=3):
    x = torch.as_tensor(values, dtype=dtype).cuda()
    out = torch.empty(len(x), dtype=result, device="cuda")
    apply[(1,)](x, out, argument, formula, len(x))
    return out.cpu()


@pytest.fixture
def formula(tmp_path):
    """A jitted function of `a` and `n`, from an expression."""

    def make(expression):
        (path := tmp_path / "formula.py").write_text(
            f"@triton.jit\ndef formula(a, n):\n    return {expression}\n"
        )
        names = {"triton": triton, "tl": tl, "libdevice": libdevice, "__name__": "formula"}
        exec(compile(path.read_text(), path, "exec"), names)
        return names["formula"]

    return make


@pytest.mark.parametrize(
    ("expression", "dtype", "values", "expected"),
    [
        ("a // 2", "int32", [-7, 7], [-3, 3]),
        ("a % 3", "int32", [-7, 7], [-1, 1]),
        ("a % 2.0", "float32", [-3.5, 3.5], [-1.5, 1.5]),
        ("a + (tl.program_id(0) - 1) % 4", "int32", [0, 0], [-1, -1]),
        ("a + (tl.program_id(0) - 7) // n", "int32", [0, 0], [-2, -2]),
        ("a * n", "int8", [100, 1], [300, 3]),
        ("a * 3", "int8", [100, 1], [44, 3]),
        ("a - n", "uint8", [1, 255], [-2, 252]),
        ("a >> 1", "uint8", [255, 2], [127, 1]),
        ("a.to(tl.uint32) // 2", "int32", [-2, 4], [2**31 - 1, 2]),
        ("a.to(tl.uint32) > 5", "int32", [-2, 4], [1, 0]),
        ("a * 1103515245 + 12345", "int32", [7, 0], [-865315532, 12345]),
        ("tl.umulhi(a.to(tl.uint32), a.to(tl.uint32))", "int32", [-1, 65536], [2**32 - 2, 1]),
        ("(a > 0) + (a > 1)", "int32", [1, 2], [1, 0]),
        ("tl.maximum(a, 0.0)", "float32", [NAN, 1], [0, 1]),
        ("tl.maximum(a, 0.0, tl.PropagateNan.ALL)", "float32", [NAN, -1], [NAN, 0]),
        ("tl.clamp(a, -1.0, 1.0)", "float32", [-3, 0.5], [-1, 0.5]),
        ("a != a", "float32", [NAN, 1], [1, 0]),
        ("a / 0.5", "float16", [60000, 3], [120000, 6]),
        ("tl.max(a) + tl.zeros_like(a).to(tl.int32).to(tl.float32)", "float32", [NAN, 3], [3, 3]),
        ("a.to(tl.int32)", "float32", [-2.7, 3e9, NAN, -INF], [-2, 2**31 - 1, 0, -(2**31)]),
        ("a.to(tl.int32, bitcast=True)", "float32", [1, -2], [0x3F800000, -(2**30)]),
        ("a.to(tl.bfloat16)", "float32", [1.00390625, 1.01171875], [1, 1.015625]),
        ("a.to(tl.bfloat16, 'rtz')", "float32", [1.007, -1.015], [1, -1.0078125]),
        ("a.to(tl.float8e5).to(tl.float32)", "float32", [1.2, 1e6], [1.25, 57344]),
        ("tl.cumsum(a, reverse=True)", "int32", [1, 2, 3, 4], [10, 9, 7, 4]),
        ("tl.cumprod(a, 0)", "float32", [1, 2, 3, 4], [1, 2, 6, 24]),
        ("tl.sort(a, descending=True)", "float32", [2, -1, 7, 3], [7, 3, 2, -1]),
        ("tl.flip(a, 0)", "int32", [1, 2, 3, 4], [4, 3, 2, 1]),
        ("tl.argmax(a, 0) + 0 * a", "int32", [1, 9, 9, 4], [1] * 4),
        ("tl.xor_sum(a, 0) + 0 * a", "int32", [1, 2, 4, 5], [2] * 4),
        ("tl.histogram(a, 4)", "int32", [3, 0, 3, 1], [1, 1, 0, 2]),
        ("tl.gather(a * 10, 3 - a, 0)", "int32", [0, 1, 3, 2], [20, 30, 0, 10]),
        ("tl.ravel(tl.trans(a.reshape(2, 2)))", "int32", [1, 2, 3, 4], [1, 3, 2, 4]),
        ("tl.split(tl.join(a, -a))[1]", "int32", [1, 2], [-1, -2]),
        ("libdevice.round(a)", "float32", [2.5, -0.5], [3, -1]),
        ("libdevice.rint(a)", "float32", [2.5, 3.5], [2, 4]),
        ("libdevice.float2int_ru(a)", "float32", [1.1, -1.9], [2, -1]),
        ("libdevice.add_ru(a, 1e-9)", "float32", [1, 2], [1 + 2**-23, 2 + 2**-22]),
        ("libdevice.div_rz(a, 10.0)", "float32", [1, 20], [0.0999999940395355224609375, 2]),
        ("libdevice.popc(a) + 100 * libdevice.clz(a)", "int32", [-1, 5], [32, 2902]),
        ("libdevice.brev(a) + libdevice.ffs(a)", "int32", [2, 0], [2**30 + 2, 0]),
        ("libdevice.pow(a, n)", "float32", [-2, 0.5], [-8, 0.125]),
        ("libdevice.remainder(a, 2.0)", "float32", [5, 7], [1, -1]),
    ],
)
def test_an_expression(expression, dtype, values, expected, formula, kunlun):
    found = applied(formula(expression), values, getattr(torch, dtype))
    wanted = torch.tensor(expected, dtype=torch.float64)
    torch.testing.assert_close(found, wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "name",
    """acos asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 lgamma log log10 log1p log2
    sin sinh sqrt tan tanh tgamma""".split(),  # noqa: SIM905
)
def test_libdevice_agrees_with_the_c_library(name, formula, kunlun):
    values = [0.125, 0.375, 0.625, 0.875]
    found = applied(formula(f"libdevice.{name}(a)"), values, torch.float32)
    wanted = list(map(getattr(math, name.replace("tgamma", "gamma")), values))
    assert found.tolist() == pytest.approx(wanted, rel=3e-7)


def test_every_function_of_libdevice_is_known():
    import re
    from pathlib import Path

    import numpy as np
    from triton.language.extra.cuda import libdevice as declared

    from xpusim.frontends.triton.libdevice import routine

    symbols = set(re.findall(r'"(__nv_\w+)"', Path(declared.__file__).read_text()))
    assert len(symbols) > 300
    assert [each for each in symbols if not routine(each, np.dtype("float32"))] == []


def test_inline_assembly_with_a_predicate(formula, kunlun):
    text = "{.reg .pred p; setp.gt.f32 p, $1, 2.; @p mov.f32 $0, $1; @!p ex2.approx.f32 $0, $1;}"
    call = f"tl.inline_asm_elementwise('{text}', '=r,r', [a], tl.float32, True, 1)"
    assert applied(formula(call), [-1, 5], torch.float32).tolist() == [0.5, 5]


def test_random_numbers_are_philox(formula, kunlun):
    """The first word of Random123's known answer for a counter and a key of zeros."""
    found = applied(formula("tl.randint(0, a).to(tl.uint32)"), [0, 0], torch.int32)
    assert found.tolist() == [0x6627E8D5] * 2


@triton.jit
def product(a, b, c, N: tl.constexpr, PRECISION: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at), input_precision=PRECISION))


@pytest.mark.parametrize(
    ("device", "precision", "expected"),
    [("a100-sxm4-80g", None, 1), ("a100-sxm4-80g", "ieee", 1.0009), ("t4", None, 1.0009)],
)
def test_a_float32_dot_is_tf32_where_the_card_has_it(device, precision, expected):
    with runner.VirtualCard(device):
        a, c = torch.full((16, 16), 1.0009, device="cuda"), torch.empty(16, 16, device="cuda")
        product[(1,)](a, torch.eye(16, device="cuda"), c, 16, precision)
        assert c.cpu().unique().tolist() == [pytest.approx(expected, abs=1e-7)]


def test_an_fp8_dot():
    a, b = torch.randn(2, 32, 32, generator=torch.manual_seed(0)).to(torch.float8_e4m3fn)
    with runner.VirtualCard("rtx4090"):
        c = torch.empty(32, 32, device="cuda")
        product[(1,)](a.cuda(), b.cuda(), c, 32, None)
        torch.testing.assert_close(c.cpu(), a.float() @ b.float())


@triton.jit
def collatz_steps(n):
    if n < 1:
        return -1
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def test_branches_loops_and_early_returns(kunlun):
    @triton.jit
    def kernel(x, out):
        i = tl.program_id(0)
        if i == 3:
            return
        total = 0
        for k in range(i, 0, -1):
            total += k
        tl.store(out + i, collatz_steps(tl.load(x + i)) + 1000 * total)

    out = torch.zeros(4, dtype=torch.int32, device="cuda")
    kernel[(4,)](torch.tensor([27, 0, 6, 9], dtype=torch.int32, device="cuda"), out)
    assert out.tolist() == [111, 999, 3008, 0]


@triton.jit
def compose(a, b, c, d):
    return a * c, b * c + d


@triton.jit
def gcd(a, b):
    while b != 0:
        a, b = b, a % b
    return a


def test_scans_and_reductions_of_the_users_own(kunlun):
    @triton.jit
    def kernel(gates, x, numbers, out, divisors):
        at = tl.arange(0, 2)[:, None] * 8 + tl.arange(0, 8)[None, :]
        _, states = tl.associative_scan((tl.load(gates + at), tl.load(x + at)), 1, compose)
        tl.store(out + at, states)
        tl.store(divisors + tl.arange(0, 2), tl.reduce(tl.load(numbers + at), 1, gcd))

    gates, x = torch.rand(2, 2, 8, generator=torch.manual_seed(0))
    numbers = torch.arange(2, 18, dtype=torch.int32).view(2, 8) * torch.tensor([[6], [35]])
    out, divisors = torch.empty(2, 8, device="cuda"), torch.empty(2, dtype=int, device="cuda")
    kernel[(1,)](gates.cuda(), x.cuda(), numbers.cuda(), out, divisors)
    for step in range(1, 8):
        x[:, step] += gates[:, step] * x[:, step - 1]
    torch.testing.assert_close(out.cpu(), x)
    assert divisors.tolist() == [6, 35]


def test_atomics(kunlun):
    @triton.jit
    def kernel(x, sums, largest, bits, tickets):
        i = tl.program_id(0) * 4 + tl.arange(0, 4)
        values = tl.load(x + i)
        tl.atomic_add(sums + i % 2, values, mask=i != 7)
        tl.atomic_max(largest + i * 0, values)
        tl.atomic_or(bits, 1 << tl.program_id(0))
        tl.store(tickets + 1 + tl.program_id(0), tl.atomic_add(tickets, 5))

    sums, largest = torch.zeros(2, device="cuda"), torch.full((1,), -INF, device="cuda")
    bits, tickets = (torch.zeros(n, dtype=torch.int32, device="cuda") for n in (1, 3))
    kernel[(2,)](-torch.arange(1.0, 9, device="cuda"), sums, largest, bits, tickets)
    assert [each.tolist() for each in (sums, largest, bits, tickets)] == [
        [-16, -12],
        [-1],
        [3],
        [10, 0, 5],
    ]


@pytest.mark.parametrize("device", ["a100-sxm4-80g", "h100-sxm"])
def test_tensor_descriptors_pad_their_loads_and_clip_their_stores(device):
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def kernel(source, out, rows):
        target = tl.make_tensor_descriptor(out, [rows, 16], [16, 1], [8, 16])
        row = tl.program_id(0) * 8
        target.store([row, 0], source.load([row, 0]) + 1)

    with runner.VirtualCard(device):
        x, out = torch.rand(10, 12, device="cuda"), torch.zeros(16, 16, device="cuda")
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
        kernel[(2,)](TensorDescriptor.from_tensor(x, [8, 16]), out, 11)
        wanted = torch.zeros(16, 16)
        wanted[:11] = 1
        wanted[:10, :12] += x.cpu()
        assert torch.equal(out.cpu(), wanted)


def test_pointers_from_a_table_from_a_choice_and_of_another_type(kunlun):
    @triton.jit
    def kernel(table, a, b, out):
        i = tl.arange(0, 2)
        tl.store(out + i, tl.load(tl.load(table + i).to(tl.pointer_type(tl.int32)) + 1))
        tl.store(out + 2 + i, tl.load(tl.where(i == 0, b + i, a + i)))
        tl.store(out + 4 + i, tl.load(a.to(tl.pointer_type(tl.int8)) + i))

    a, b = (torch.tensor(each, dtype=torch.int32, device="cuda") for each in ([0x0201, 7], [8, 9]))
    out = torch.empty(6, dtype=torch.int32, device="cuda")
    kernel[(1,)](torch.tensor([a.data_ptr(), b.data_ptr()], device="cuda"), a, b, out)
    assert out.tolist() == [7, 9, 8, 7, 1, 2]


def test_views_alias_their_storage_and_tuples_are_flattened(kunlun):
    @triton.jit
    def kernel(views, strides):
        i = tl.arange(0, 4)
        tl.store(views[0] + i * strides[0], tl.load(views[1] + i * strides[1]))

    x = torch.arange(20.0, device="cuda").view(5, 4)
    kernel[(1,)]((x[1:, 2], x[0]), (4, 1))
    assert x[:, 2].tolist() == [2, 0, 1, 2, 3]


def test_a_sum_of_integers_in_debug_mode_has_assertions_inside_it(kunlun):
    @triton.jit(debug=True)
    def kernel(x):
        tl.store(x, tl.sum(tl.load(x + tl.arange(0, 4))))

    kernel[(1,)](x := torch.arange(4, dtype=torch.int32, device="cuda"))
    assert x[0].item() == 6


def test_device_print(kunlun, capsys):
    @triton.jit
    def kernel(x):
        tl.device_print("x", tl.load(x + tl.arange(0, 2)))
        tl.device_print("at", x)

    kernel[(1,)](x := torch.tensor([5, -6], device="cuda"))
    lines = ["(0) x: 5", "(1) x: -6", f"() at: {x.data_ptr():#018x}"]
    assert capsys.readouterr().out.splitlines() == [f"pid (0, 0, 0) idx {each}" for each in lines]


def test_kunlun_takes_its_options_its_library_and_a_very_large_tile(kunlun):
    @triton.jit
    def kernel(x, out, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
        if rows < 0:
            return
        i, j = tl.arange(0, ROWS), tl.arange(0, COLUMNS)[None, :]
        tile = tl.load(x + i[:, None] * columns + j, (i[:, None] < rows) & (j < columns), 0.0)
        tl.store(out + i, tl.extra.xpu.libdevice.rint(tl.sum(tile, 1)), i < rows)

    x, out = torch.ones(5, 8000, device="cuda"), torch.empty(5, device="cuda")
    kernel[(1,)](x, out, 5, 8000, 1024, 8192, buffer_size_limit=2048, isCloseUnrollControl=True)
    assert out.tolist() == [8000] * 5


def test_a_gpu_refuses_kunluns_options_as_triton_does(gpu):
    x = torch.zeros(16, 16, device="cuda")
    with pytest.raises(KeyError, match="buffer_size_limit"):
        product[(1,)](x, x, x, 16, None, buffer_size_limit=2048)
