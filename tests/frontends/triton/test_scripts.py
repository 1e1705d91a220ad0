"""Triton under `xpusim exec`, among PyTorch's operators, and what it refuses."""

import warnings
from pathlib import Path

import pytest

from xpusim import runner

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")

FILL = """
@triton.jit
def fill(out):
    tl.store(out, {value})
fill[(1,)](torch.empty(1, device="cuda"))
"""


def test_an_unsupported_operation_exits_2_with_its_line(script):
    done = script(FILL.format(value="tl.extra.cuda.globaltimer()"), "-d", "kunlun-p800")
    assert done.status == 2
    assert "inline assembly `mov.u64 $0, %globaltimer;` at " in done.err
    assert "script.py:4 is not simulated" in done.err
    assert "Traceback" not in done.err


def test_an_unsupported_release_exits_2_with_its_line(script):
    """The script's own folder comes first on its path, and holds a Triton that is too old."""
    (old := Path("triton")).mkdir()
    for part in Path(triton.__file__).parent.glob("*"):
        if part.name == "__init__.py":
            (old / part.name).write_text(part.read_text().replace(triton.__version__, "2.3.1"))
        elif part.name != "__pycache__":
            (old / part.name).symlink_to(part)
    done = script(FILL.format(value="1.0"))
    assert done.status == 2
    assert done.report["stopped_by"].startswith(
        "At script.py:5: (Unimplemented) Triton 2.3.1 is not"
    )


def test_a_card_that_triton_cannot_compile_for():
    with runner.VirtualCard("p100"), pytest.raises(NotImplementedError, match="capability is 6"):
        triton.runtime.driver.active.get_current_target()


def test_a_copy_of_a_file_has_its_own_name_in_findings(tmp_path):
    source = "import torch, triton, triton.language as tl" + FILL.replace(
        "out, {value}", "out + 1, 1.0"
    )
    for name in ("first.py", "second.py"):
        (path := tmp_path / name).write_text(source)
        with runner.VirtualCard("kunlun-p800", checks="collect") as card:
            exec(compile(source, path, "exec"), {"__name__": "copy"})
        assert [each.location.file for each in card.trace().findings] == [str(path)]


@triton.jit
def negate(x, out):
    tl.store(out + tl.arange(0, 4), -tl.load(x + tl.arange(0, 4)))


def test_a_tensor_on_the_host_is_refused_as_triton_does(kunlun):
    with pytest.raises(ValueError, match="cpu tensor"):
        negate[(1,)](torch.ones(4), torch.ones(4, device="cuda"))


def test_a_kernel_registered_for_cuda_serves_its_operator_until_it_is_removed(kunlun):
    def neg(x):
        negate[(1,)](x, out := torch.empty_like(x))
        return out

    x, library = torch.arange(4.0, device="cuda"), torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):
        library.impl("neg", neg, "CUDA")
    try:
        assert (-x).tolist() == [0, -1, -2, -3]
    finally:
        library._destroy()
    torch.neg(x)
    names = [each.name for each in kunlun.report().launches if "neg" in each.name]
    assert names == ["negate", "aten::neg"]


def test_a_kernel_in_a_backward_pass_and_on_another_stream(kunlun):
    class Negate(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            negate[(1,)](x.contiguous(), out := torch.empty_like(x))
            return out

        backward = forward

    x = torch.ones(4, device="cuda", requires_grad=True)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        Negate.apply(x).sum().backward()
        assert x.grad.tolist() == [-1] * 4
    first, *others = kunlun.report().launches
    streams = [each.stream for each in others if each.name == "negate"]
    assert streams[0] == streams[1] != first.stream


def test_the_default_generator_has_a_seed_and_an_offset(kunlun):
    torch.manual_seed(7)
    generator, saved = torch.cuda.default_generators[0], torch.cuda.get_rng_state()
    drawn = torch.rand(3, device="cuda").tolist()
    generator.set_state(torch.tensor([7, 40]).view(torch.uint8))
    assert generator.get_state().view(torch.int64).tolist() == [7, 40]
    torch.cuda.set_rng_state(saved)
    assert (generator.get_offset(), torch.rand(3, device="cuda").tolist()) == (0, drawn)


def test_triton_is_as_it_was_after_the_card():
    before = triton.testing.do_bench.__code__, triton.runtime.driver._active, triton.JITFunction.run
    with runner.VirtualCard("kunlun-p800"):
        assert triton.runtime.driver.active.get_current_target().backend == "cuda"
    after = triton.testing.do_bench.__code__, triton.runtime.driver._active, triton.JITFunction.run
    assert before == after
    assert not hasattr(tl.extra, "xpu")
