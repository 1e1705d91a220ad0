"""A language model's memory and times, against hand calculations and the operators' own costs."""

import pytest

from xpusim import runner
from xpusim.configs import load_spec
from xpusim.runner import Shaped, estimate_llm

GIB = 2**30
# Those of Llama 3.1 8B: 32 layers of 8 key-value heads of 128, and all its matrices.
TOKEN_BYTES, PARAMETERS = 32 * 2 * 8 * 128 * 2, 8_029_995_008


def llama(device="h100-sxm", **options):
    return estimate_llm("llama-3.1-8b", device, **{"software": "ideal", "output_len": 2} | options)


def test_memory_by_hand():
    memory = llama(input_len=1023).memory
    assert memory.weight_bytes == 2 * (PARAMETERS + 65 * 4096)
    assert memory.request_cache_bytes == 1024 * TOKEN_BYTES == memory.peak_cache_bytes
    left = load_spec("h100-sxm").gm.size - memory.weight_bytes - memory.activation_bytes
    assert memory.largest_batch == left // (1024 * TOKEN_BYTES)
    assert (memory.largest_context, memory.context_bound_by) == (131072, "model")
    small = llama(memory_share=0.3).memory
    assert small.largest_context == small.cache_bytes // (16 * TOKEN_BYTES) * 16 < 131072


@pytest.mark.parametrize(
    ("model", "options", "token_bytes"),
    [
        ("llama-3.1-8b", {"kv_cache": "fp8"}, TOKEN_BYTES / 2),
        ("llama-3.1-8b", {"cards": 16}, TOKEN_BYTES / 8),
        ("llama-3.1-8b", {"cards": 4, "pipeline_parallel": 2}, TOKEN_BYTES / 4),
        ("deepseek-v3", {"cards": 4}, 61 * 576 * 2),
        ("gpt-oss-120b", {}, 18 * 2 * 8 * 64 * 2 * (1 + 144 / 8192)),
    ],
)
def test_cache_of_a_request(model, options, token_bytes):
    # In so little memory nothing fits, and so nothing is timed.
    report = estimate_llm(model, input_len=8192, output_len=1, memory_share=0.01, **options)
    assert report.memory.request_cache_bytes == 8192 * token_bytes
    assert not report.fits
    assert report.ttft_us is None


def test_quantised_weights_by_hand():
    tables = 2 * 128256 * 4096
    expected = 2 * tables + (PARAMETERS - tables) * (1 / 2 + 2 / 128) + 2 * 65 * 4096
    assert llama(precision="w4a16").memory.weight_bytes == expected


def test_a_step_costs_what_its_operators_do():
    def linear(inputs, outputs):
        shapes = {"x": (4, inputs), "weight": (outputs, inputs)}
        operands = {name: Shaped(shape, "bfloat16") for name, shape in shapes.items()}
        attrs = {"transpose_weight": True}
        report = runner.estimate("linear", "h100-sxm", inputs=operands, attrs=attrs)
        return report.launches[0].duration_us

    layer = linear(4096, 6144) + linear(4096, 4096) + linear(4096, 28672) + linear(14336, 4096)
    decode = llama(batch=4, input_len=16).phases["decode"]
    assert decode.parts_us["products"] == pytest.approx(32 * layer + linear(4096, 128256), 1e-3)


@pytest.mark.parametrize("device", ["h100-sxm", "t4", "kunlun-p800", "kunlun-r300", "xeon-8380"])
def test_no_phase_beats_its_roofline(device):
    report = llama(device, precision="w8a16" if device == "t4" else None)
    spec, weights = load_spec(device), report.memory.weight_bytes * (1 - 0.13)
    assert 1 < report.tpot_us * 1e-6 * spec.gm.bandwidth / weights < 3
    assert [phase.bound_by for phase in report.phases.values()] == ["compute", "memory"]
    assert report.latency_us == pytest.approx(report.ttft_us + report.tpot_us)
    assert report.tokens_per_s == pytest.approx(2e6 / report.latency_us, 1e-4)
    assert 0 < report.energy.watts <= spec.power
    assert report.energy.joules_per_token * report.tokens_per_s == pytest.approx(
        report.energy.watts, 1e-4
    )
    assert report.latency_basis == "assumed"


def test_one_token_reads_only_its_own_experts():
    options = {"software": "ideal", "input_len": 1, "output_len": 2}
    decode = estimate_llm("mixtral-8x7b", "h200-sxm", **options).phases["decode"]
    two_experts = 32 * 2 * 3 * 4096 * 14336 * 2 / 4.8e12
    assert 1 < decode.parts_us["experts"] * 1e-6 / two_experts < 1.4


