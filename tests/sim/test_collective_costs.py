"""Collectives' costs against the textbook's formulas, and their sharing of the timeline."""

import json
import pickle
from pathlib import Path

import pytest

from xpusim import devices, kernels, reports, runner
from xpusim.configs import load_system
from xpusim.sim.costs import estimate_cost
from xpusim.sim.machine import describe
from xpusim.sim.work import Collective

SAMPLE = Path(__file__).parents[1] / "formats" / "system-1.toml"
STEP = Path(__file__).parents[2] / "examples" / "systems" / "data_parallel.py"
GB = 10**9


def cost(system, op, nbytes, group=None, library="auto"):
    work = Collective(op, nbytes, group or system.group(), library)
    return estimate_cost(describe(system.card), work, ())


def timed(count, rank, name="h100-sxm"):
    cards = devices.create(name, cards=count, values=False).cards
    devices.on_each_card(cards, rank)
    return reports.summarize(cards[0])


@pytest.mark.parametrize(
    ("op", "cards", "share"),
    [
        ("all_reduce", 4, 2 * 3 / 4),
        ("all_gather", 4, 3 / 4),
        ("reduce_scatter", 4, 3 / 4),
        ("all_to_all", 4, 3 / 4),
        ("broadcast", 4, 1),
        ("send_recv", 2, 1),
    ],
)
def test_a_large_message_takes_its_share_of_the_bytes_over_the_link(op, cards, share):
    system = load_system(system=SAMPLE)
    got = cost(system, op, 8 * GB, system.group(cards, stride=4 // cards))
    assert got.sent_bytes == {"bus": 8 * GB * share}
    assert got.seconds == pytest.approx(8 * share / 20, rel=0.05)
    assert got.bound_by == "bus"


def test_a_small_message_takes_the_hops_of_a_ring_or_a_tree():
    system = load_system(cards=4 * 64, system=SAMPLE)
    ring, tree = (cost(system, op, 256) for op in ("all_gather", "all_reduce"))
    assert ring.unit_seconds["link_latency"] == pytest.approx((3 * 64 * 2 + 63 * 10) * 1e-6)
    assert tree.unit_seconds["link_latency"] == pytest.approx(2 * (3 * 2 + 6 * 10) * 1e-6)
    assert (ring.plan["algorithm"], tree.plan["algorithm"]) == ("ring", "tree")


def test_an_all_to_all_sends_most_of_its_bytes_out_of_the_node():
    got = cost(load_system(system=SAMPLE), "all_to_all", 12 * GB)
    assert got.sent_bytes == {"bus": 3 * GB, "ethernet": 8 * GB}
    assert got.seconds == pytest.approx(4 * 8 / 10, rel=0.01)


def test_a_servers_all_reduce_is_for_small_messages_on_one_switch():
    node, pair_of_nodes = load_system("h100-sxm", 8), load_system("h100-sxm", 16)
    sizes = 2**14, 2**20, 2**26
    chosen = [cost(node, "all_reduce", n, library="sglang").plan["algorithm"] for n in sizes]
    assert chosen[:2] == ["one-shot", "two-shot"]
    for system, nbytes in ((node, 2**26), (pair_of_nodes, 2**14), (load_system("l4", 4), 2**14)):
        own, usual = (cost(system, "all_reduce", nbytes, library=x) for x in ("sglang", "nccl"))
        assert own == usual


@pytest.mark.parametrize("op", ["all_reduce", "all_gather", "all_to_all", "broadcast"])
@pytest.mark.parametrize("card", ["b200-sxm", "kunlun-p800", "l4"])
def test_more_bytes_never_take_less_time_or_beat_the_link(op, card):
    costs = [cost(load_system(card, 16), op, 4**power) for power in range(17)]
    assert [each.seconds for each in costs] == sorted(each.seconds for each in costs)
    assert all(each.seconds > each.roofline_seconds for each in costs)


def test_one_card_costs_what_all_of_them_do():
    alone = runner.estimate("all_reduce", "h100-sxm", cards=16, inputs={"x": runner.Shaped(2**24)})
    together = timed(16, lambda comm: comm.all_reduce(comm.ctx.random(2**24)))
    assert together.launches[0].duration_us == pytest.approx(alone.launches[0].duration_us)


def test_collectives_on_one_link_share_it():
    def rank(comm, streams):
        for _ in range(streams):
            with comm.ctx.on(comm.ctx.stream()):
                comm.all_gather(comm.ctx.random(2**27), comm.ctx.empty(2**29))

    one, two = (timed(4, lambda comm, n=n: rank(comm, n), "l40s").latency_us for n in (1, 2))
    assert two == pytest.approx(2 * one, rel=0.07)


@pytest.mark.parametrize(("card", "slowdown"), [("h100-sxm", 1), ("l40s", 4)])
def test_cards_contend_only_where_they_share_an_adapter(card, slowdown):
    def rank(comm, senders):
        if comm.rank % 8 < senders:
            x = comm.ctx.random(2**28)
            comm.send(x, comm.rank + 8) if comm.rank < 8 else comm.recv(x, comm.rank - 8)

    one, four = (timed(16, lambda comm, n=n: rank(comm, n), card).latency_us for n in (1, 4))
    assert four == pytest.approx(slowdown * one, rel=0.01)


def test_a_card_sends_and_receives_at_once():
    def rotate(comm):
        with comm.grouped():
            comm.send(comm.ctx.random(2**28), (comm.rank + 1) % 4)
            comm.recv(comm.ctx.empty(2**28), (comm.rank - 1) % 4)

    report = timed(4, rotate)
    alone = cost(load_system("h100-sxm", 2), "send_recv", 2**30).seconds * 1e6
    assert report.latency_us == pytest.approx(alone, rel=0.01)


def test_a_collective_waits_for_the_slowest_card_but_a_ranks_host_waits_only_for_its_own():
    def rank(comm):
        for _ in range(1 + 2 * comm.rank):
            x = kernels.call(comm.ctx, "relu", comm.ctx.random(2**28))
        comm.ctx.synchronize()
        comm.all_reduce(x)

    report = timed(2, rank)
    fast, slow = report.system.simulated
    assert fast.waiting_us == pytest.approx(slow.compute_us - fast.compute_us, rel=0.01)
    assert slow.waiting_us == 0
    assert report.latency_us == pytest.approx(slow.compute_us + slow.communication_us, rel=0.01)


def test_compute_hides_communication_on_another_stream():
    serial, overlapped = (
        runner.estimate(f"{STEP}", cards=4, attrs={"overlap": each}) for each in (False, True)
    )
    assert serial.system.exposed_us == pytest.approx(serial.system.communication_us)
    assert overlapped.latency_us < 0.8 * serial.latency_us
    for report in (serial, overlapped):
        card = report.system.simulated[0]
        assert card.compute_us + card.exposed_us == pytest.approx(report.latency_us, rel=0.01)


def test_a_run_costs_what_its_estimate_does_and_its_trace_moves_to_other_links():
    options = {"cards": 2, "attrs": {"width": 64}}
    result = runner.run(f"{STEP}", **options)
    assert result.report.system == runner.estimate(f"{STEP}", **options).system
    moved = reports.summarize(pickle.loads(pickle.dumps(result.trace)), "l40s")
    assert moved.system == runner.estimate(f"{STEP}", "l40s", **options).system


def test_every_view_shows_the_cards_and_links(xpusim, tmp_path):
    views = ["--json", "r.json", "--html", "r.html", "--trace", "t.json", "--csv", "r.csv"]
    outcome = xpusim("estimate", STEP, "--cards", 16, "--attr", "layers=2", *views)
    assert "16 cards in 2 nodes" in outcome.out
    report = reports.load(tmp_path / "r.json")
    assert [card.node for card in report.system.simulated] == [0] * 8 + [1] * 8
    last = report.system.simulated[-1]
    for link in last.links:
        sent = (each.sent_bytes.get(link.name, 0) for each in report.launches if each.card == 15)
        assert link.sent_bytes == sum(sent) > 0
    assert "card15_network" in (tmp_path / "r.html").read_text()
    assert ",card," in (tmp_path / "r.csv").read_text()
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    exposed = sum(each["dur"] for each in events if each.get("cat") == "communication")
    assert exposed == pytest.approx(sum(c.exposed_us for c in report.system.simulated), rel=1e-3)
    assert "card 15 network bandwidth" in {each["name"] for each in events}


def test_a_budget_of_memory_holds_for_every_card(xpusim, tmp_path):
    (tmp_path / "job.py").write_text("def main(ctx):\n    return ctx.cards[1].random(2**20)\n")
    command = ["estimate", "job.py", "-d", "t4", "--cards", "2", "--max-memory"]
    assert [xpusim(*command, f"gm={size}MiB").status for size in (3, 4)] == [1, 0]
