"""The ways in which an ONNX file can hold its weights and order and name its nodes."""

import json
import mmap
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from small_models import (
    assert_close,
    convnet,
    dense,
    external,
    graph,
    model,
    node,
    normal,
    reference,
)

from xpusim import runner
from xpusim.devices import InvalidArgument

X, W = normal(2, 32), normal(32, 24)


def run(source, x=X):
    result = runner.run(source, "xeon-8380", inputs={"x": x}, what_if=False)
    assert result.report.findings == []
    return result


def layers(result):
    return [layer.name for layer in result.report.model.layers]


def constant(name, array):
    return node("Constant", [], [name], value=numpy_helper.from_array(array))


def function(*nodes, opset=17):
    return helper.make_function("own", "F", ["a"], ["b"], nodes, [helper.make_opsetid("", opset)])


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("count", [3, 1500])
@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "float16", "int8", "uint8", "int32", "int64", "bool"]
)
def test_each_field_that_holds_values(dtype, count, raw):
    values = (normal(count) * 30).astype(int).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    weight = helper.make_tensor("w", code, [count], values.tobytes() if raw else values, raw)
    assert weight.HasField("raw_data") == raw
    proto = model([node("Concat", ["x", "w"], ["y"], axis=0)], {"x": ([1], code)}, {"w": weight})
    got = run(proto, values[:1]).outputs["y"]
    np.testing.assert_array_equal(got, np.r_[values[:1], values], strict=True)


def test_weights_in_constant_nodes():
    proto = model([constant("w", W), node("MatMul", ["x", "w"], ["y"])], {"x": [2, 32]})
    assert_close(run(proto).outputs["y"], X @ W)


@pytest.mark.parametrize("condition", [True, False])
def test_weights_in_branches_whose_names_are_used_again_outside(condition):
    first = graph([node("MatMul", ["x", "w"], ["t"])], weights={"w": W}, outputs=["t"])
    second = graph([constant("w", -W), node("MatMul", ["x", "w"], ["y"])])
    nodes = [
        node("If", ["c"], ["t"], then_branch=first, else_branch=second),
        node("Relu", ["t"], ["y"]),
    ]
    got = run(model(nodes, {"x": [2, 32]}, {"c": condition})).outputs["y"]
    assert_close(got, np.maximum(X @ W if condition else X @ -W, 0))


@pytest.mark.parametrize("opset", [15, 17])
def test_weights_in_a_function_that_is_called_twice(opset):
    square = normal(32, 32)
    inner = function(constant("w", square), node("MatMul", ["a", "w"], ["b"], "fc"), opset=opset)
    nodes = [node("F", ["x"], ["t"], domain="own"), node("F", ["t"], ["y"], domain="own")]
    result = run(model(nodes, {"x": [2, 32]}, functions=[inner]))
    assert_close(result.outputs["y"], X @ square @ square)
    assert len(layers(result)) == 2


def test_a_function_keeps_the_meaning_of_its_own_opset_or_is_refused():
    inner = function(node("Softmax", ["a"], ["b"]), opset=11)
    proto = model([node("F", ["x"], ["y"], domain="own")], {"x": [2, 32]}, functions=[inner])
    with pytest.raises(InvalidArgument, match="Softmax differs in opsets 11 and 17"):
        run(proto)


@pytest.mark.parametrize("location", ["w.bin", "./w.bin", "sub/w.bin", "sub/../w.bin"])
@pytest.mark.parametrize("entries", [{"offset": 7}, {"offset": 4096, "length": W.nbytes}])
def test_external_data_at_an_offset(location, entries):
    Path("home/sub").mkdir(parents=True)
    Path("home", location).write_bytes(b"\xff" * entries["offset"] + W.tobytes() + b"\xff" * 5)
    onnx.save(dense(external("w", W.shape, location, **entries)), "home/m.onnx")
    assert_close(run("home/m.onnx").outputs["y"], X @ W)


def test_a_hubs_folder_of_links():
    for folder in ("blobs", "snapshots/main"):
        Path(folder).mkdir(parents=True)
    Path("blobs/a1").write_bytes(dense(external("w", W.shape, "m.data")).SerializeToString())
    W.tofile("blobs/b2")
    Path("snapshots/main/m.onnx").symlink_to("../../blobs/a1")
    Path("snapshots/main/m.data").symlink_to("../../blobs/b2")
    assert_close(run("snapshots/main/m.onnx").outputs["y"], X @ W)


def test_more_external_files_than_can_be_open_at_once():
    resource = pytest.importorskip("resource")
    names = [f"w{i}" for i in range(150)]
    for i, name in enumerate(names):
        np.float32(i).tofile(name)
    weights = {name: external(name, [1], name) for name in names}
    onnx.save(model([node("Concat", ["x", *names], ["y"], axis=0)], {"x": [1]}, weights), "m.onnx")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, limits[1]))
    try:
        got = run("m.onnx", np.float32([-1])).outputs["y"]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    np.testing.assert_array_equal(got, np.arange(-1, 150))


