"""A bad model exits 2 with its cause, no traceback, and every file as it was."""

import random
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from small_models import convnet, dense, external, graph, model, node, normal

from xpusim import runner
from xpusim.configs import XpusimError

W = normal(32, 24)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def refused(xpusim):
    def check(cause, *arguments, commands=("run", "estimate")):
        before = contents()
        for command in commands:
            files = ("--json", "report.json", *("--output", "out.npz") * (command == "run"))
            result = xpusim(command, *files, *arguments)
            assert (result.status, result.out) == (2, "")
            assert cause in result.err
            assert "Traceback" not in result.err
            assert contents() == before
        return result.err

    return check


def chain(*links, **options):
    nodes = [node("Relu", [source], [result], f"to_{result}") for source, result in links]
    return model(nodes, {"x": [2]}, **options)


def stored(dims, data_type=TensorProto.FLOAT, **fields):
    weight = TensorProto(name="w", dims=dims, data_type=data_type, **fields)
    return model([node("Add", ["x", "w"], ["y"])], {"x": ([1], data_type)}, {"w": weight})


def one(op, *weights, **attrs):
    named = {f"w{i}": np.asarray(weight) for i, weight in enumerate(weights)}
    return model([node(op, ["x", *named], ["y"], "n", **attrs)], {"x": [2, 3]}, named)


def recursive():
    opsets = [helper.make_opsetid("own", 1)]
    call = node("F", ["x"], ["y"], domain="own")
    function = helper.make_function("own", "F", ["x"], ["y"], [call], opsets)
    return model([call], {"x": [2]}, functions=[function])


MODELS = {
    "cycle: 'to_a' -> 'to_b' -> 'to_a'": chain("ba", "ab", "by"),
    "cycle: 'to_y' -> 'to_y'": chain("yy"),
    "Node 'to_y' reads 'q', which is no input": chain("qy"),
    "'y' is defined twice": chain("xy", "xy"),
    "'x' is defined twice": chain("xx", "xy"),
    "No node makes the output 'y'": chain("xz"),
    "it has no outputs": chain("xy", outputs=[]),
    "opset 6, and 7 to": chain("xy", opset=6),
    "upgrade the onnx package": chain("xy", opset=999),
    "needs 12 bytes, but 8 are stored": stored([3], raw_data=bytes(8)),
    "needs 4,000 bytes, but 2,000 are stored": stored([1000], raw_data=bytes(2000)),
    "needs 4,000 bytes, but 3,996 are stored": stored([1000], float_data=[0] * 999),
    "float32[3] does not hold that many values": stored([3], float_data=[0, 0]),
    "impossible shape [-1, 2]": stored([-1, 2]),
    "impossible shape [1099511627776, 1099511627776]": stored([2**40, 2**40]),
    "has the type string": stored([1], TensorProto.STRING, string_data=[b"a"]),
    "Node 'conv' (Conv of 'x' float32[1, 3, 6, 6], 'filter' float32[2, 4, 3": convnet(channels=4),
    "not [-1, 1]": convnet(strides=[-1, 1]),
    "Unrecognized attribute: stride": convnet(stride=[1, 1]),
    "too large for 64-bit addresses": convnet(batch=2**62),
    "6 elements, so it cannot become [4, -1]": one("Reshape", [4, -1]),
    "do not broadcast": one("Add", normal(4)),
    "no axis 2 in a tensor of rank 2": one("Softmax", axis=2),
    "must not be recursive": recursive(),
}
FILES = {
    "is empty, truncated or not an ONNX model": b"",
    "is truncated, damaged or not an ONNX file": b"<!DOCTYPE html><html>Not found</html>",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
    "PyTorch checkpoint": b"PK\x03\x04" + bytes(99),
} | {cause: proto.SerializeToString() for cause, proto in MODELS.items()}


@pytest.mark.parametrize("cause", FILES)
def test_it_is_refused(refused, cause):
    Path("m.onnx").write_bytes(FILES[cause])
    refused(cause, "m.onnx")


@pytest.mark.parametrize(
    "proto",
    [
        stored([2000], TensorProto.INT64, int64_data=[1] * 1999),
        stored([2000], TensorProto.INT32, float_data=[1] * 2000),
    ],
)
def test_a_long_list_of_the_wrong_size_or_type_is_refused_once_it_is_read(refused, proto):
    onnx.save(proto, "m.onnx")
    refused("does not hold that many values", "m.onnx", commands=["run"])


def test_what_is_no_model_file_is_refused(refused):
    Path("folder.onnx").mkdir()
    Path("old.pdmodel").write_bytes(b"\n\x05")
    refused("folder.onnx is a folder", "folder.onnx")
    refused("Cannot read absent.onnx", "absent.onnx")
    refused("old.pdmodel is truncated", "old.pdmodel")
    refused("name old.pdmodel", "old.pdiparams")
    refused("name m.json", "m.pdiparams")


@pytest.mark.parametrize("name", ["m.safetensors", "m.onnx"])
def test_weights_without_a_graph_are_named_as_that(refused, name):
    header = b'{"w":{"dtype":"F32","shape":[32,24],"data_offsets":[0,3072]}}'
    Path(name).write_bytes(len(header).to_bytes(8, "little") + header + W.tobytes())
    assert "Export the model to ONNX" in refused(f"{name} is a safetensors file", name)


