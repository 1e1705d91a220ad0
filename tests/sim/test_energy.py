"""Joules and the power limit, against figures worked out by hand."""

import pytest

from xpusim import devices, kernels, reports
from xpusim.configs import SpecError, load_spec
from xpusim.configs.energy import energy_figures, power_shares
from xpusim.kernels import tiles as tl
from xpusim.sim.costs.power import PowerModel

FREE = dict.fromkeys(("idle", "active", "vector_cycle", "matrix_cycle", "gm_byte", "chip_byte"), 0)


def report_of(device, work, **overrides):
    ctx = devices.create(load_spec(device, overrides), values=False, checks="off")
    work(ctx)
    return reports.summarize(ctx)


def product(ctx, size=4096):
    x = ctx.empty((size, size), "float32" if ctx.spec.kind == "cpu" else "float16")
    kernels.call(ctx, "matmul", x, x)


def addition(ctx):
    kernels.call(ctx, "add", *(ctx.empty((2**26,), "float32") for _ in "xy"))


def small_products(ctx):
    for _ in range(5):
        product(ctx, 1024)


def only(**figures):
    return {f"energy.{key}": value for key, value in (FREE | figures).items()} | {"power": None}


def test_bytes_and_the_idle_draw_add_up():
    report = report_of("kunlun-r200", addition, **only(gm_byte="100 pJ", idle="40 W"))
    moved, idle = 3 * 2**28 * 100e-12, 40 * report.latency_us * 1e-6
    assert report.energy.parts == pytest.approx({"gm": moved, "idle": idle})
    assert report.energy.joules == pytest.approx(moved + idle)
    assert report.launches[0].joules == pytest.approx(moved + idle)


def test_operations_cost_their_cycles_at_the_peak_rate():
    # An A100's SM does 1,024 float16 products a cycle.
    report = report_of("a100-sxm4-80g", product, **only(matrix_cycle="2 nJ"))
    assert report.energy.joules == pytest.approx(4096**3 / 1024 * 2e-9)


@pytest.mark.parametrize(
    ("joules", "on_chip", "memory", "seconds"),
    [
        (100, 1, 0, 1),  # within the limit
        (400, 1, 0, 2),  # half the clock halves the joules, and doubles the time
        (3200, 1, 0, 8),  # at the lowest voltage a quarter of them is left
        (200, 0.5, 1, 1),  # half the clock still keeps up with the memory
        (800, 0.5, 1, 2),
    ],
)
def test_the_limit_lowers_the_clock_and_the_voltage(joules, on_chip, memory, seconds):
    model = PowerModel(headroom=100, voltage_exponent=1, voltage_floor=0.25, **FREE)
    assert model.limited_seconds(joules, 1, on_chip, memory) == pytest.approx(seconds)


@pytest.mark.parametrize("device", ["h100-sxm", "l4", "kunlun-p800", "xeon-8380"])
@pytest.mark.parametrize("work", [product, small_products, addition])
def test_a_lower_limit_slows_a_job_and_is_never_passed(device, work):
    limits = [load_spec(device).power * share for share in (1, 0.7, 0.5, 0.3)]
    runs = [report_of(device, work, power=limit) for limit in limits]
    times = [run.latency_us for run in runs]
    assert times == sorted(times)
    assert times[-1] > 1.5 * times[0]
    for run, limit in zip(runs, limits, strict=True):
        assert run.energy.joules / (run.latency_us * 1e-6) <= limit * 1.00001


def test_a_product_suffers_more_from_a_limit_than_a_pass_over_memory():
    slowdowns = [
        report_of("h100-sxm", work, power=450).latency_us / report_of("h100-sxm", work).latency_us
        for work in (product, addition)
    ]
    assert slowdowns[0] > 1.2
    assert slowdowns[1] < 1.02


def test_overlapping_launches_share_the_limit_and_the_idle_draw():
    def both(ctx):
        for work in (product, addition):
            with ctx.on(ctx.stream(work.__name__)):
                work(ctx)

    report = report_of("h100-sxm", both, power=250)
    first, second = report.launches
    assert second.start_us < first.end_us
    assert 240 < report.energy.watts <= 250.001
    assert first.joules + second.joules == pytest.approx(report.energy.joules, rel=1e-3)


def test_a_tile_kernel_is_held_to_the_limit():
    @tl.kernel
    def double(x):
        at = tl.program_id(0) * 4096 + tl.arange(0, 4096)
        x[at] = x[at] * 2

    def work(ctx):
        double[512](ctx, ctx.empty((512 * 4096,), "float32"))

    free, held = (report_of("t4", work, power=watts) for watts in (70, 22))
    assert held.latency_us > 2 * free.latency_us
    assert 21 < held.energy.watts <= 22.001


def test_energies_belong_to_the_chip_and_not_to_its_limit(tmp_path):
    (file := tmp_path / "capped.toml").write_text('extends = "h100-sxm"\npower = "350 W"\n')
    usual = load_spec("h100-sxm").energy
    assert load_spec(file).energy == usual
    assert load_spec("h100-sxm", {"power": 350, "gm.bandwidth": "9 TB/s"}).energy == usual
    with pytest.raises(SpecError, match=r"90 W leaves nothing for work.* 94 W when idle"):
        load_spec("kunlun-p800", {"power": 90})


def test_the_earlier_throttle_keys_set_the_same_model(tmp_path):
    (file := tmp_path / "old.toml").write_text(
        'extends = "t4"\n[throttle]\nfma_watts = 2\ntensor_watts = 1.5\nexponent = 0.5\n'
        'onset = "1 ms"\n'
    )
    energy = load_spec(file).energy
    assert (energy.vector_cycle, energy.matrix_cycle, energy.voltage_exponent) == (2e-9, 1.5e-9, 1)


@pytest.mark.parametrize(
    ("device", "basis"),
    [("h100-sxm", "extrapolated"), ("kunlun-p800", "assumed"), ("xeon-phi-7250", "assumed")],
)
def test_only_a_gpus_energy_rests_on_a_fit(device, basis):
    assert report_of(device, product).energy.basis == basis


@pytest.mark.parametrize(("products", "basis"), [(0, "assumed"), (20, "extrapolated")])
def test_bytes_sent_to_other_cards_take_an_assumed_energy(products, basis):
    spec = load_spec("h100-sxm", {"energy.gm_byte": "100 pJ", "power": None})
    system = devices.create(spec, cards=2, values=False, checks="off")

    def rank(comm):
        for _ in range(products):
            product(comm.ctx)
        comm.all_gather(comm.ctx.empty((2**24,), "uint8"), comm.ctx.empty((2, 2**24), "uint8"))

    devices.on_each_card(system.cards, rank)
    energy = reports.summarize(system).energy
    assert energy.parts["nvlink"] == pytest.approx(2 * 2**24 * 100e-12)
    assert energy.basis == basis


def test_capped_tensor_cores_draw_for_their_work_alone():
    capped, uncapped = (
        energy_figures(load_spec("rtx3090", {"sm.tensor_cap": cap}), power_shares("gpu"))
        for cap in (0.5, 1)
    )
    assert capped["matrix_cycle"] == pytest.approx(uncapped["matrix_cycle"] / 2)
