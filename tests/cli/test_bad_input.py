"""Bad input exits 2 with its cause, no traceback, and every file as it was."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

UNFOLD = "unfold --attr kernel_sizes=2,2"
GOOD = f"{UNFOLD} --inputs good.npz"


@pytest.fixture(autouse=True)
def _files(xpusim, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**26))
    x = np.ones((1, 1, 4, 4), np.float32)
    np.save("good.npy", x)
    np.savez("good.npz", x=x)
    np.savez("double.npz", x=x.astype(np.float64))
    np.savez("complex.npz", x=x.astype(np.complex64))
    np.savez("objects.npz", x=np.array([{}], object))
    np.savez("names.npz", image=x, label=x)
    archive = Path("good.npz").read_bytes()
    Path("cut.npz").write_bytes(archive[:-40])
    Path("cut.npy").write_bytes(Path("good.npy").read_bytes()[:-4])
    Path("flipped.npz").write_bytes(archive.replace(x.tobytes(), (2 * x).tobytes()))
    Path("empty.npz").touch()
    Path("pickle.npz").write_bytes(pickle.dumps({"x": x}))
    Path("link.npz").symlink_to("good.npz")
    Path("card.toml").write_text('extends = "kunlun-r200"')
    Path("idle.py").write_text("def main(ctx):\n    pass\n")
    Path("report.json").write_text("an earlier report")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (f"{UNFOLD} --shape x=4x4", "[N, C, H, W]"),
        (f"{UNFOLD} --shape x=1x-1x4x4", "not a shape"),
        (f"{UNFOLD} --shape x=1x1x4x4:flaot16", "Did you mean 'float16'"),
        (f"{UNFOLD} --inputs double.npz", "x.astype(np.float32)"),
        (f"{UNFOLD} --inputs complex.npz", "complex64"),
        ("unfold --inputs good.npz", "kernel_sizes"),
        (f"{GOOD} --attr strides=wide", "strides"),
        (f"{GOOD} --attr strides=0,0", "strides"),
        (f"{GOOD} --attr stride=1,1", "Did you mean 'strides'"),
        (f"{GOOD} --attr strides", "NAME=VALUE"),
        (f"{GOOD} --layout x=NCWH", "Unknown layout"),
        (f"{GOOD} --shape y=4", "no input 'y'"),
        ("unfold_gard", "Did you mean 'unfold_grad'"),
        (f"{UNFOLD} --inputs names.npz", "image, label"),
        (f"{GOOD} -d kunlun-r20", "Did you mean 'kunlun-r200'"),
        (f"{GOOD} -d absent.toml", "no spec file absent.toml"),
        (f"{GOOD} -d t4", "no GPU kernel"),
        (f"{GOOD} --set l3.size=16M", "l3.size"),
        ("lrn -d t4 --inputs good.npz --no-fallback", "no GPU kernel"),
        (f"{UNFOLD} --inputs absent.npz", "Cannot read absent.npz"),
        *((f"{UNFOLD} --inputs {n}.npz", "truncated") for n in ("cut", "empty", "flipped")),
        (f"{UNFOLD} --input x=cut.npy", "truncated"),
        (f"{UNFOLD} --inputs pickle.npz", "is a pickle"),
        (f"{UNFOLD} --inputs objects.npz", "pickled objects"),
        (f"{UNFOLD} --inputs good.npy", "--input NAME=good.npy"),
        (f"{UNFOLD} --input x=good.npz", "--inputs good.npz"),
        (f"{GOOD} --output good.npz", "overwrite an input"),
        (f"{GOOD} --output link.npz", "overwrite an input"),
        (f"{GOOD} -d card.toml --csv card.toml", "overwrite an input"),
        ("idle.py -d t4 --csv idle.py", "overwrite an input"),
        (f"{GOOD} --csv report.json", "both name"),
        (f"{GOOD} --csv absent/launches.csv", "folder does not exist"),
        (f"{GOOD} --json - --csv -", "Only one report"),
        (f"{UNFOLD} --shape x=8x8x256x256", "xpusim estimate"),
        ("absent.py -d t4", "Cannot read absent.py"),
        ("idle.py:mian -d t4", "Did you mean 'main'"),
        ("idle.py", "Name a device"),
        ("idle.py -d t4", "no tensor for --output"),
    ],
)
def test_it_is_refused(xpusim, arguments, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = xpusim("run", "--output", "out.npz", "--json", "report.json", *arguments.split())
    assert (result.status, result.out) == (2, "")
    assert cause in result.err
    assert "Traceback" not in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_full_disk_leaves_no_report_behind(xpusim, monkeypatch):
    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    before = set(Path().iterdir())
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    result = xpusim("run", *GOOD.split(), "--csv", "launches.csv", "--output", "out.npz")
    assert (result.status, result.out) == (2, "")
    assert "Cannot write out.npz: No space left" in result.err
    assert set(Path().iterdir()) == before
