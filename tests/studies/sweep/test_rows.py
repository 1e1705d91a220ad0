"""Each row against the single estimate of its point."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from xpusim.studies.sweep.imports import neighbours

EXAMPLES = Path(__file__).parents[3] / "examples"
MODEL = EXAMPLES / "tiny_resnet.onnx"
R200 = "kunlun-r200"


@pytest.fixture
def same(xpusim):
    def check(row, *arguments):
        report = json.loads(xpusim("estimate", *arguments, "--json", "-").out)
        assert row["status"] == "ok", row["message"]
        assert float(row["latency_us"]) == report["latency_us"]
        ends = [float(row[f"latency_{end}_us"]) for end in ("low", "high")]
        assert (ends, row["latency_basis"]) == (report["latency_range_us"], report["latency_basis"])
        for name in ("gm", "l3"):
            level = report["memory"].get(name)
            moved = level and level["read_bytes"] + level["written_bytes"]
            wanted = (str(level["peak_bytes"]), str(moved)) if level else ("", "")
            assert (row[f"{name}_peak_bytes"], row[f"{name}_traffic_bytes"]) == wanted

    return check


def test_a_model_with_its_figures_per_watt_and_price(sweep, same):
    varied = ("--vary", "l3.size=0,8MiB", "--vary", "batch=4", "--vary", "precision=native,fp16")
    rows = sweep(MODEL, "-d", R200, "-d", "t4", *varied, "--price", "T4=800").rows
    places = [(R200, "0"), (R200, "8MiB"), ("t4", "")]
    assert [(r["device"], r["l3.size"]) for r in rows] == [p for p in places for _ in range(2)]
    for row in rows:
        own = ["--set", f"l3.size={row['l3.size']}"] * bool(row["l3.size"])
        own += ["--dim", "batch=4", "--precision", row["precision"]]
        same(row, MODEL, "-d", row["device"], *own)
        images = 4e6 / float(row["latency_us"])
        assert float(row["throughput_per_s"]) == pytest.approx(images)
        watts = {R200: 150, "t4": 70}[row["device"]]
        assert float(row["throughput_per_watt"]) == pytest.approx(images / watts)
        wanted = images / 800 if row["device"] == "t4" else 0
        assert float(row["throughput_per_price"] or 0) == pytest.approx(wanted)


def test_an_operator_by_shapes_types_and_attributes(sweep, same):
    varied = ("--vary", "m=4,8", "--vary", "t=float16", "--vary", "kernel_size=[2,2],3x3")
    rows = sweep("pool2d", "--shape", "x={m}x64x256x256:{t}", *varied, "--vary", "host=Eager").rows
    assert len({row["latency_us"] for row in rows}) == 4
    for row in rows:
        own = ("--shape", f"x={row['m']}x64x256x256:float16", "--host", "eager")
        same(
            row, "pool2d", "-d", row["device"], *own, "--attr", f"kernel_size={row['kernel_size']}"
        )


def test_a_script_with_loaded_operators_inputs_and_a_neighbour(sweep, same, tmp_path):
    (tmp_path / "code").mkdir()
    shutil.copy(EXAMPLES / "port_a_kernel.py", "ported.py")
    Path("code/own_factors.py").write_text("FACTORS = [2, 4]\n")
    Path("code/job.py").write_text(
        "# device: kunlun-k200\nfrom own_factors import FACTORS\nfrom xpusim import kernels\n"
        "from xpusim.memory import Tensor\nprint('chatter')\n"
        "def go(ctx, x: Tensor, *, which: int):\n"
        "    return kernels.call(ctx, 'pixel_unshuffle', x, downscale_factor=FACTORS[which])\n"
    )
    Path("link.py").symlink_to("code/job.py")
    np.save("x.npy", np.zeros((1, 4, 16, 16), np.float32))
    job = ("link.py:go", "--load", "ported.py", "--input", "x=x.npy")
    outcome = sweep(*job, "--vary", "which=0,1", out="-")
    assert outcome.status == 0, outcome.err
    assert "chatter" not in outcome.out
    assert [row["device"] for row in outcome.rows] == ["kunlun-k200"] * 2
    for row in outcome.rows:
        same(row, *job, "--attr", f"which={row['which']}")


def test_specs_that_extend_others_and_name_a_host(sweep, same, tmp_path):
    (tmp_path / "specs").mkdir()
    Path("specs/slow.toml").write_text('extends = "xeon-8380"\nclock = "0.5 GHz"\n')
    Path("specs/base.toml").write_text(f'extends = "{R200}"\nhost.cpu = "slow"\n')
    Path("specs/mine.toml").write_text('extends = "base.toml"\nname = "Mine"\npower = "100 W"\n')
    job = ("softmax", "--shape", "x=64x4096", "--on-cpu", "softmax")
    rows = sweep(*job, "-d", "specs/mine.toml", "-d", R200, "--price", "mine.toml=5").rows
    same(rows[0], *job, "-d", "specs/mine.toml")
    assert [(r["device"], r["watts"], r["price"]) for r in rows] == [
        ("Mine", "100", "5"),
        (R200, "150", ""),
    ]
    assert float(rows[0]["latency_us"]) > float(rows[1]["latency_us"])


def test_a_paddle_model(sweep, same):
    def result(number, dims):
        return {
            "%": number,
            "TT": {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, dims, "NCHW", [], 0]},
        }

    def op(kind, number, **attrs):
        return {
            "#": f"1.{kind}",
            "A": [{"N": key, "AT": {"#": "0.a_str", "D": text}} for key, text in attrs.items()],
            "I": [{"%": number - 1}] * (number > 1),
            "O": [result(number, [-1, 512])],
        }

    ops = [op("data", 1, name="x"), op("relu", 2), op("fetch", 3, name="y")]
    regions = [{"#": "region_0", "blocks": [{"#": "block_0", "args": [], "ops": ops}]}]
    document = {"base_code": {"magic": "pir", "version": 4}, "program": {"regions": regions}}
    Path("model.json").write_text(json.dumps(document))
    rows = sweep("model.json", "--vary", "shape.x=1x512,900x512").rows
    assert len(rows) == 2
    for row in rows:
        same(row, "model.json", "--shape", f"x={row['shape.x']}")


@pytest.mark.parametrize(
    "job",
    [
        (MODEL, "--set", "gm.size=32MiB", "--vary", "batch=1,64"),
        (MODEL, "--vary", "batch=1,100000"),
        ("softmax", "--shape", "x={m}x4096", "--set", "gm.size=1MiB", "--vary", "m=1,4096"),
    ],
)
def test_a_point_that_does_not_fit_is_a_row(sweep, job):
    outcome = sweep(*job, "-d", R200)
    assert (outcome.status, [r["status"] for r in outcome.rows]) == (0, ["ok", "does-not-fit"])
    assert outcome.rows[1]["message"]
    assert not outcome.rows[1]["latency_us"]


def test_findings_and_errors_are_rows(sweep):
    shutil.copy(EXAMPLES / "faults" / "use_after_free.py", "own_fault.py")
    Path("job.py").write_text(
        "import own_fault\ndef main(ctx, *, n: int):\n    assert n > 0, 'too few'\n"
        "    return own_fault.main(ctx) if n == 2 else ctx.random(8)\n"
    )
    outcome = sweep("job.py", "-d", "t4", "--vary", "n=0,1,2,-1")
    assert [row["status"] for row in outcome.rows] == ["error", "ok", "findings", "error"]
    assert [row["n"] for row in outcome.rows] == ["0", "1", "2", "-1"]
    assert "too few" in outcome.rows[0]["message"]
    assert outcome.rows[2]["message"].startswith("use-after-free")
    assert outcome.status == 1
    assert "use-after-free" in outcome.out


def test_neighbours_are_followed_through_packages(tmp_path):
    files = {
        "job.py": "import os, a\nfrom bare.deep import b\ndef f():\n    from pack import name",
        "a.py": "import job, broken",
        "broken.py": "def (",
        "bare/deep/b.py": "from ..c import d",
        "bare/c.py": "",
        "pack/__init__.py": "from . import inner",
        "pack/inner.py": "",
    }
    for name, text in (files | {"unused.py": "", "pack/unused.py": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = neighbours(tmp_path / "job.py")
    assert sorted(found) == sorted(tmp_path / name for name in files if name != "job.py")