def test_a_pipeline_adds_throughput_and_slicing_cuts_the_wait():
    one, piped, sliced = (
        llama(input_len=16, batch=2, **options)
        for options in ({}, {"pipeline_parallel": 2}, {"cards": 2})
    )
    assert piped.tpot_us == pytest.approx(one.tpot_us, 0.05)
    assert 0.5 < sliced.tpot_us / one.tpot_us < 0.75
    assert piped.memory.largest_batch > 2 * one.memory.largest_batch
    assert "collectives" in sliced.phases["decode"].parts_us


def test_a_lone_server_waits_as_an_m_d_1_queue():
    """With prompts of one step each and no later tokens, Pollaczek and Khinchine give the wait."""
    options = {"input_len": 2048, "output_len": 1}
    service = llama(**options).ttft_us
    report = llama(rate=0.5e6 / service, requests=4000, **options)
    assert report.ttft_us == pytest.approx(1.5 * service, 0.05)
    assert not report.queue.is_overloaded
    assert llama(rate=1.5e6 / service, requests=300, **options).queue.is_overloaded


def test_a_batch_that_outgrows_the_cache_runs_in_turns():
    options = {"input_len": 2048, "output_len": 2048, "software": "trtllm", "memory_share": 0.25}
    report = llama(batch=16, **options)
    held = report.memory.largest_batch
    assert report.queue.peak_running == held < 16
    assert report.phases["decode"].steps >= 2047 * -(-16 // held) - 16
    assert "--cards 2" in report.notes[0]


def test_the_basis_follows_what_was_measured():
    measured = {"software": "trtllm-1.0", "concurrency": 8, "requests": 8, "output_len": 128}
    reports = [llama(**measured), llama("h200-sxm", **measured)]
    reports.append(llama(pipeline_parallel=2, **measured))
    assert [each.latency_basis for each in reports] == ["validated", *["extrapolated"] * 2]
    widths = [each.tpot_range_us[1] / each.tpot_range_us[0] for each in reports]
    assert widths == sorted(set(widths))


def test_a_short_run_is_overloaded_at_the_rate_of_a_long_one():
    options = {"output_len": 512, "memory_share": 0.4}
    most = llama(batch=2000, **options).tokens_per_s / 512
    over, under = (
        llama(rate=share * most, requests=30, max_tpot="1s", **options) for share in (1.2, 0.9)
    )
    assert over.queue.peak_waiting < 10
    assert over.queue.is_overloaded
    assert [each.met for each in over.budgets + under.budgets] == [False, True]
    assert float(over.notes[0].split()[5]) == pytest.approx(most, rel=0.03)
    assert "overloaded server does not meet" in " ".join(str(over).split())
    assert not under.queue.is_overloaded
    assert "Send at least" in under.notes[0]


@pytest.mark.parametrize("seed", range(3))
def test_requests_come_at_the_rate_whatever_the_seed(seed):
    report = llama(rate=0.1, requests=100, seed=seed)
    assert report.tokens_per_s == pytest.approx(0.1 * 2, rel=0.04)
    assert not report.notes


def test_an_answer_of_one_token_has_the_range_of_the_first():
    report = llama(software="vllm", output_len=1)
    assert report.latency_range_us == report.ttft_range_us
    report = llama(software="vllm", output_len=2)
    assert report.latency_range_us[1] >= report.ttft_range_us[1]


def test_energy_is_assumed_where_cards_mostly_send():
    alone, sliced = (llama("l40s", software="vllm", cards=cards) for cards in (1, 4))
    prefill = sliced.phases["prefill"]
    assert prefill.parts_us["collectives"] > prefill.step_us / 2
    assert (alone.energy.basis, sliced.energy.basis) == ("extrapolated", "assumed")


def test_the_cards_offered_are_the_fewest_nodes():
    # 756 GiB of weights, on cards with 18 GiB free: over 40 cards, and so six nodes.
    assert "--cards 48 --pipeline-parallel 6" in estimate_llm("llama-3.1-405b", "l4").notes[0]
    staged = estimate_llm("llama-3.1-70b", "l40s", pipeline_parallel=2)
    assert "--cards 4 --pipeline-parallel 1" in staged.notes[0]


def test_a_built_in_model_is_as_wide_as_it_is_published():
    report = estimate_llm("minimax-m2.5")
    assert report.memory.weight_bytes == pytest.approx(report.model.parameters, rel=0.01)
