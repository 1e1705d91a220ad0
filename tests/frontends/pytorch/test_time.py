"""Steps, what bounds them, and the clocks that a script reads."""

import threading
import time
import timeit

import pytest

from xpusim import runner

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture
def card():
    with runner.VirtualCard("a100-sxm4-80g", values=False) as plugged:
        yield plugged


def test_a_product_costs_what_the_operator_does(card):
    x = torch.ones(8192, 8192, dtype=torch.float16, device="cuda")
    x @ x.T
    shapes = dict.fromkeys("xy", runner.Shaped((8192, 8192), "float16"))
    alone = runner.estimate("matmul", "a100-sxm4-80g", inputs=shapes, attrs={"transpose_y": True})
    fill, product = card.report().launches
    assert product.duration_us == pytest.approx(alone.launches[0].duration_us, rel=0.01)
    assert fill.traffic["l2"].written_bytes == 2 * 8192**2


def test_tf32_follows_torchs_setting(card):
    x = torch.ones(1024, 1024, device="cuda")
    x @ x
    torch.set_float32_matmul_precision("high")
    try:
        x @ x
    finally:
        torch.set_float32_matmul_precision("highest")
    assert [each.engine for each in card.report().launches[1:]] == ["cuda_cores", "tensor_cores"]


@pytest.mark.parametrize("timer", ["time", "perf_counter", "monotonic"])
def test_a_scripts_timers_agree_with_its_events_and_the_report(timer, card):
    x, (start, end) = torch.ones(8192, 8192, device="cuda"), (torch.cuda.Event(True) for _ in "ab")
    torch.cuda.synchronize()
    before = getattr(time, timer)()
    start.record()
    for _ in range(10):
        x @ x
    end.record()
    queued = getattr(time, timer)()
    assert not end.query()
    with pytest.raises(RuntimeError, match="must be completed"):
        start.elapsed_time(end)
    end.synchronize()
    seconds = getattr(time, timer)() - before
    reported = sum(each.duration_us for each in card.report().launches[1:]) / 1e6
    assert reported > 10 * 2 * 8192**3 / 19.5e12  # the card's peak
    assert queued - before < 0.001
    assert seconds == pytest.approx(reported, rel=1e-3)
    assert start.elapsed_time(end) / 1e3 == pytest.approx(reported, rel=1e-3)


def test_timeit_follows_the_card_and_timeouts_do_not(card):
    x = torch.ones(16384, 16384, device="cuda")
    assert timeit.timeit(lambda: (x @ x).sum().item(), number=100) > 45
    assert not threading.Semaphore(0).acquire(timeout=0.01)


def test_the_host_cannot_run_ahead_for_ever(card):
    x, before = torch.ones(2**28, device="cuda"), time.perf_counter()
    for _ in range(3072):
        x.add_(1)
    queued = time.perf_counter() - before
    torch.cuda.synchronize()
    assert queued / (time.perf_counter() - before) == pytest.approx(2 / 3, abs=0.01)


def test_sleeping_and_spinning_end(card):
    before = time.time()
    time.sleep(0.02)
    assert time.time() - before == pytest.approx(0.02, abs=1e-4)
    while time.time() < before + 0.05:
        pass


def test_two_streams_overlap(card):
    def seconds(stream):
        x, on_host = torch.ones(4096, 4096, device="cuda"), torch.ones(2**25, pin_memory=True)
        torch.cuda.synchronize()
        before = time.perf_counter()
        with torch.cuda.stream(stream):
            on_host.cuda(non_blocking=True)
        x @ x
        torch.cuda.synchronize()
        return time.perf_counter() - before

    in_turn, together = seconds(None), seconds(torch.cuda.Stream())
    copy, product = (each.duration_us / 1e6 for each in card.report().launches[1:3])
    assert in_turn == pytest.approx(copy + product, rel=0.02)
    assert together == pytest.approx(max(copy, product), rel=0.05)


def train(width, each_step=lambda model: None):
    model = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 8)).cuda()
    optimizer, x = torch.optim.Adam(model.parameters()), torch.ones(width, width, device="cuda")
    for _ in range(5):
        model(x).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        each_step(model)


