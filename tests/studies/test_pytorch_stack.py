"""What the `pytorch` stack's kernels, ranges and advice make of small programs."""

import pytest

from xpusim import runner

torch = pytest.importorskip("torch")


def report_of(program):
    with runner.VirtualCard("a100-sxm4-80g", values=False, checks="off") as card:
        program()
    return card.report()


def empty(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype, device="cuda")


@pytest.mark.parametrize(
    ("image", "weight", "groups", "operations"),
    [
        # Groups of 4 channels are packed 8 to a tile, so each output takes 32 channels.
        ((8, 128, 34, 34), (128, 4, 3, 3), 32, 2 * 8 * 32 * 32 * 128 * 32 * 9),
        # A window that covers the image is a linear layer.
        ((64, 32, 4, 4), (256, 32, 4, 4), 1, 2 * 64 * 256 * 512),
    ],
)
def test_a_convolutions_tensor_core_work_by_hand(image, weight, groups, operations):
    report = report_of(lambda: torch.conv2d(empty(*image), empty(*weight), groups=groups))
    assert report.operations == {"tensor_cores": operations}


def test_a_sum_of_two_planes_runs_at_the_speed_of_adding_them():
    def program():
        x = empty(2, 2**26)
        return x.sum(0), x[0] + x[1]

    summed, added = report_of(program).launches
    assert summed.duration_us == pytest.approx(added.duration_us, rel=0.3)


def test_a_long_run_of_measured_kernels_has_a_narrower_range_than_one_of_them():
    def spread(repeats):
        report = report_of(lambda: [empty(2**26).float() for _ in range(repeats)])
        assert report.latency_basis == "extrapolated"
        return report.latency_range_us[1] / report.latency_range_us[0]

    assert 1.3 < spread(100) < 2 < spread(1)


def test_advice_is_in_pytorchs_words():
    def program():
        torch.conv2d(empty(64, 64, 58, 58), empty(64, 64, 3, 3))
        square = empty(4096, 4096, dtype=torch.float32)
        return square @ square

    convolution, product = report_of(program).launches
    assert "torch.channels_last" in convolution.advice[0].text
    assert "set_float32_matmul_precision" in product.advice[0].text
