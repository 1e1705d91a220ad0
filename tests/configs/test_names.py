"""Devices by the names that people type and that drivers print."""

from pathlib import Path

import pytest

from xpusim.configs import SpecError, builtin_names, load_spec
from xpusim.configs.files import builtin_id, spec_beside

SPELLINGS = {
    "rtx4090": ["RTX 4090", "rtx_4090", "4090", "GeForce RTX™ 4090 24GB", "ＲＴＸ\u00a04090"],  # noqa: RUF001
    "rtx3090": ["NVIDIA GeForce RTX 3090"],
    "rtx2080ti": ["2080Ti", "GeForce RTX 2080 Ti"],
    "gtx1080ti": ["1080 Ti"],
    "kunlun-r200": ["kunlun_r200", "R200", "Kunlunxin R200", "KunlunR200", "昆仑芯R200"],
    "kunlun-p800": ["P800 OAM"],
    "t4": ["Tesla T4", "TeslaT4", "T4 16GB", "NVIDIA T4 Tensor Core GPU", "T4 PCIe"],
    "a10": ["A10", "NVIDIA A10"],
    "a40": ["NVIDIA A40"],
    "l4": ["NVIDIA L4"],
    "l40s": ["NVIDIA L40S", "L40 S"],
    "p4": ["Tesla P4"],
    "p100": ["Tesla P100-PCIE-16GB"],
    "v100-sxm2": ["Tesla V100-SXM2-16GB", "V100 SXM"],
    "v100-pcie": ["Tesla V100-PCIE-32GB"],
    "a100-sxm4-80g": ["NVIDIA A100-SXM4-80GB", "A100 SXM 80 GB", "a100sxm480g", "a100_80g_sxm"],
    "a100-sxm4-40g": ["A100-SXM4-40GB", "A100 SXM 40GB"],
    "a100-pcie-80g": ["NVIDIA A100 80GB PCIe"],
    "a100-pcie-40g": ["NVIDIA A100-PCIE-40GB", "A100 PCI-E 40G"],
    "h100-sxm": ["NVIDIA H100 80GB HBM3", "H100 SXM5", "h100_sxm"],
    "h100-pcie": ["NVIDIA H100 PCIe"],
    "h200-sxm": ["NVIDIA H200", "H200 SXM5", "H200 141GB HBM3e"],
    "b200-sxm": ["NVIDIA B200", "B200 SXM6", "B200 192GB"],
    "titan-x-maxwell": ["GeForce GTX TITAN X"],
    "titan-x-pascal": ["TITAN X (Pascal)"],
    "titan-xp": ["TITAN Xp"],
    "titan-rtx": ["TITAN RTX"],
    "quadro-rtx6000": ["Quadro RTX 6000"],
    "rtx-pro-6000": ["RTX PRO 6000", "NVIDIA RTX PRO 6000 Blackwell Server Edition"],
    "xeon-8380": ["Intel(R) Xeon(R) Platinum 8380 CPU @ 2.30GHz", "Xeon 8380"],
    "i9-10940x": ["Intel® Core™ i9-10940X", "10940X"],
}


@pytest.mark.parametrize("device", SPELLINGS)
def test_a_device_answers_to_its_usual_names(device):
    for name in SPELLINGS[device]:
        assert load_spec(name) is load_spec(device), name


def test_every_device_answers_to_its_description_and_to_other_separators():
    for device in builtin_names():
        spellings = [device.upper().replace("-", gap) for gap in ("_", " ", "")]
        for name in (*spellings, load_spec(device).description.partition(",")[0]):
            assert builtin_id(name) == device, name


@pytest.mark.parametrize(
    ("name", "candidates"),
    [
        ("A100", "a100-pcie-40g, a100-pcie-80g, a100-sxm4-40g, a100-sxm4-80g"),
        ("A100 80GB", "a100-pcie-80g, a100-sxm4-80g"),
        ("NVIDIA H100", "h100-pcie, h100-sxm"),
        ("v100", "v100-pcie, v100-sxm2"),
        ("Titan X", "titan-x-maxwell, titan-x-pascal"),
        ("RTX 6000", "quadro-rtx6000, rtx-pro-6000"),
    ],
)
def test_an_ambiguous_name_lists_its_candidates(name, candidates):
    with pytest.raises(SpecError, match=f"several devices; choose from: {candidates}\\.$"):
        load_spec(name)


