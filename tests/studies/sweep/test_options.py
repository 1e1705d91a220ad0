"""Options and sweep files, good and bad."""

import shlex
import shutil
from pathlib import Path

import pytest

from xpusim.studies.sweep import rows

MODEL = Path(__file__).parents[3] / "examples" / "tiny_resnet.onnx"
JOB = "softmax --shape x={m}x64 --vary m=1,2"
HUNDRED = ",".join(map(str, range(1, 101)))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (f"{JOB} -d kunlun-r20", "kunlun-r200"),
        (f"{JOB} -d kunlun-r200 --vary l3.sise=1MiB", "l3.size"),
        (f"{JOB} -d t4 --vary l3.size=1MiB", "l3.size"),
        (f"{JOB} -d kunlun-r200 --vary l3.size=1MiB,2Mb", "2Mb"),
        (f"{JOB} --vary clock", "NAME=VALUE"),
        (f"{JOB} --vary clock=,", "lacks a value"),
        (f"{JOB} --vary clock=1GHz --vary CLOCK=2GHz", "the same thing"),
        (f"{JOB} --vary Status=1", "column"),
        (f"{JOB} --vary device=t4", "give -d"),
        (f"{JOB} --vary host=eagre", "eager"),
        (f"{JOB} --vary precision=native,float16", "only with a model"),
        (f"{JOB} --vary axis=0,1 --attr axis=1", "keep one"),
        (f"{JOB} --vary cache=warm --cache cold", "keep one"),
        (f"{JOB} -d t4 --price a40=5", "not swept"),
        (f"{JOB} -d t4 --price t4=1,000", "in digits"),
        (f"{JOB} --scheduler tcp://127.0.0.1:1 --workers 2", "leave it out"),
        (f"{JOB} --html out.csv", "both name"),
        (f"{JOB} --html nowhere/a.html", "folder"),
        (f"{JOB} -d t4 --load none.py", "none.py"),
        (f"{JOB} --inputs none.npz", "none.npz"),
        (f"{JOB} --vary a={HUNDRED} --vary b={HUNDRED} --vary c=1,2,3,4,5,6", "120,000 points"),
        ("softmax --shape x={m}x64 --vary m=1,two", "not a shape"),
        ("softmax --shape x={m}x64", "not a shape"),
        ("sofmax -d t4", None),
        ("none.onnx", "none.onnx"),
        ("none.toml", "none.toml"),
        (f"{MODEL} --vary batch=1,2.5", "whole number"),
        (f"{MODEL} --vary precision=native,int3", "int3"),
        (f"{MODEL} --l3-plan most", "most"),
    ],
    ids=lambda value: str(value)[-32:],
)
def test_bad_options_are_refused_before_any_estimate(sweep, tmp_path, arguments, words):
    outcome = sweep(*shlex.split(arguments))
    assert outcome.status == 2
    assert (words or "softmax") in outcome.err
    assert "Traceback" not in outcome.err
    assert len(outcome.estimated) == (words is None)
    assert not list(tmp_path.iterdir())


def test_a_mistake_that_only_estimates_show_stops_the_sweep_early(sweep, tmp_path):
    outcome = sweep("softmax", "--shape", "x={m}x8", "--vary", f"m={HUNDRED}", "--vary", "axes=0,1")
    assert outcome.status == 2
    assert "axis" in outcome.err
    assert len(outcome.estimated) < 100
    assert not list(tmp_path.iterdir())


