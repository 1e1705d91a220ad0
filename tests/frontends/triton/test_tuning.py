"""`do_bench` and the autotuner see simulated time."""

import pytest

from xpusim import runner

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
do_bench = pytest.importorskip("triton.testing").do_bench  # taken before any card is there

CONFIGS = [triton.Config({"BLOCK": size}) for size in (2**6, 2**14, 2**8)]


@triton.jit
def scale(x, out, factor, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.minimum(tl.load(x + i) * factor, 100.0))


def launch(kernel, x, out, factor, **options):
    kernel[lambda chosen: (len(x) // chosen["BLOCK"],)](x, out, factor, **options)


def test_do_bench_gives_the_launchs_time_from_a_cold_cache():
    with runner.VirtualCard("a100-sxm4-80g", values=False) as card:
        x, out = torch.ones(2**21, device="cuda"), torch.empty(2**21, device="cuda")
        times = do_bench(lambda: launch(scale, x, out, 2.0, BLOCK=1024), quantiles=[0.5, 0.2])
        warm = triton.testing.do_bench_cudagraph(lambda: launch(scale, x, out, 2.0, BLOCK=1024))
    first = next(each for each in card.report().launches if each.name == "scale")
    assert times == pytest.approx([first.duration_us / 1e3] * 2, rel=0.05)
    at_peak_bandwidth = 2 * x.nbytes / 2.039e12 * 1e3
    assert max(warm, at_peak_bandwidth) < times[0] < 2 * at_peak_bandwidth


def test_the_tuner_picks_what_do_bench_finds_fastest_and_leaves_no_trials(kunlun):
    x, out = torch.ones(2**19, device="cuda"), torch.empty(2**19, device="cuda")
    launch(tuned := triton.autotune(CONFIGS, key=[])(scale), x, out, 2.0)
    assert [each.name for each in kunlun.report().launches].count("scale") == 1
    assert out.unique().tolist() == [2]
    times = {c: do_bench(lambda c=c: launch(scale, x, out, 2.0, **c.kwargs)) for c in CONFIGS}
    assert tuned.best_config is min(times, key=times.get) is not CONFIGS[0]


def test_a_choice_is_forgotten_with_its_card():
    tuned = triton.autotune(CONFIGS, key=[], cache_results=True)(scale)
    for _ in range(2):
        tuned.configs_timings = None
        with runner.VirtualCard("kunlun-p800", values=False):
            launch(tuned, torch.ones(2**16, device="cuda"), torch.empty(2**16, device="cuda"), 2.0)
        assert len(tuned.configs_timings) == len(CONFIGS)


@pytest.mark.parametrize(
    ("factor", "options", "is_faulty"),
    [(2.0, {}, True), (2.0, {"restore_value": ["x"]}, False), (500.0, {}, False)],
)
def test_tuning_in_place_is_a_fault_unless_it_is_undone_or_changes_no_more(
    factor, options, is_faulty
):
    with runner.VirtualCard("kunlun-p800", checks="collect") as card:
        x = torch.ones(2**16, device="cuda")
        launch(triton.autotune(CONFIGS, key=[], **options)(scale), x, x, factor)
        assert (x.unique().tolist() != [min(factor, 100)]) == is_faulty
    assert [each.kind for each in card.trace().findings] == ["tuned-in-place"] * is_faulty


def test_a_configuration_that_does_not_fit_is_left_out_with_no_finding(example):
    made = example("matmul")
    tiles = [({"ROWS": 64, "COLUMNS": 64, "DEPTH": 128}, stages) for stages in (5, 2)]
    configs = [triton.Config(tile, num_stages=stages) for tile, stages in tiles]
    tuned = triton.autotune(configs, key=[])(made["product"])
    with runner.VirtualCard("rtx4090", values=False) as card:
        made["matmul"](*torch.randn(2, 512, 512, dtype=torch.float16, device="cuda"), tuned)
    assert tuned.best_config is configs[1]
    assert not card.trace().findings


@triton.jit
def split_sum(x, out, PARTS: tl.constexpr):
    total = tl.sum(tl.load(x + tl.program_id(0) * (64 // PARTS) + tl.arange(0, 64 // PARTS)))
    if PARTS == 1:
        tl.store(out, total)
    else:
        tl.atomic_add(out, total)


@pytest.mark.parametrize("zeroes", [False, True])
def test_only_a_later_configuration_adds_in_place(zeroes):
    hook = (lambda arguments: arguments["out"].zero_()) if zeroes else None
    configs = [triton.Config({"PARTS": 1}), triton.Config({"PARTS": 4}, pre_hook=hook)]
    tuned = triton.autotune(configs, key=[])(split_sum)
    with runner.VirtualCard("kunlun-p800", checks="collect") as card:
        x, out = torch.ones(64, device="cuda"), torch.zeros(1, device="cuda")
        tuned[lambda chosen: (chosen["PARTS"],)](x, out)
    assert [each.kind for each in card.trace().findings] == ["tuned-in-place"] * (not zeroes)
