"""Names, paths and scripts that could crash the command, or make it do harm."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

LRN = ("run", "lrn", "--shape", "x=1x2x2x2")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("devices", "t4", "--set", "gm.bandwidth=512 Gib/s"), "means bits"),
        (("devices", "t4", "--set", "l2.size=16 Mib"), "means bits"),
        (("devices", "t4", "--set", "sm.count=1" + "0" * 400), "sm.count"),
        (("devices", "t4", "--set", "l2.size=1" + "0" * 400), "l2.size"),
        (("devices", "t4", "--set", "host.cpu=nonesuch"), "host.cpu: unknown device"),
        (("devices", "~nobody-at-all/x.toml"), "no spec file"),
        (("devices", "x" * 300), "unknown device"),
        (("run", "lrn", "--input", "x=~nobody-at-all/x.npy"), "Cannot read"),
    ],
)
def test_refused_with_the_cause(xpusim, arguments, cause):
    outcome = xpusim(*arguments)
    assert outcome.status == 2
    assert cause in outcome.err
    assert "Traceback" not in outcome.err


def test_a_host_spec_is_not_overwritten(xpusim):
    Path("host.toml").write_text('extends = "xeon-8380"')
    outcome = xpusim(*LRN, "-d", "t4", "--set", "host=host.toml", "--json", "host.toml")
    assert (outcome.status, Path("host.toml").read_text()) == (2, 'extends = "xeon-8380"')


def test_errors_carry_no_control_characters(xpusim):
    np.savez("odd.npz", **{"a\x1b[2Jb": np.ones(3)})
    assert "a\ufffd[2Jb" in xpusim("run", "lrn", "--inputs", "odd.npz").err


def test_a_script_cannot_choose_the_exit_status(xpusim):
    Path("stop.py").write_text("import sys\ndef main(ctx):\n    sys.exit(1)\n")
    outcome = xpusim("run", "stop.py", "-d", "t4")
    assert outcome.status == 2
    assert "stop.py:3" in outcome.err


def test_a_child_process_does_not_spoil_the_json(tmp_path):
    script = tmp_path / "chatty.py"
    script.write_text("import os\ndef main(ctx):\n    os.system('echo hello')\n")
    command = [sys.executable, "-m", "xpusim.cli", "run", script, "-d", "t4", "--json", "-"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    assert (json.loads(done.stdout)["device"], done.stderr) == ("t4", "hello\n")


def test_a_misspelt_input_is_not_ignored(xpusim):
    np.save("x.npy", np.ones((1, 2, 2, 2), np.float32))
    outcome = xpusim(
        "run",
        "lrn_grad",
        *(f"--input={n}=x.npy" for n in ("x", "out", "mid_out", "out_grad", "ot_grad")),
    )
    assert (outcome.status, "Did you mean 'out_grad'" in outcome.err) == (2, True)


def test_a_neighbouring_module_keeps_its_kernels_between_runs(xpusim):
    Path("neighbour_kernels.py").write_text(
        "from xpusim import kernels\n"
        "same = kernels.register('same', 'cpu', dtypes=['float32'])(lambda ctx, x: x)\n"
    )
    Path("job.py").write_text(
        "from neighbour_kernels import same\ndef main(ctx):\n    return same(ctx, ctx.random(4))\n"
    )
    assert [xpusim(verb, "job.py", "-d", "xeon-8380").status for verb in ("estimate", "run")] == [
        0,
        0,
    ]
