"""`xpusim exec` on whole scripts, each in a process of its own."""

import json
import pickle
import signal
from pathlib import Path

import pytest

from xpusim.frontends.pytorch import support

EXAMPLE = Path(__file__).parents[3] / "examples" / "pytorch" / "train.py"
STEP = """
    import torch
    (torch.ones(4, device="cuda") + 1).sum().item()
"""


def test_a_script_runs_as_under_python(script, tmp_path):
    (tmp_path / "neighbour.py").write_text("NAME = 'beside'")
    done = script(
        """
        import atexit, pickle, sys, threading, torch, neighbour
        class Own: pass
        pickle.dumps(Own())
        x = torch.ones(2, device="cuda")
        atexit.register(lambda: print((x * 3).tolist()))
        threading.Timer(0.2, x.exp).start()
        print(__name__, sys.argv, neighbour.NAME, torch.cuda.get_device_name())
        sys.exit(7)
        """,
        *("-d", "kunlun-p800", "--memory-snapshot", "memory.pickle"),
        arguments=["--json", "own"],
    )
    assert done.out == "__main__ ['script.py', '--json', 'own'] beside Kunlunxin P800\n[3.0, 3.0]\n"
    assert (done.status, done.report["stopped_by"]) == (7, None)
    assert "aten::exp" in [each["name"] for each in done.report["launches"]]
    assert pickle.loads(Path("memory.pickle").read_bytes())["segments"][0]["total_size"] == 2**21


def test_a_module_of_a_package_with_uneven_optimizers(execute, tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "sizes.py").write_text("WIDTH = 4")
    (tmp_path / "package" / "train.py").write_text(
        "import torch\n"
        "from .sizes import WIDTH\n"
        "often, seldom = (torch.optim.SGD([torch.ones(WIDTH, device='cuda')]) for _ in 'ab')\n"
        "for turn in range(1, 99):\n"
        "    print(turn)\n"
        "    (often if turn % 5 else seldom).step()\n"
    )
    done = execute("--steps", 2, "-m", "package.train")
    assert (done.status, done.out.split()[-1], done.report["pytorch"]["steps"]) == (0, "10", 2)


def test_an_exception_keeps_the_scripts_traceback(script):
    done = script(STEP + "    torch.ones(2, device='cuda') + torch.ones(3, device='cuda')")
    assert (done.status, done.report["stopped_by"][:27]) == (1, "At script.py:3: RuntimeErro")
    assert 'File "script.py", line 3' in done.err
    assert "frontends" not in done.err
    assert "runpy" not in done.err


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os._exit(3)", 3),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(5)", 128 + signal.SIGTERM),
        ("raise KeyboardInterrupt", 128 + signal.SIGINT),
    ],
)
def test_the_report_is_written_however_it_ends(ending, status, script):
    done = script(f"{STEP}    import os, signal, time\n    {ending}")
    assert (done.status, len(done.report["launches"])) == (status, 4)


def test_a_finding_survives_a_crash(script):
    done = script(STEP + "    torch.empty(2, device='cuda').sum()\n    import os; os.abort()")
    assert (done.status, done.findings) == (1, {("uninitialized-read", 3)})
    assert "ended without warning" in done.err


def test_running_out_of_memory_shows_what_filled_it(execute):
    arguments = ("--width", 4096, "--layers", 8)
    done = execute("--estimate", "-d", "t4", EXAMPLE, *arguments)
    memory = done.report["pytorch"]["memory"]
    assert (done.status, memory["out_of_memory_errors"], memory["peak_phase"]) == (
        1,
        1,
        "optimizer",
    )
    assert "torch.OutOfMemoryError: CUDA out of memory" in done.err
    assert memory["split_bytes"]["weights"] == memory["split_bytes"]["gradients"] > 8 * 48 * 4096**2
    assert memory["split_bytes"]["optimizer_state"] > 0


