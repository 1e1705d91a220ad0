"""Numbers, shapes and types as people type them: the right reading, or a refusal."""

import json
import shlex
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from xpusim.devices import InvalidArgument
from xpusim.runner import values
from xpusim.studies.sweep.definition import choices

MODEL = Path(__file__).parents[2] / "examples" / "tiny_resnet.onnx"
SCRIPT = """# device: t4
def main(ctx, *, n: int = 0, most: int | None = None, bare=1, scale=1.0, sizes: list[int] = (),
         either: int | list[int] = 0, free=None, label: str = ""):
    ctx.note(repr(locals()[NAME]))
"""


@pytest.mark.parametrize(
    "text",
    [
        *("1x3x224x224", "1,3,224,224", "1 3 224 224", "[1, 3, 224, 224]", "(1,3,224,224,)"),
        *("1 X 3 X 224 X 224", "1*3*224*224", "1,3,224x224", "01x03x224x224", "[1 3  224 224]"),
        *("torch.Size([1, 3, 224, 224])", "[1, 3,224, 224]", "1, 3,224 ,224", "(1 3,224 224)"),
    ],
)
def test_spellings_of_a_shape(text):
    assert values.shape("x", text).shape == (1, 3, 224, 224)


@given(
    st.lists(st.integers(0, 10**7), min_size=1, max_size=5), st.sampled_from(["x", ",", ", ", " "])
)
def test_plain_numbers_parted_alike_are_never_refused(dims, mark):
    text = mark.join(map(str, dims))
    assert values.shape("x", text).shape == tuple(dims)
    if "," in mark:
        assert choices(text) == list(map(str, dims))
        assert values.attribute(f"[{text}]") == dims


@given(
    st.lists(st.tuples(st.integers(0, 999), st.sampled_from([",", ", ", " ,", " ,  "])), min_size=1)
)
def test_uneven_spaces_in_a_list_mean_nothing(items):
    text = "".join(f"{number}{mark}" for number, mark in items) + "768"
    dims = [*(number for number, _ in items), 768]
    assert choices(text) == list(map(str, dims))
    for spelt in (text, f"[{text}]", f"({text})"):
        assert values.shape("x", spelt).shape == tuple(dims)
        assert values.attribute(spelt) == dims


@given(
    st.lists(st.integers(1, 10**7), min_size=2, max_size=4).filter(lambda dims: max(dims) > 999),
    st.sampled_from(["x", ", ", " x ", "*"]),
    st.sampled_from(",. '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"),
)
def test_thousands_marks_in_a_shape_are_refused(dims, between, mark):
    assume((between, mark) != (", ", ","))  # that is a list with uneven spaces
    with pytest.raises(InvalidArgument, match="thousands marks"):
        values.shape("x", between.join(f"{dim:,}".replace(",", mark) for dim in dims))


@pytest.mark.parametrize(
    ("spellings", "name"),
    [
        ("f16 fp16 FP16 half Half torch.float16 np.float16", "float16"),
        ("bf16 torch.bfloat16", "bfloat16"),
        ("f32 fp32 float single", "float32"),
        ("i8", "int8"),
        ("u8", "uint8"),
        ("i64 paddle.int64", "int64"),
    ],
)
def test_spellings_of_a_type(spellings, name):
    assert {values.shape("x", f"4: {each}").dtype.name for each in spellings.split()} == {name}


@pytest.mark.parametrize(
    ("attribute", "expected"),
    [
        ("n=1_000", 1000),
        ("n=010", 10),
        ("n=2.0", 2),
        ("scale=2.000", 2.0),
        ("sizes=8,192", [8, 192]),
        ("sizes=3 3", [3, 3]),
        ("sizes=01,02", [1, 2]),
        ("sizes=4x096", [4, 96]),
        ("either=128,128", [128, 128]),
        ("free=1,128,256", [1, 128, 256]),
        ("free=[[1,128], [3,256]]", [[1, 128], [3, 256]]),
        ("label=run 1,001", "run 1,001"),
    ],
)
def test_attributes(xpusim, attribute, expected):
    Path("job.py").write_text(SCRIPT.replace("NAME", repr(attribute.partition("=")[0])))
    outcome = xpusim("estimate", "job.py", "--attr", attribute, "--json", "-")
    assert json.loads(outcome.out)["notes"] == [repr(expected)]


@pytest.mark.parametrize(
    "text", ["1,128,256", "0,512KB", "4MiB,128MiB", "1048576,8MiB", "64x64,128x128", "0.5,0.05"]
)
def test_plain_lists_of_values(text):
    assert choices(text) == text.split(",")


@pytest.mark.parametrize(
    "arguments",
    [
        *(
            f"estimate relu --shape 'x={x}'"
            for x in ("4,096x4,096", "4,096", "4 096", "8,192x512", "8,192 512")
        ),
        *(f"estimate job.py --attr {n}=8,192" for n in ("n", "most", "bare", "scale")),
        *(f"estimate job.py --attr {n}=2.000" for n in ("n", "most", "bare", "either")),
        *(f"estimate job.py --attr 'sizes={x}'" for x in ("1,000", "[4,096, 512]", "8,192x512")),
        "estimate job.py --attr free=0,001",
        *(f"estimate job.py --max-memory gm={size}" for size in ("1,000", "4.000", "4.000B")),
        "estimate job.py --set l2.size=8,192KB",
        *(f"sweep {MODEL} --vary 'batch={x}'" for x in ("1,000", "512,1,024", "8,192 16,384")),
        *(f"sweep relu --shape x=8 --vary l3.size={x}" for x in ("8,192KB", "1,5MiB", "4,8MiB")),
        *(f"sweep relu --vary shape.x={x}" for x in ("8,192x512", "512x8,192", "[4,096]")),
        "sweep list.toml",
        "sweep items.toml",
    ],
)
def test_an_ambiguous_number_is_refused(xpusim, arguments):
    Path("job.py").write_text(SCRIPT)
    Path("list.toml").write_text('target = "relu"\nshape.x = "{m}x8"\nvary.m = "1,000"')
    Path("items.toml").write_text('target = "relu"\nshape.x = "{m},8"\nvary.m = ["8,192"]')
    outcome = xpusim(*shlex.split(arguments))
    assert (outcome.status, outcome.out) == (2, "")
    assert "is ambiguous" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (f"estimate {MODEL} --dim batch=0", 0),
        ("estimate relu --shape x=0x8", 0),
        (f"sweep {MODEL} --vary batch=0,1", 2),
        (f"sweep {MODEL} --dim batch=0", 2),
        ("sweep relu --shape x={m}x8 --vary m=0,1", 2),
    ],
)
def test_a_size_of_zero_is_not_silent(xpusim, arguments, status):
    outcome = xpusim(*arguments.split())
    assert outcome.status == status
    assert "nothing to " in outcome.out + outcome.err
