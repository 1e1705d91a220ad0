"""What reports say of a kernel's lines, in the terminal and on the page."""

import re
from pathlib import Path

import pytest

from xpusim import devices, reports
from xpusim.kernels import tiles as tl

EXAMPLES = Path(__file__).parents[2] / "examples" / "kernels"
GPU, XPU = "a100-sxm4-80g", "kunlun-r200"


@tl.kernel
def strided(x, out, stride):
    i = tl.program_id(0) * 1024 + tl.arange(1024)
    out[i] = x[i * stride]


@tl.kernel
def by_columns(x, out, is_mended):
    """Mended, each program sums as many elements, but along a row."""
    total, i = tl.zeros(256), tl.arange(256)
    for k in range(16):
        first = tl.program_id(0) * 4096
        total += x[first + (k * 256 + i if is_mended else i * 16 + k)]
    out[tl.program_id(0) * 256 + i] = total


def turned(staged, i, j):
    return staged[j, i]


@tl.kernel
def transposing(x, out, width):
    rows, i, j = tl.ds(32 * tl.program_id(0), 32), tl.arange(32)[:, None], tl.arange(32)[None, :]
    staged = tl.shared((32, width))
    staged[i, j] = x[rows, :]
    tl.barrier()
    out[rows, :] = turned(staged, i, j)


@tl.kernel
def in_steps(x, out, block):
    total = tl.zeros(block)
    for start in range(0, 64, block):
        total += x[tl.ds(64 * tl.program_id(0) + start, block)]
    out[tl.program_id(0)] = tl.sum(total)


@tl.kernel
def narrow_rows(x, out, is_mended):
    rows = tl.ds(4096 * tl.program_id(0), 4096)
    out[tl.program_id(0)] = tl.sum(x[0, tl.ds(2 * rows.start, 8192)] if is_mended else x[rows, :2])


def run(device, kernel, grid, shapes, *settings):
    ctx = devices.create(device, values=False)
    for setting in settings:
        kernel[grid](ctx, ctx.random(shapes[0]), ctx.empty(shapes[1]), setting)
    return reports.summarize(ctx)


@pytest.mark.parametrize(
    ("device", "kernel", "grid", "bad", "good", "kind"),
    [
        (GPU, strided, 512, ((2**22, 2**19), 8), ((2**22, 2**19), 1), "uncoalesced"),
        ("xeon-8380", strided, 256, ((2**22, 2**18), 16), ((2**22, 2**18), 1), "uncoalesced"),
        (GPU, by_columns, 2048, ((2**23, 2**19), False), ((2**23, 2**19), True), "uncoalesced"),
        (GPU, transposing, 512, ([(2**14, 32)] * 2, 32), ([(2**14, 32)] * 2, 33), "bank conflict"),
        (XPU, narrow_rows, 8, (((2**15, 16), 8), False), (((1, 2**16), 8), True), "small DMA"),
        (XPU, in_steps, 8, ((512, 8), 1), ((512, 8), 64), "small DMA"),
    ],
    ids=lambda value: value if isinstance(value, str) else getattr(value, "name", ""),
)
def test_the_price_is_what_mending_the_kernel_saves(device, kernel, grid, bad, good, kind):
    before, after = (run(device, kernel, grid, *each).launches[0] for each in (bad, good))
    (advice,) = before.advice
    problems = [each for line in before.kernel.lines for each in line.problems]
    assert (kind, advice.saves_us) in [(each.kind, each.saves_us) for each in problems]
    assert advice.saves_us == pytest.approx(before.duration_us - after.duration_us, rel=0.1)


def test_good_lines_and_ragged_edges_have_no_problem():
    @tl.kernel
    def ragged(x, out, n):
        i = tl.program_id(0) * 2**14 + tl.arange(2**14)
        tl.store(out + i, tl.load(x + i + 1, i < n), i < n)

    for device in (GPU, XPU):
        launch = run(device, ragged, 9, (2**18, 2**18), 2**17 + 2).launches[0]
        assert not launch.advice
        assert not any(line.problems for line in launch.kernel.lines)


