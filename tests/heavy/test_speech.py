"""Published text-to-speech models, whose lengths their own activations decide."""

import numpy as np
import onnx
import pytest

from xpusim import runner

pytestmark = pytest.mark.heavy

SPECTRUM = "/decoder/decoder/generator/STFT_output_0"


def download_voices(folder):
    from huggingface_hub import hf_hub_download

    for name, repository, file in (
        ("piper", "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        ("kokoro", "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    ):
        model = onnx.load(hf_hub_download(repository, file, local_dir=folder))
        if name == "kokoro":
            model.graph.output.add(name=SPECTRUM)
        onnx.save(model, folder / f"{name}.onnx")


@pytest.fixture
def folder(cached):
    return cached("voices", download_voices, "huggingface_hub")


def test_piper_without_its_noise(folder, device, simulate, onnx_runtime, assert_close):
    inputs = {
        "input": np.random.default_rng(0).integers(1, 100, (1, 24)),
        "input_lengths": np.int64([24]),
        "scales": np.float32([0, 1, 0]),
    }
    path = folder / "piper.onnx"
    assert_close(simulate(path, device, inputs), onnx_runtime(path, inputs), 2e-4)


def test_kokoro_on_each_side_of_its_phases(folder, device, simulate, onnx_runtime, assert_close):
    """It takes the phases of real numbers, where the sign of a rounding error is worth 2 pi."""
    generator, path = np.random.default_rng(0), folder / "kokoro.onnx"
    inputs = {
        "input_ids": generator.integers(1, 100, (1, 10)),
        "style": generator.standard_normal((1, 256), np.float32) / 10,
        "speed": np.float32([1]),
    }
    wanted, whole = onnx_runtime(path, inputs), simulate(path, device, inputs)
    assert whole["waveform"].shape == wanted["waveform"].shape
    assert_close({SPECTRUM: whole[SPECTRUM]}, {SPECTRUM: wanted[SPECTRUM]}, 2e-3)
    options = {"cut_from": [SPECTRUM], "cut_to": ["waveform"], "precision": "float32"}
    rest = runner.run(path, device, inputs=inputs | {SPECTRUM: wanted[SPECTRUM]}, **options)
    assert_close(rest.outputs, {"waveform": wanted["waveform"]})
