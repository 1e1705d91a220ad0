"""A model's inputs and open dimensions, and a long run's progress."""

import io
import json
import re
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from small_models import assert_close, convnet, model, node, normal, reference

from xpusim import runner
from xpusim.cli import progress
from xpusim.devices import InvalidArgument

INT64 = TensorProto.INT64


def passing(**inputs):
    nodes = [node("Neg", [name], [f"{name}_out"]) for name in inputs]
    return model(nodes, inputs, outputs=[f"{name}_out" for name in inputs])


DECODER = passing(ids=["b", "seq"], past=["b", 2, "past", 4], mask=["b", "past + 1"])
RESHAPE = model([node("Reshape", ["x", "to"], ["y"])], {"x": [2, 6], "to": ([2], INT64)})


def command(xpusim, proto, arguments, name="estimate"):
    onnx.save(proto, "m.onnx")
    return xpusim(name, "m.onnx", *arguments.split(), "--json", "-")


@pytest.mark.parametrize(
    ("proto", "arguments", "shapes"),
    [
        (DECODER, "--dim b=2 --dim seq=1 --dim past=5", [[2, 1], [2, 2, 5, 4], [2, 6]]),
        (DECODER, "--dim batch=2 --dim seq=3 --dim past=0", [[2, 3], [2, 2, 0, 4], [2, 1]]),
        (DECODER, "--shape ids=3x1 --shape past=3x2x7x4", [[3, 1], [3, 2, 7, 4], [3, 8]]),
        (DECODER, "--shape ids=1x4 --dim past=2 --shape mask=1x6", [[1, 4], [1, 2, 2, 4], [1, 6]]),
        (passing(x=[None, 3], z=[None]), "--dim batch=4", [[4, 3], [4]]),
        (passing(x=["?", 3]), "--dim batch=4", [[4, 3]]),
        (passing(x=[-1, 3]), "--dim batch=4", [[4, 3]]),
        (passing(x=["n"]), "--dim batch=4", [[4]]),
        (passing(x=["?", "?", "?"]), "--dim batch=1 --shape x=1x2x3", [[1, 2, 3]]),
        (passing(x=["p2o.Dim.0", "2*s"]), "--dim p2o.Dim.0=1 --dim 2*s=6", [[1, 6]]),
        (passing(x=None), "--shape x=2x3", [[2, 3]]),
        (passing(x=[]), "", [[]]),
        (passing(x=[1, 3], z=[1, 2], k=[1]), "--shape x=8x3", [[8, 3], [8, 2], [1]]),
        (convnet(), "--dim batch=8 --layout x=NHWC", [[8, 6, 6, 3]]),
    ],
)
def test_dimensions_are_worked_out(xpusim, proto, arguments, shapes):
    result = command(xpusim, proto, arguments, "run")
    assert (result.status, result.err) == (0, "")
    assert [each["shape"] for each in json.loads(result.out)["model"]["inputs"].values()] == shapes


@pytest.mark.parametrize(
    ("proto", "arguments", "cause"),
    [
        (DECODER, "", "Give --dim b=SIZE --dim seq=SIZE --dim past=SIZE, or"),
        (DECODER, "--shape ids=1x1", "open: 'past' is [b, 2, past, 4]; 'mask' is [b, past + 1]."),
        (DECODER, "--dim sqe=1", "no dimension 'sqe'. Did you mean 'seq'"),
        (DECODER, "--dim b=1 --dim batch=2", "The batch of m.onnx is 'b'"),
        (DECODER, "--dim b=2 --shape ids=3x1", "'ids' is [3, 1], but m.onnx takes [2, seq]"),
        (
            passing(x=["?", 3, "?"], z=[None, "n"]),
            "",
            "--shape x=SHAPE --dim batch=SIZE --dim n=SIZE",
        ),
        (passing(x=["batch size", 3]), "", "--dim 'batch size=SIZE'"),
        (passing(x=None), "", "'x' is of any shape. Give --shape x=SHAPE"),
        (passing(x=[3]), "--dim batch=2", "no dimension 'batch'"),
        (convnet(), "--shape x=1x3x6x7", "is [1, 3, 6, 7], but m.onnx takes [batch, 3, 6, 6]"),
        (convnet(), "--shape x=3x6x6", "is [3, 6, 6], but"),
        (convnet(), "--shape x=1x3x6x6:int32", "is int32, but the model takes float32"),
        (convnet(), "--shape image=1x3x6x6", "no input 'image'"),
        (convnet(), "--shape x=1x3x6x6 --layout x=NHWC", "is [1, 3, 6, 6] as NHWC, but"),
        (convnet(), "--layout z=NHWC", "'z', which is no input"),
        (convnet(), "--layout x=NCDHW", "is NCHW or NHWC"),
        (passing(x=[2, 3]), "--layout x=NHWC", "only rank 4 can be NHWC"),
        (convnet(), "--attr strides=2", "takes no --attr"),
        (convnet(), "--l3-plan good", "none, paddle or best"),
        (convnet(), "--precision int4", "w8a16 or w4a16"),
        (convnet(), "--layer-errors", "only with `run`"),
        (
            RESHAPE,
            "",
            "'to' decide a shape or a branch, so they are needed: give them with --input",
        ),
    ],
)
def test_it_is_refused(xpusim, proto, arguments, cause):
    result = command(xpusim, proto, arguments)
    assert (result.status, result.out) == (2, "")
    assert cause in result.err


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"x": np.ones((2, 6), int), "to": [3, 4]}, "'x' is int64, but the model takes float32"),
        ({"x": normal(2, 6), "to": [3.0, 4.0]}, "'to' is float64, but the model takes int64"),
        ({"x": normal(2, 6), "to": np.uint64([2**63, 1])}, "values that int64 cannot hold"),
        ({"x": normal(2, 6), "to": [[3], 4]}, "'to' is no array"),
        ({"image": normal(2, 6), "to": [3, 4]}, "lacks the input 'x'.*Names found: image, to"),
    ],
)
def test_arrays_that_do_not_suit_are_refused(inputs, cause):
    with pytest.raises(InvalidArgument, match=cause):
        runner.run(RESHAPE, inputs=inputs)