@pytest.fixture(scope="module")
def variants():
    return run(GPU, transposing, 512, [(2**14, 32)] * 2, 32, 33, 33)


def test_the_terminal_lists_variants_functions_and_times(variants):
    text, (slow, fast, _) = str(variants), variants.launches
    assert re.search(rf"width=33 +2 .* {slow.duration_us / fast.duration_us:.2f}x", text)
    assert re.search(r"width=32 +1 .* 1\.00x", text)
    assert "transposing(width=32): " in text
    assert "transposing(width=33): " in text
    assert re.search(r"def turned\n +\d+ +return staged\[j, i\] +[\d.]+ us +\d+% +! 32-way", text)
    assert "pass 32 31  .  ." in text
    assert "Who touches" not in text


def test_the_terminal_says_why_and_draws_within_80_columns(xpusim, tmp_path):
    script, stored = EXAMPLES / "transpose.py", tmp_path / "report.json"
    brief = xpusim("estimate", script, "--attr", "size=512").out
    said = " ".join(brief.split())
    assert "'out' is not coalesced: a warp touches 32 sectors where 4 would do" in said
    assert "neighbouring threads are 2 KiB apart" in said
    assert "Add one element of padding to each row" in said
    assert "2,048 [  1  .  .  .  .  .  .  . ]" in brief
    assert "reads 'x'" not in brief
    full = xpusim("estimate", script, "--attr", "size=512", "--explain", "--json", stored).out
    assert "32 [  8  9 10 11 12 13 14 15 ]" in full
    assert "AAAAAAAABBBBBBBB........  A: program (0, 0)" in full
    assert max(map(len, full.splitlines()[1:])) <= 80
    assert "2,048 [  1  .  .  .  .  .  .  . ]" in xpusim("report", stored).out


def test_a_line_of_small_dmas_does_not_look_fine(xpusim):
    out = xpusim("estimate", EXAMPLES / "matmul.py", "-d", XPU, "--attr", "size=64").out
    assert re.search(r"b\[k, j\] .* ! 8 B\n", out)
    assert "small DMAs of 8 B" in out
    assert "Used" not in out


def test_a_bad_line_is_open_on_the_page_and_stands_out(browse, variants):
    tab = browse(variants.to_html())
    assert tab.texts("#source td.number .costly") == ["! 32-way"]
    (said,) = tab.texts("#source .touches:not([hidden]) .problem")
    assert "padding" in said
    assert "would save about" in said
    stack = tab.of_all("#source .touches:not([hidden]) rect.used", "each.getAttribute('x')")
    assert (len(stack), len({*stack})) == (32, 1)
    slow, fast, _ = variants.launches
    speed_ups = tab.texts("#source .variants td:last-child")
    assert speed_ups == ["1.00x", f"{slow.duration_us / fast.duration_us:.2f}x"]
    assert tab.texts("#source td.text").count("def turned(staged, i, j):") == 2


def test_a_line_opens_by_pointer_and_by_keyboard(browse, variants):
    tab, first = browse(variants.to_html()), "#source tr.opens"

    def is_shown():
        return tab.of_all(f"{first} + tr svg", "each.getBoundingClientRect().height > 0")[0]

    assert not is_shown()
    tab.click(f"{first} td.text")
    assert is_shown()
    assert tab.text(f"{first} + tr figcaption").endswith("reads 'x' in 4 sectors, coalesced.")
    assert tab.texts(f"{first} + tr .request title")[9] == "Lane 9: 4 B at address 36"
    tab.focus(f"{first} button")
    tab.press("Space")
    assert not is_shown()
    tab.press("Enter")
    assert is_shown()
    assert tab.of_all(f"{first} button", "each.ariaExpanded")[0] == "true"
    tab.resize(800)
    assert not tab.sticking_out()


def test_an_arrays_name_stays_text(visit):
    name = "<img src=x onerror=alert(1)>"

    @tl.kernel
    def named(x, out, _):
        tl.shared(1024, name=name)[tl.arange(32) * 32] = x[:32]

    page = visit(run(GPU, named, 1, (32, 32), 0).to_html())
    assert name in page.locator("#source .problem").text_content()
    assert not page.locator("#source img").count()
