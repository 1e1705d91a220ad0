"""Every example in the README and docs/ runs, and prints what the page shows."""

import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from xpusim import runner

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LINKING_PAGES = [*PAGES, ROOT / "benchmarks" / "README.md", *ROOT.glob("docs/*/*.md")]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NAMED_FILE = re.compile(r"# ([\w-]+\.(?:toml|py))\n")


def lines_of(text):
    return [line.rstrip() for line in text.strip().splitlines()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, xpusim, tmp_path, capsys, request):
    examples = "".join(code for *_, code in BLOCK.findall(page.read_text()))
    if re.search(r"xpusim exec .*\.cc|xpusim sdk", examples):
        request.getfixturevalue("compiler")
    if re.search(r"(import|from) torch|examples/pytorch", examples):
        pytest.importorskip("torch")
    if re.search(r"import triton|examples/triton", examples):
        pytest.importorskip("torch")
        pytest.importorskip("triton")
    if page.name == "paddle-kernels.md" and find_spec("paddle") is None:
        pytest.skip("Paddle is not installed")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    namespace = {"__name__": "example"}
    for language, file, code in BLOCK.findall(page.read_text()):
        if file:
            (tmp_path / file).write_text(code)
        elif named := NAMED_FILE.match(code):
            (tmp_path / named[1]).write_text(code)
            if named[1].startswith("test_"):
                command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", named[1]]
                done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
                assert done.returncode == 0, done.stdout
        elif language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            capsys.readouterr()
        elif language == "console":
            for example in code.replace("\\\n", "").split("$ ")[1:]:
                command, _, shown = example.partition("\n")
                outcome = xpusim(*shlex.split(command)[1:])
                printed, wanted = lines_of(outcome.out + outcome.err), lines_of(shown)
                if "..." in wanted:  # the middle is left out
                    head, tail = wanted.index("..."), wanted[::-1].index("...")
                    assert [*printed[:head], "...", *printed[len(printed) - tail :]] == wanted
                elif wanted:
                    assert printed == wanted
                else:
                    assert outcome.status == 0, outcome.err


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_links_lead_to_a_file_and_to_its_heading():
    broken = []
    for page in LINKING_PAGES:
        prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_ported_example_unshuffles():
    x = np.arange(2 * 4 * 6, dtype=np.float32).reshape(1, 2, 4, 6)
    load = [ROOT / "examples" / "port_a_kernel.py"]
    out = runner.run("pixel_unshuffle", inputs={"x": x}, load=load).outputs["out"]
    for c, i, j in np.ndindex(2, 2, 2):
        np.testing.assert_array_equal(out[0, c * 4 + i * 2 + j], x[0, c, i::2, j::2])


def test_a_page_lists_every_onnx_operator():
    from xpusim.models.onnx.ops import LOWERINGS

    words = set(re.findall(r"\w+", (ROOT / "docs" / "onnx-operators.md").read_text()))
    assert {name.removeprefix("com.microsoft.") for name in LOWERINGS} <= words


def test_decoding_with_a_cache_gives_onnx_runtimes_tokens(tmp_path, monkeypatch):
    import onnxruntime

    monkeypatch.syspath_prepend(ROOT / "examples" / "kv_cache")
    import decoder
    import generate

    decoder.write(path := tmp_path / "decoder.onnx")
    tokens = generate.generate(path, "xeon-8380", [5, 6, 7], 3)
    session = onnxruntime.InferenceSession(path)
    empty = np.zeros((1, decoder.HEADS, 0, decoder.HEAD_DIM), np.float32)
    feed = {each.name: empty for each in session.get_inputs()} | {"input_ids": [tokens[:-1]]}
    assert session.run(["logits"], feed)[0][0, 2:].argmax(-1).tolist() == tokens[3:]