def test_values_decide_shapes_and_other_widths_are_converted():
    inputs = {"x": normal(2, 6).astype(np.float64), "to": np.int32([-1, 3])}
    result = runner.run(RESHAPE, inputs=inputs)
    assert_close(result.outputs["y"], normal(2, 6).reshape(4, 3))
    assert sum("was converted" in note for note in result.report.notes) == 2
    assert runner.estimate(RESHAPE, inputs=inputs).outputs["y"].shape == [4, 3]


@pytest.mark.parametrize("name", ["estimate", "run"])
def test_the_input_that_is_asked_for_is_enough(xpusim, name):
    assert "--input to=FILE.npy" in command(xpusim, RESHAPE, "", name).err
    np.save("to.npy", [4, 3])
    report = json.loads(command(xpusim, RESHAPE, "--input to=to.npy", name).out)
    assert report["outputs"]["y"]["shape"] == [4, 3]
    assert any("given for 'x'" in note for note in report["notes"]) == (name == "run")
    np.save("x.npy", normal(2, 6))
    assert "lacks the input 'to'" in command(xpusim, RESHAPE, "--input x=x.npy", name).err


def test_a_fixed_batch_is_not_shown_as_open(xpusim):
    assert (
        "'ids' is [1, seq]. Give --dim seq=SIZE,"
        in command(xpusim, passing(ids=[1, "seq"]), "").err
    )


def test_a_shape_from_an_invented_mask_is_noted():
    nodes = [
        node("ReduceSum", ["mask"], ["length"], keepdims=0),
        node("Range", ["zero", "length", "one"], ["y"]),
    ]
    report = runner.estimate(model(nodes, {"mask": ([1, 5], INT64)}, {"zero": 0, "one": 1}))
    assert report.outputs["y"].shape == [5]
    assert "invented for the input 'mask'" in report.notes[0]


@pytest.mark.parametrize("device", ["kunlun-r200", "a100-sxm4-80g", "xeon-8380"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_fixed_batch_gives_way_in_either_layout(device, layout):
    x = normal(8, 3, 6, 6)
    given = {"x": x.transpose(0, 2, 3, 1) if layout == "NHWC" else x}
    result = runner.run(convnet(), device, inputs=given, layouts={"x": layout}, precision="float32")
    assert_close(result.outputs["y"], reference(convnet(8), x=x))
    assert result.report.findings == []
    assert any("exported for a batch of 1" in note for note in result.report.notes)


def test_a_graph_that_fixes_its_batch_says_so():
    proto = model([node("Reshape", ["x", "to"], ["y"], "flat")], {"x": [1, 2, 3]}, {"to": [1, 6]})
    with pytest.raises(InvalidArgument, match=r"Node 'flat'.*exported for a batch of 1"):
        runner.estimate(proto, dims={"batch": 8})


def test_invented_inputs_follow_the_seed_and_only_a_run_notes_them(xpusim):
    first, again, other = (runner.run(convnet(), seed=seed).outputs["y"] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()
    ran, estimated = (
        json.loads(command(xpusim, convnet(), "--seed 3", name).out) for name in ("run", "estimate")
    )
    ran["notes"].remove("No values were given for 'x', so they are invented from the seed, 3.")
    assert ran == estimated


def test_progress_starts_before_the_weights_load_and_reaches_the_end():
    calls = []
    runner.run(passing(a=[1], b=[1]), progress=lambda *steps: calls.append(steps))
    assert calls == [(0, 2), (1, 2), (2, 2)]


@pytest.mark.parametrize(("is_terminal", "text"), [(False, "0 of 7 nodes"), (True, "0/7")])
def test_progress_is_shown_during_one_long_step(monkeypatch, is_terminal, text):
    seen = threading.Event()

    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

        def flush(self):
            if text in self.getvalue():
                seen.set()

    monkeypatch.setattr(sys, "stderr", Stream())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    with progress.shown("nodes") as update:
        update(0, 7)
        assert seen.wait(60)


def test_many_like_assumptions_do_not_hide_the_users_own(xpusim):
    nodes = [node("NonZero", ["x"], [f"at{i}"], name=f"pick{i}") for i in range(15)]
    nodes += [node("Neg", ["n"], ["length"]), node("Range", ["zero", "length", "one"], ["y"])]
    outputs = ["y", *(f"at{i}" for i in range(15))]
    inputs = {"x": [4], "n": ([], INT64)}
    onnx.save(model(nodes, inputs, {"zero": 0, "one": 1}, outputs=outputs), "m.onnx")
    shown = xpusim("estimate", "m.onnx", "--assume", "length=7").out
    assert "'length' is 7, as --assume says" in shown
    assert "For 'pick0'" in shown
    assert "more; --json has all" in shown


def test_the_page_marks_a_layers_name_that_it_shortens(xpusim, visit):
    relu = node("Relu", ["x"], ["y"], name="/backbone/stages/features/7/Activation")
    onnx.save(model([relu], {"x": [64, 64]}), "m.onnx")
    xpusim("estimate", "m.onnx", "--html", "m.html")
    labels = visit(Path("m.html").read_text(encoding="utf-8")).locator("#roofline text")
    assert any(re.search("….*Activation", each) for each in labels.all_text_contents())