def test_the_largest_sweep_starts_without_a_spec_for_each_point(sweep, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(rows.Results, "add", interrupt)
    sizes = ",".join(map(str, range(100_000)))
    outcome = sweep("softmax", "-d", "kunlun-r200", "--shape", "x=8", "--vary", f"l3.size={sizes}")
    assert outcome.status == 130
    assert outcome.estimated


FILE = """
target = "job.py"
devices = ["mine.toml", "t4"]
host = "eager"
out = "filed.csv"
[vary]
l3.size = ["0", "8 MiB"]
flag = [true, false]
pair = [[1, 2], [3, 4]]
[attr]
n = 64
[price]
t4 = 900
"""
OPTIONS = """job.py -d mine.toml -d t4 --host eager --vary 'l3.size=0, 8 MiB' --vary flag=true,false
--vary pair=[1,2],[3,4] --attr n=64 --price t4=900"""


@pytest.mark.parametrize(
    "content",
    [
        FILE.encode(),
        FILE.encode("utf-8-sig").replace(b"\n", b"\r\n"),
        FILE.replace("devices", "Device").replace("[attr]", "[ATTRS]").encode(),
    ],
    ids=["plain", "windows", "case"],
)
def test_a_file_equals_its_options_from_any_folder(sweep, tmp_path, monkeypatch, content):
    Path("job.py").write_text(
        "def main(ctx, *, n: int, flag: bool, pair: list[int]):\n"
        "    return ctx.random(n * (1 + flag) * pair[0] * 64)\n"
    )
    Path("mine.toml").write_text('extends = "kunlun-r200"\n')
    Path("sweep.toml").write_bytes(content)
    assert [row["status"] for row in sweep(*shlex.split(OPTIONS)).rows] == ["ok"] * 12
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert sweep("../sweep.toml", out=None).status == 0
    assert (tmp_path / "filed.csv").read_bytes() == (tmp_path / "out.csv").read_bytes()


def test_options_take_precedence_over_a_file(sweep):
    Path("s.toml").write_text(
        'target = "softmax"\ndevices = "t4"\nout = "-"\nshape.x = "8x8"\nattr.axis = 0\n'
    )
    assert sweep("s.toml", out=None).out.startswith("device,status")
    outcome = sweep("s.toml", "-d", "xeon-8380", "--vary", "axis=1")
    assert [row["device"] for row in outcome.rows] == ["xeon-8380"]
    assert [job.attr for job in outcome.estimated] == [{"axis": "1"}]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('devices = ["t4"]', "names no target"),
        ('target = "a"\nvarie = 1', "vary"),
        ('target = "a"\nprecision = ["native", "float16"]', "under [vary]"),
        ('target = "a"\nvary = "batch=1,2"', "a table"),
        ('target = "a"\nschema_version = 2', "schema_version"),
        ('target = "a"\ndevice = "t4"\ndevices = "t4"', "twice"),
        ("target = a", "not valid TOML"),
        ('host = "eager"\ntarget =\N{NO-BREAK SPACE}"a"', r'target =\xa0"a"'),
        (f"target = {'[' * 20}{']' * 20}", "nested too deeply"),
    ],
)
def test_bad_files(sweep, text, words):
    Path("s.toml").write_text(text, encoding="utf-8")
    outcome = sweep("s.toml")
    assert outcome.status == 2
    assert words in outcome.err


@pytest.mark.parametrize("name", ["s.toml", "m.onnx", "mine.toml", "cpu.toml", "own.py", "near.py"])
def test_out_cannot_replace_an_input(sweep, name):
    shutil.copy(MODEL, "m.onnx")
    Path("s.toml").write_text('target = "m.onnx"\ndevices = "mine"\nload = "own.py"')
    Path("mine.toml").write_text('extends = "t4"\nhost.cpu = "cpu.toml"')
    Path("cpu.toml").write_text('extends = "xeon-8380"')
    Path("own.py").write_text("import near")
    Path("near.py").write_text("pass")
    before = Path(name).read_bytes()
    outcome = sweep("s.toml", out=name)
    assert (outcome.status, Path(name).read_bytes()) == (2, before)
    assert "would overwrite an input" in outcome.err


def test_specs_as_people_type_them(sweep):
    Path("a.toml").write_text('extends = "t4"\nhost.stack = "EAGER "')
    Path("b.toml").write_text('extends = "t4"\nname = ""')
    job = shlex.split(JOB)
    typed, clean = sweep(*job, "-d", "a.toml"), sweep(*job, "-d", "t4", "--host", "eager")
    assert typed.rows[0]["latency_us"] == clean.rows[0]["latency_us"]
    assert "name: is empty" in sweep(*job, "-d", "b.toml").err


def test_names_stay_text(sweep):
    Path("a.toml").write_text('extends = "t4"\nname = "=1+1"')
    Path("job.py").write_text(
        "def main(ctx, *, tag: str):\n    assert tag != '@x', '\\x1b[2J'\n    return ctx.random(8)"
    )
    job = ("job.py", "-d", "a.toml", "--vary", "tag=[red]a[/],@x,</script><b>")
    outcome = sweep(*job)
    assert [(row["device"], row["tag"]) for row in outcome.rows] == [
        ("'=1+1", tag) for tag in ("[red]a[/]", "'@x", "</script><b>")
    ]
    assert all(text in outcome.out for text in ("=1+1", "[red]a[/]", "</script><b>"))
    assert "\x1b" not in outcome.out
    assert [job.attr for job in sweep(*job).estimated] == [{"tag": "@x"}]
