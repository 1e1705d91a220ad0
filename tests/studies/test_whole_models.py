"""Whole models against their published latencies, and a model that is run many times."""

import csv

import numpy as np
import onnxruntime

from xpusim import runner
from xpusim.studies.architectures import build

SAMPLE = {
    ("rtx3090", "resnet18"),
    ("rtx3090", "vgg19"),
    ("rtx3090", "vit_small_patch16_224"),
    ("v100-pcie", "bert_large"),
}


def test_a_sample_of_gpu_rows_is_within_the_target(shared, xpusim, tmp_path):
    header, *lines = (shared / "measurements" / "models.csv").read_text().splitlines()
    chosen = [line for line in lines if tuple(line.split(",")[1:4:2]) in SAMPLE]
    (tmp_path / "some.csv").write_text("\n".join([header, *chosen]))
    assert xpusim("validate", "some.csv", "--predictions", "out").status == 0
    rows = list(csv.DictReader((tmp_path / "out" / "some.csv").read_text().splitlines()))
    errors = [abs(float(row["predicted_us"]) / float(row["latency_us"]) - 1) for row in rows]
    assert len(errors) == 10
    assert max(errors) < 0.15


def test_calibrate_refuses_models(xpusim, tmp_path):
    (tmp_path / "m.csv").write_text(
        "source,device,dtype,model,batch,image_size_or_seq,latency_us\n"
        + "timm,t4,float32,resnet18,1,224,900\n" * 30
    )
    outcome = xpusim("calibrate", "m.csv")
    assert (outcome.status, "whole models" in outcome.err) == (2, True)


def test_a_prepared_model_follows_new_values_and_new_shapes():
    proto = build("resnet18", "batch", 32, seed=1)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    model = runner.Model(proto, "kunlun-r200", precision="float32", what_if=False)
    for seed, batch in enumerate((1, 1, 2)):
        inputs = {"input": np.random.default_rng(seed).random((batch, 3, 32, 32), np.float32)}
        (got,), (expected,) = model.run(inputs).outputs.values(), session.run(None, inputs)
        np.testing.assert_allclose(got, expected, atol=1e-5 * np.abs(expected).max())


def test_compiled_cpu_models_are_near_their_measurements(shared, xpusim, tmp_path):
    header, *lines = (shared / "measurements" / "models.csv").read_text().splitlines()
    models = ("resnet18", "mobilenetv2_100", "vgg16", "vit_small_patch16_224")
    chosen = [line for line in lines if "i9-10940x" in line and line.split(",")[3] in models]
    (tmp_path / "some.csv").write_text("\n".join([header, *chosen]))
    assert xpusim("validate", "some.csv", "--predictions", "out").status == 0
    rows = list(csv.DictReader((tmp_path / "out" / "some.csv").read_text().splitlines()))
    assert len(rows) == 5
    for row in rows:
        assert 0.65 < float(row["predicted_us"]) / float(row["latency_us"]) < 1.35