@pytest.mark.parametrize(("width", "bound"), [(16, "host"), (4096, "device")])
def test_a_step_is_bound_by_the_slower_of_host_and_card(width, bound, card):
    train(width)
    report = card.report()
    first, steady = report.pytorch.first_step, report.pytorch.steady_step
    assert (report.pytorch.steps, steady.bound_by, steady.hidden_waits) == (5, bound, [])
    assert first.launches == steady.launches + 8  # it clears Adam's two moments for each tensor
    assert steady.latency_us == pytest.approx(max(steady.host_us, steady.device_us), rel=0.1)
    assert first.latency_us + 4 * steady.latency_us == pytest.approx(report.latency_us, rel=0.05)


def test_a_hidden_wait_is_named_with_its_line_and_its_price(card):
    def log(model):
        for _ in range(40):
            model[0].weight.norm().item()

    train(2048, log)
    step = card.report().pytorch.steady_step
    (wait,) = step.hidden_waits
    assert (step.bound_by, wait.call, wait.count) == ("synchronization", ".item()", 40)
    assert wait.location == f"{__file__}:{log.__code__.co_firstlineno + 2}"
    assert step.device_us <= step.without_waits_us < 0.9 * step.latency_us
    assert "hidden synchronisation: .item()" in " ".join(str(card.report()).split())


def test_launches_carry_their_module_line_and_phase(card):
    train(16)
    report, line = card.report(), train.__code__.co_firstlineno
    seen = {(e.name, e.layer, e.step_phase, e.location.rpartition(":")[2]) for e in report.launches}
    assert {
        ("aten::relu", "Sequential.1", "forward", str(line + 4)),
        ("aten::threshold_backward", "Sequential.1", "backward", str(line + 4)),
        ("aten::mm", "Sequential.2", "backward", str(line + 4)),
        ("aten::_foreach_sqrt", None, "optimizer", str(line + 5)),
    } <= seen
    assert [each.name for each in report.staging] == ["copy_to_device"] * 4


def test_inference_steps_are_calls_of_the_outermost_module(card):
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU()).cuda()
    with torch.inference_mode():
        for _ in range(3):
            model(torch.ones(1, 8, device="cuda"))
    pytorch = card.report().pytorch
    assert (pytorch.steps, pytorch.step_ends_at) == (3, "a call of Sequential")


def test_an_operator_that_nothing_describes_costs_its_bytes_and_is_listed(card):
    torch.linalg.matrix_exp(torch.ones(64, 256, 256, device="cuda"))
    report = card.report()
    launch = report.launches[-1]
    assert [each.name for each in report.pytorch.unknown_operators] == ["aten::linalg_matrix_exp"]
    assert (launch.basis, launch.traffic["l2"].traffic_bytes) == ("assumed", 2 * 4 * 64 * 256**2)
    assert "aten::linalg_matrix_exp" in str(report)


def test_a_bags_gradient_costs_what_an_embeddings_does_but_for_its_input(card):
    indices = torch.zeros(64, 16, dtype=torch.long, device="cuda")
    nn.EmbeddingBag(100_000, 128, mode="sum", device="cuda")(indices).sum().backward()
    report = card.report()
    written = [
        each.traffic["l2"].written_bytes for each in report.launches if "bag_backward" in each.name
    ]
    assert written == [4 * 100_000 * 128, 8 * 64 * 16, 4 * 64 * 16 * 128]  # clear, sort, add up
    assert not report.pytorch.unknown_operators


WRITES = {
    "rows": (lambda x, i: x.__setitem__(i, 0), 256 * 4096),
    "columns": (lambda x, i: x.__setitem__((slice(None), i), 0), 256 * 4096),
    "filled columns": (lambda x, i: x.index_fill_(-1, i, 0), 256 * 4096),
    "crossings": (lambda x, i: x.__setitem__((i[:, None], i), 0), 256 * 256),
}


@pytest.mark.parametrize("name", WRITES)
def test_an_indexed_write_counts_every_element(name, card):
    write, elements = WRITES[name]
    write(torch.ones(4096, 4096, device="cuda"), torch.arange(256, device="cuda"))
    written = card.report().launches[-1].traffic["l2"].written_bytes
    assert written == elements * (4 if name == "rows" else 32)  # a lone element takes a sector


def test_an_expanded_index_picks_whole_rows(card):
    x, index = torch.ones(4096, 1024, device="cuda"), torch.arange(64, device="cuda")
    x.gather(0, index[:, None].expand(64, 1024))
    read = card.report().launches[-1].traffic["l2"].read_bytes
    assert read == pytest.approx(4 * 64 * 1024, rel=0.01)