def test_nodes_in_any_order():
    proto, x = convnet(), normal(1, 3, 6, 6)
    wanted = reference(proto, x=x)
    proto.graph.node.reverse()
    assert_close(run(proto, x).outputs["y"], wanted)


def test_every_layer_gets_a_name_of_its_own():
    names = ["a", "a", "a#2", "", "Sin_3", "x"]
    tensors = ["x", *"pqrst", "y"]
    nodes = [node("Sin", [tensors[i]], [tensors[i + 1]], name) for i, name in enumerate(names)]
    assert layers(run(model(nodes, {"x": [2, 32]}))) == [
        "a",
        "a#2",
        "a#2#2",
        "Sin_3",
        "Sin_3#2",
        "x",
    ]


def test_a_node_named_after_an_input_does_not_rename_it():
    result = run(model([node("Identity", ["x"], ["y"], "x")], {"x": [2, 32]}))
    assert list(result.report.model.inputs) == ["x"]


def test_names_that_are_not_utf8(xpusim):
    nodes = [node("MatMul", ["in@@", "w@@"], ["out@@"], "fc@@")]
    proto = model(nodes, {"in@@": ["n@@", 32]}, {"w@@": W.round()}, ["out@@"])
    data = proto.SerializeToString()
    for name in (b"in", b"w", b"out", b"fc", b"n"):
        data = data.replace(name + b"@@", name + b"\xb2\xe3")
    Path("m.onnx").write_bytes(data)
    files = ("--json", "r.json", "--csv", "r.csv", "--output", "o.npz")
    assert xpusim("run", "m.onnx", "--dim", r"n\xb2\xe3=2", *files).status == 0
    assert json.loads(Path("r.json").read_text())["model"]["layers"][0]["name"] == r"fc\xb2\xe3"
    assert runner.load_arrays("o.npz")[r"out\xb2\xe3"].shape == (2, 24)


@pytest.mark.parametrize("device", ["kunlun-r200", "a100-sxm4-80g", "xeon-8380"])
def test_without_its_external_data_an_estimate_still_gives_the_runs_report(xpusim, device):
    onnx.save(convnet(), "m.onnx", save_as_external_data=True, location="data", size_threshold=0)
    np.savez("x.npz", x=normal(1, 3, 6, 6))
    arguments = ("m.onnx", "-d", device, "--inputs", "x.npz", "--json", "-")
    ran = xpusim("run", *arguments)
    Path("data").unlink()
    assert ran.status == 0
    assert xpusim("estimate", *arguments) == ran


def peak_bytes_of_estimate(path):
    tracemalloc.start()
    try:
        report = runner.estimate(path, "xeon-8380", what_if=False)
        return report, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_estimate_takes_a_shape_from_a_huge_file_and_nothing_else():
    side = 2**17
    with Path("data").open("wb") as file:
        file.seek(4 * side * side)
        file.write(np.int64([1, side]).tobytes())
    shape = external("shape", [2], "data", offset=4 * side * side)
    shape.data_type = onnx.TensorProto.INT64
    nodes = [node("Reshape", ["x", "shape"], ["t"]), node("MatMul", ["t", "w"], ["y"])]
    weights = {"w": external("w", [side, side], "data"), "shape": shape}
    onnx.save(model(nodes, {"x": [side]}, weights), "m.onnx")
    report, peak = peak_bytes_of_estimate("m.onnx")
    assert report.model.weight_bytes == 64 * 2**30
    assert peak < 20 * 2**20


def varint(number):
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def test_an_estimate_leaves_large_weights_in_the_models_own_file():
    """The file ends in a gibibyte of raw_data, which protobuf merges into the graph."""
    side, proto = 2**14, dense(W)
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_value = side
    del proto.graph.initializer[:]
    nbytes = 4 * side * side
    head = onnx.TensorProto(name="w", dims=[side, side], data_type=1).SerializeToString()
    head += b"\x4a" + varint(nbytes)
    for key in (b"\x2a", b"\x3a"):  # graph.initializer, then model.graph
        head = key + varint(len(head) + nbytes) + head
    with Path("m.onnx").open("wb") as file:
        file.truncate(file.write(proto.SerializeToString() + head) + nbytes)
    resource = pytest.importorskip("resource")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    report, peak = peak_bytes_of_estimate("m.onnx")
    assert report.model.weight_bytes == nbytes
    assert peak < 20 * 2**20
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.2 * before


def test_a_file_too_large_for_a_writable_map_is_still_read(monkeypatch):
    real = mmap.mmap

    def strict(*arguments, access):
        if access == mmap.ACCESS_COPY:
            raise OSError(12, "Cannot allocate memory")
        return real(*arguments, access=access)

    monkeypatch.setattr(mmap, "mmap", strict)
    onnx.save(dense(W), "m.onnx")
    assert_close(run("m.onnx").outputs["y"], X @ W)