@pytest.mark.parametrize(
    "name",
    [
        "A10G",
        "A4",
        "A1",
        "L40",
        "RTX 2080",
        "RTX 3090 Ti",
        "RTX 4090 D",
        "RTX 4090 Laptop GPU",
        "RTX A6000",
        "RTX 6000 Ada",
        "H100 NVL",
        "H20",
        "GH200",
        "V100S",
        "P40",
        "Titan",
        "NVIDIA",
        "80GB",
        "",
        "T4 0GB",
    ],
)
def test_another_card_is_not_taken_for_a_built_in_one(name):
    with pytest.raises(SpecError, match="unknown device"):
        load_spec(name)


@pytest.mark.parametrize(
    ("name", "variants"),
    [
        ("Tesla V100-SXM2-32GB", "v100-pcie, v100-sxm2"),
        ("V100-SXM3", "v100-pcie, v100-sxm2"),
        ("Tesla P100-SXM2-16GB", "p100"),
        ("A100-SXM2-80GB", "a100-pcie-40g, a100-pcie-80g, a100-sxm4-40g, a100-sxm4-80g"),
        ("H200 SXM4", "h200-sxm"),
        ("H100 NVL", "h100-pcie, h100-sxm"),
        ("R200-8F", "kunlun-r200"),
        ("RTX4090D", "rtx4090"),
        ("L40", "l40s"),
        ("kunlun", "kunlun-k200, kunlun-p800, kunlun-r200, kunlun-r300"),
        ("Kunlunxin K100", "kunlun-k200, kunlun-p800, kunlun-r200, kunlun-r300"),
        ("Xeon 6148", "xeon-8380, xeon-phi-7250"),
    ],
)
def test_a_variant_that_is_not_built_in_names_those_that_are(name, variants):
    with pytest.raises(SpecError, match=f"are built in: {variants}\\."):
        load_spec(name)


@pytest.mark.parametrize("name", ["K100", "A800", "H20", "P40", "MI300X"])
def test_a_card_that_is_only_spelt_alike_is_not_suggested(name):
    with pytest.raises(SpecError, match="`xpusim devices` lists") as error:
        load_spec(name)
    assert not [device for device in builtin_names() if device in str(error.value)]


@pytest.mark.parametrize("name", ["rtx4090.toml", "./rtx4090", "rtx/4090"])
def test_a_missing_file_is_not_taken_for_a_device(name):
    with pytest.raises(SpecError, match="there is no spec file"):
        load_spec(name)


def test_a_spec_extends_a_typed_name_and_takes_one_for_its_host(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('extends = "Tesla T4"\nhost.cpu = "Core i9-10940X"')
    spec = load_spec(path)
    assert (spec.sm.count, spec.host.cpu) == (40, "i9-10940x")
    assert load_spec(spec, {"host.cpu": "Xeon Phi 7250"}).host.cpu == "xeon-phi-7250"


@pytest.mark.parametrize("name", ["a100", "a30", "RTX 4090"])
def test_a_users_own_file_keeps_its_name(name, tmp_path, monkeypatch):
    (tmp_path / f"{name}.toml").write_text('extends = "t4"\nsm.count = 7')
    (tmp_path / "child.toml").write_text(f'extends = "{name}"')
    assert load_spec(tmp_path / "child.toml").sm.count == 7
    assert load_spec(spec_beside(name, tmp_path)).sm.count == 7
    monkeypatch.chdir(tmp_path)
    assert load_spec(name).sm.count == 7


def test_a_file_can_be_named_for_the_device_that_it_extends(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, count in (("t4", 40), ("a30", 56)):
        Path(f"{name}.toml").write_text(f'extends = "{name}"\nclock = "1 GHz"')
        spec = load_spec(f"{name}.toml")
        assert (spec.sm.count, spec.clock) == (count, 1e9)
    assert load_spec("t4").clock == 1.59e9


def test_commands_take_typed_names(xpusim):
    job = ("relu", "--shape", "x=64")
    assert xpusim("devices", "Tesla T4").out == xpusim("devices", "t4").out
    assert "kunlun-r200" in xpusim("estimate", *job, "-d", "R200").out
    swept = xpusim("sweep", *job, "-d", "RTX 4090", "-d", "Tesla T4")
    assert swept.status == 0
    assert "rtx4090" in swept.out
    refused = xpusim("estimate", *job, "-d", "H100")
    assert refused.status == 2
    assert "h100-pcie" in refused.err
