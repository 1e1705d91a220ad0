"""A GPU built from a row of a devices.csv, against the built-in spec of the same card."""

import pytest

from xpusim.configs import load_spec
from xpusim.configs.loader import spec_from_values
from xpusim.studies.datasheets import values_from_table

HEADER = (
    "device,kind,name,architecture,compute_capability,sm_count,boost_clock_mhz,fp32_tflops,"
    "fp16_tensor_tflops,int8_tensor_tops,dram_gb,dram_gb_per_s,l2_mib,shared_mem_per_sm_kib"
)
ROWS = {
    "a10": "A10,ampere,8.6,72,1695,31.2,125,250,24,600,6,100",
    "a30": "A30,ampere,8,56,1440,10.3,165,330,24,933,24,164",
    "rtx5090": "GeForce RTX 5090,blackwell-sm120,12.0,170,2407,104.8,209.5,838,32,1792,96,100",
    "p100": "Tesla P100,unheard-of,6.0,56,1303,9.3,,,16,732,4,64",
}


@pytest.mark.parametrize("device", ROWS)
def test_what_no_column_gives_is_as_on_the_real_card(tmp_path, device):
    path = tmp_path / "devices.csv"
    path.write_text(f"{HEADER}\nnew,gpu,{ROWS[device]}\n")
    made, real = spec_from_values(values_from_table(path, "new"), "new"), load_spec(device)
    assert made.gm.size == pytest.approx(real.gm.size, rel=0.015)
    assert made.gm.technology == real.gm.technology
    for key in ("block_shared_limit", "shared_granule", "max_threads", "max_blocks", "tensor_cap"):
        assert getattr(made.sm, key) == getattr(real.sm, key), key
    assert made.sm.macs_per_cycle.float64 == real.sm.macs_per_cycle.float64
    assert made.sm.tensor_macs_per_cycle.float64 == real.sm.tensor_macs_per_cycle.float64


def test_a_row_of_peaks_alone_takes_its_sms_from_its_architecture(tmp_path):
    path = tmp_path / "devices.csv"
    path.write_text(
        "device,architecture,fp32_tflops,fp16_tensor_tflops,fp8_tensor_tflops,dram_gb,"
        "dram_gb_per_s,l2_mib\nnew,hopper,,835,1671,94,3900,50\n"
    )
    made = spec_from_values(values_from_table(path, "new"), "new")
    rates, cycles = made.sm.tensor_macs_per_cycle, made.sm.count * made.clock
    assert (made.compute_capability, made.gm.technology, made.gm.bandwidth) == (9, "hbm", 3900e9)
    assert 2 * cycles * rates.fp8 == pytest.approx(1671e12)
    assert 2 * cycles * rates.bfloat16 == pytest.approx(835e12)
    assert made.sm.macs_per_cycle.float32 == pytest.approx(128, rel=0.01)
