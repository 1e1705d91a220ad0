"""Models that Paddle writes, and published ones, against Paddle itself.

To compare with Paddle 2 too, name in PADDLE2_PYTHON an interpreter that has it.
"""

import numpy as np
import pytest
from paddle_exports import FORMATS, PUBLISHED, QUANTISED, VISION, differences, exporter

from xpusim import runner

pytestmark = pytest.mark.heavy


@pytest.fixture(params=FORMATS)
def kind(request):
    return request.param


@pytest.fixture
def exported(cached):
    return lambda name, kind: cached(f"paddle-{name}-{kind}", exporter(name, kind), "paddle")


@pytest.fixture
def check(device, record_property):
    def compare(kind, *folders):
        errors = {
            (folder.name, output): error
            for folder in folders
            for output, error in enumerate(differences(folder, kind, device))
        }
        record_property("error", f"{max(errors.values()):.1e}")
        assert not {key: error for key, error in errors.items() if not error <= 1e-4}

    return compare


@pytest.mark.parametrize("name", VISION)
def test_vision_model(name, kind, exported, check):
    check(kind, folder := exported(name, kind))
    first, second = np.load(folder / "outputs.npz")["arr_0"]
    assert np.abs(first - second).max() > 0.01 * np.abs(first).max(), "the input must matter"


@pytest.mark.parametrize(
    "name", ["encoder", "layers", "resizing", "tensors", "stored_types", "recogniser", "decoder"]
)
def test_layers(name, kind, exported, check):
    if kind == "pdmodel" and name in ("encoder", "layers", "tensors", "recogniser", "decoder"):
        pytest.skip("Paddle 3.3 cannot write it in the old format")
    check(kind, exported(name, kind))


def test_operators(kind, tmp_path_factory, check):
    pytest.importorskip("paddle")
    folder = tmp_path_factory.getbasetemp() / f"operators-{kind}"
    if not folder.exists():
        exporter("operators", kind)(folder)
    check(kind, *folder.iterdir())


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_model(name, exported, check):
    kind = "paddle2" if "paddle2" in FORMATS else "pdmodel"
    check(kind, exported("published", kind) / name)


@pytest.mark.skipif("paddle2" not in FORMATS, reason="PADDLE2_PYTHON is not set")
@pytest.mark.parametrize("form", QUANTISED)
def test_a_quantised_model_runs_in_int8(form, exported, check):
    folder = exported("quantised", "paddle2")
    check("paddle2", folder / form)
    floats, levels = (
        runner.estimate(each / "model.pdmodel", "t4", inputs=dict(np.load(each / "inputs.npz")))
        for each in (folder, folder / form)
    )
    assert sum(launch.name.endswith("_int8") for launch in levels.launches) == 4
    assert levels.memory["gm"].peak_bytes < 0.4 * floats.memory["gm"].peak_bytes