def test_shrinking_an_image_reads_a_sector_for_each_result(card):
    nn.functional.interpolate(torch.ones(1, 4, 1024, 1024, device="cuda"), size=(8, 8))
    assert card.report().launches[-1].traffic["l2"].read_bytes == 32 * 4 * 8 * 8


def test_a_complex_product_is_four_real_ones(card):
    for dtype in (torch.float32, torch.complex64):
        x = torch.ones(4096, 4096, dtype=dtype, device="cuda")
        x @ x
    real, complex_ = (each.duration_us for each in card.report().launches[1::2])
    assert complex_ == pytest.approx(4 * real, rel=0.2)


def test_a_depthwise_gradient_sums_over_the_channel_multiplier(card):
    x = torch.ones(8, 16, 32, 32, device="cuda", requires_grad=True)
    nn.functional.conv2d(x, torch.ones(128, 1, 3, 3, device="cuda"), groups=16).sum().backward()
    (launch,) = (each for each in card.report().launches if each.name.endswith("(input)"))
    assert sum(launch.operations.values()) >= x.numel() * 8 * 9


def test_distances_cost_their_arithmetic(card):
    points = torch.ones(4096, 512, device="cuda")
    torch.cdist(points, points, p=1)
    assert card.report().launches[-1].duration_us / 1e6 > 3 * 4096**2 * 512 / 19.5e12


def test_weight_norm_is_described(card):
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(64, 32)).cuda()
    layer.weight.backward(torch.ones(32, 64, device="cuda"))
    (launch,) = (each for each in card.report().launches if "norm_interface_backward" in each.name)
    assert launch.traffic["l2"].written_bytes == 4 * (32 * 64 + 32)
    assert not card.report().pytorch.unknown_operators


def test_aten_operators_stay_out_of_the_registry(card, xpusim):
    train(16)
    assert "addmm" not in xpusim("kernels").out


def test_a_spinning_kernel_lasts_its_cycles(card):
    torch.cuda._sleep(10**8)
    assert card.report().launches[0].cycles == pytest.approx(10**8, rel=1e-3)


def test_a_pass_that_fails_is_no_step(card):
    model = nn.Sequential(nn.ReLU(), nn.Linear(3, 3)).cuda()
    with pytest.raises(RuntimeError):
        model(torch.ones(2, 2, device="cuda"))
    assert card.report().pytorch.steps == 0


@pytest.mark.parametrize("turns", [(1, 1), (5, 1)])
def test_a_step_is_a_whole_round_of_optimizers_that_take_turns(turns, card):
    models = [nn.Linear(2048, 2048).cuda() for _ in turns]
    optimizers = [torch.optim.SGD(each.parameters()) for each in models]
    x, times = torch.ones(2048, 2048, device="cuda"), []
    for _ in range(4):
        for model, optimizer, count in zip(models, optimizers, turns, strict=True):
            for _ in range(count):
                model(x).sum().backward()
                optimizer.step()
        torch.cuda.synchronize()
        times.append(time.perf_counter())
    pytorch = card.report().pytorch
    assert pytorch.steps == 4
    assert pytorch.steady_step.latency_us / 1e6 == pytest.approx(times[3] - times[2], rel=0.01)


def test_the_first_step_leaves_out_an_earlier_loop(card):
    train(2048)
    train(2048)
    pytorch = card.report().pytorch
    assert pytorch.steps == 5
    assert pytorch.first_step.device_us < 2 * pytorch.steady_step.device_us


def test_moving_a_module_during_a_step_is_part_of_the_step(card):
    class Offloading(nn.Sequential):
        def forward(self, x):
            x = self[0].cuda()(x)
            self[0].cpu()
            return x

    model, x = Offloading(nn.Linear(4096, 4096)), torch.ones(1, 4096, device="cuda")
    with torch.no_grad():
        for _ in range(3):
            model(x)
    assert card.report().pytorch.steady_step.latency_us / 1e6 > 2 * 4 * 4096**2 / 32e9  # PCIe 4


def test_the_sync_debug_mode_raises_at_a_hidden_wait(card):
    x = torch.ones(2, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    torch.cuda.synchronize()
    with pytest.raises(RuntimeError, match="synchronizing"):
        x.sum().item()