def test_unsupported_operators_are_all_listed_before_anything_else(refused):
    branch = graph([node("ImageDecoder", ["x"], ["d"], "hidden")], outputs=["d"])
    nodes = [
        node("Frob", ["x"], ["a"], "first"),
        node("Frob", ["a"], ["b"]),
        node("Relu", ["b"], ["c"], domain="com.vendor"),
        node("If", ["c"], ["y"], then_branch=branch, else_branch=branch),
    ]
    onnx.save(model(nodes, {"x": ["n"]}), "m.onnx")
    error = refused("Frob: 2 nodes, such as 'first'", "m.onnx")
    assert "ImageDecoder: 2 nodes, such as 'hidden'" in error
    assert "com.vendor.Relu: 1 node, such as 'Relu_2'" in error


def test_a_file_cut_at_any_byte_is_refused_or_still_whole(tmp_path):
    proto, x = convnet(), {"x": normal(1, 3, 6, 6)}
    proto.opset_import.insert(0, helper.make_opsetid("unused", 1))
    needed = proto.ByteSize()
    proto.metadata_props.add(key="author", value="nobody")
    data, path, whole = proto.SerializeToString(), tmp_path / "m.onnx", {}
    for length in range(len(data) + 1):
        path.write_bytes(data[:length])
        try:
            whole[length] = runner.run(path, inputs=x).outputs["y"]
        except XpusimError as error:
            whole[length] = str(error)
    np.testing.assert_array_equal(whole.pop(needed), whole.pop(len(data)))
    assert all("truncated" in message for message in whole.values())


def test_flipped_bits_never_give_a_traceback(tmp_path):
    proto, path, chance = convnet(), tmp_path / "m.onnx", random.Random(0)
    data = proto.SerializeToString()
    weights = data.index(proto.graph.initializer[-1].raw_data)
    places = [*range(weights), *range(weights + 4 * 18 * 15, len(data))]
    estimated = 0
    for place in chance.sample(places, 250):
        flipped = bytearray(data)
        flipped[place] ^= 1 << chance.randrange(8)
        path.write_bytes(flipped)
        with suppress(XpusimError):
            estimated += bool(runner.estimate(path, what_if=False).to_json())
    assert 0 < estimated < 250


@pytest.mark.parametrize(
    "location", ["../w.bin", "sub/../../w.bin", "link", "up/w.bin", "absolute"]
)
@pytest.mark.parametrize("holder", ["initializer", "untaken branch"])
def test_external_data_outside_the_folder_is_refused(refused, location, holder):
    Path("home/sub").mkdir(parents=True)
    W.tofile("w.bin")
    Path("home/link").symlink_to("../w.bin")
    Path("home/up").symlink_to("..")
    location = str(Path("w.bin").resolve()) if location == "absolute" else location
    proto = dense(weight := external("w", W.shape, location))
    if holder != "initializer":
        taken, other = (
            graph([node("Constant", [], ["c"], value=tensor)], outputs=["c"])
            for tensor in (numpy_helper.from_array(W), weight)
        )
        choice = node("If", ["yes"], ["y"], then_branch=taken, else_branch=other)
        proto = model([choice], weights={"yes": True})
    onnx.save(proto, "home/m.onnx")
    refused(f"'{location}', which is outside the model's folder", "home/m.onnx")


@pytest.mark.parametrize(
    ("location", "entries", "cause"),
    [
        (
            "w.bin",
            {"offset": 4},
            "w.bin is truncated: it has 3,072 bytes, and the model needs 3,076",
        ),
        ("w.bin", {"length": 8}, "needs 3,072 bytes, but 8 are stored"),
        ("w.bin", {"offset": -4}, "its place is given as"),
        ("w.bin", {"offset": "9" * 5000}, "its place is given as"),
        ("absent.bin", {}, "absent.bin, which is not there"),
        ("loop", {}, "loop, which is not there"),
        ("w" * 300, {}, "which is not there"),
        ("w\0", {}, "not relative to it"),
    ],
    ids=range(8),
)
def test_external_data_that_cannot_be_read_is_refused(refused, location, entries, cause):
    W.tofile("w.bin")
    Path("loop").symlink_to("loop")
    Path("m.onnx").write_bytes(
        dense(external("w", W.shape, location, **entries)).SerializeToString()
    )
    refused(cause, "m.onnx", commands=["run"])


@pytest.mark.parametrize("option", ["--output", "--json", "--csv"])
@pytest.mark.parametrize("destination", ["m.onnx", "sub/w.bin", "link"])
def test_the_model_and_its_data_are_never_overwritten(refused, option, destination):
    Path("sub").mkdir()
    W.tofile("sub/w.bin")
    Path("link").symlink_to("sub/w.bin")
    onnx.save(dense(external("w", W.shape, "sub/w.bin")), "m.onnx")
    refused("would overwrite an input", "m.onnx", option, destination, commands=["run"])


def test_a_run_too_large_for_the_host_is_refused_before_its_weights_are_sought(
    xpusim, refused, monkeypatch
):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**29))
    onnx.save(dense(external("w", [2**14, 2**14], "absent.bin")), "m.onnx")
    assert "512 MiB is available" in refused("Use `xpusim estimate`", "m.onnx", commands=["run"])
    assert xpusim("estimate", "m.onnx").status == 0