def test_the_largest_batch_is_found_by_trying(script):
    """Beside its context the card has 512 MiB, and each item takes 100."""
    source = """
        import sys, torch
        torch.empty(int(sys.argv[1][2:]), 100 * 2**20, dtype=torch.int8, device="cuda")
    """
    done = script(source, "--largest-batch", "--set", "gm.size=1GiB", arguments=["n={batch}"])
    assert (done.status, done.report["pytorch"]["largest_batch"]) == (0, 5)
    assert done.report["memory"]["gm"]["peak_bytes"] == 500 * 2**20
    assert "Traceback" not in done.err


def test_steps_stops_a_long_script_and_budgets_apply(execute):
    done = execute("--steps", 2, "--max-memory", "gm=1MiB", EXAMPLE, "--steps", 10**6)
    assert (done.status, done.report["pytorch"]["steps"]) == (1, 2)
    assert done.out.count("loss") == 1
    assert [each["met"] for each in done.report["budgets"]] == [False]


def test_an_extension_exits_2_by_name(script):
    done = script(
        """
        from torch.utils.cpp_extension import load
        load("fused_thing", ["kernel.cu"])
        """
    )
    assert (done.status, "Traceback" in done.err) == (2, False)
    assert "A CUDA extension (fused_thing)" in done.err
    assert done.report["stopped_by"].startswith("At script.py:2")


@pytest.mark.filterwarnings("ignore")
def test_other_features_are_refused_by_name(card):
    import torch

    from xpusim.frontends.pytorch.api.limits import as_refusal

    library = torch.library.Library("compiled", "FRAGMENT")
    library.define("kernel(Tensor x) -> Tensor")
    x = torch.ones(2, device="cuda")

    def missing_library():
        raise ImportError("libcudart.so.12: cannot open shared object file", name="flash_attn_2")

    features = {
        "second card": lambda: x.to("cuda:1"),
        "CUDA graphs": torch.cuda.CUDAGraph,
        "compiled::kernel": lambda: torch.ops.compiled.kernel(x),
        "flash_attn_2": missing_library,
        "Sparse": x.to_sparse,
        "Sparse tensors": lambda: (
            torch.nn.Embedding(4, 2, sparse=True).cuda()(x.long()).sum().backward()
        ),
        "Sparse tensors are": lambda: torch.eye(2).to_sparse_csr().cuda(),
        "Quantized": lambda: torch.quantize_per_tensor(x, 1.0, 0, torch.qint8),
        "Nested": lambda: torch.nested.nested_tensor([x, x[:1]]).sin(),
        "real card": lambda: torch.cuda.caching_allocator_alloc(8),
    }
    for name, use in features.items():
        with pytest.raises((RuntimeError, ImportError, AttributeError)) as caught:
            use()
        assert name in str(as_refusal(caught.value)), caught.value
    assert as_refusal(ValueError("Found no NVIDIA driver in the list")) is None


@pytest.mark.parametrize(
    ("installed", "text"), [("2.4.1+cu121", "torch 2.4.1+cu121 is not"), (None, "not installed")]
)
def test_an_unsupported_or_absent_torch_exits_2(installed, text, xpusim, monkeypatch):
    def version(name):
        if installed is None:
            raise support.PackageNotFoundError(name)
        return installed

    monkeypatch.setattr(support, "version", version)
    done = xpusim("exec", EXAMPLE)
    assert (done.status, text in done.err, "pip install torch==" in done.err) == (2, True, True)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        (["-d", "xeon-8380"], "GPU or a Kunlun card"),
        (["--cards", "2", "--rank", "2"], "no rank 2"),
        (["--steps", "0"], "1 or more"),
        (["--largest-batch"], "{batch}"),
        (["--allow", "races"], "no kind of finding"),
    ],
)
def test_bad_options_are_refused_before_it_starts(options, text, xpusim):
    done = xpusim("exec", *options, EXAMPLE)
    assert (done.status, done.out, text in done.err) == (2, "", True)


def test_a_data_loader_with_a_worker_under_exec(shared, execute):
    done = execute(shared / "torch-cases" / "loader_side_stream.py")
    expected = json.loads((shared / "torch-cases" / "expected.json").read_text())
    assert (done.status, done.findings) == (0, set())
    assert json.loads(done.out) == pytest.approx(expected["loader_side_stream"], rel=1e-4)
