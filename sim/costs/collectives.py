"""Collectives: a start, the hops of an algorithm, and its bytes over the slowest link."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from math import ceil, log2
from typing import NamedTuple

import numpy as np

from xpusim.configs import DeviceSpec
from xpusim.configs.collectives import Tuning, tuning_for
from xpusim.configs.groups import Group, Leg
from xpusim.sim.costs.accumulator import Cost
from xpusim.sim.costs.formulas import Num
from xpusim.sim.costs.hardware import Machine
from xpusim.sim.work import COPY_ENGINE, PEER, Collective, Operands

# SGLang's own all-reduce takes messages up to this size. Below a size that depends on the number of
# cards, each card reads all the others' data in one shot; above it, each reduces a part.
_MOST_SHOT_BYTES = 8 * 2**20
_ONE_SHOT_BYTES = {2: _MOST_SHOT_BYTES + 1, 4: 512 * 2**10, 6: 256 * 2**10, 8: 256 * 2**10}
# The share of a card's compute units that a library's kernel holds while it runs. It is assumed.
_UNITS_HELD = 0.125
# The share of a protocol's bytes that is data, and not flags.
_PAYLOAD = {"LL": 4 / 8, "LL128": 120 / 128}


class Plan(NamedTuple):
    """One way to run a collective. `sent` is the bytes out of one part of each leg, by its name."""

    algorithm: str
    protocol: str
    startup: float
    latency: Num
    sent: dict[str, Num]
    sending: dict[str, Num]
    # The seconds in which the card copies its own chunk, which no sending hides.
    copying: Num = 0.0

    @property
    def seconds(self) -> Num:
        return (
            self.startup + self.latency + self.copying + reduce(np.maximum, self.sending.values())
        )


def collective(machine: Machine, work: Collective, operands: Operands) -> Cost:
    """The cost of the fastest plan, on the card that takes longest."""
    moved: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}
    for traffic in (each for each in operands if each.operand != PEER):
        moved[traffic.written][traffic.level] += traffic.nbytes
    levels = {name: n / machine.bandwidth(name) for name, n in (moved[False] + moved[True]).items()}
    in_memory = max(levels.values(), default=0.0)
    read, written = dict(moved[False]), dict(moved[True])
    if work.group.size == 1:
        start, units = machine.spec.launch.start, levels or {machine.main: 0.0}
        return Cost(start, in_memory, in_memory, units, levels, read, written)
    choices = plans(work, tuning_for(work.group.architecture), machine.spec)
    plan = min(choices, key=lambda each: each.seconds)
    legs = {leg.name: leg for leg in work.group.legs}
    sending = {name: float(seconds) for name, seconds in plan.sending.items()}
    busy = max(in_memory, float(plan.seconds - plan.startup))
    shared = {name: seconds * legs[name].share for name, seconds in sending.items()}
    if work.library != COPY_ENGINE:
        # Where units run threads, the matrix engine lies inside them.
        engines = machine.vector, machine.threads and machine.matrix
        shared |= {engine.name: _UNITS_HELD * busy for engine in engines if engine}
    # What leaves a node is spread over the group's cards in it.
    per_part = {
        name: work.group.size / leg.parts if leg.kind == "network" else 1
        for name, leg in legs.items()
    }
    return Cost(
        fixed_seconds=plan.startup,
        busy_seconds=busy,
        roofline_seconds=max(plan.sent[name] / leg.bandwidth for name, leg in legs.items()),
        unit_seconds=sending | levels | {"link_latency": float(plan.latency)},
        shared=shared | levels,
        read_bytes=read,
        written_bytes=written,
        plan={"algorithm": plan.algorithm, "protocol": plan.protocol, "cards": work.group.size},
        engine=max(sending, key=sending.__getitem__),
        sent_bytes={name: round(plan.sent[name] / cards) for name, cards in per_part.items()},
    )


def plans(work: Collective, tuning: Tuning, card: DeviceSpec) -> Iterator[Plan]:
    """Every way that the library has, for a group of two or more.

    `nbytes` may be an array of sizes. A way takes for ever at a size that it is not used for.
    """
    barred: Num = 0.0
    if work.library == "sglang" and work.op == "all_reduce" and _reads_peers(work.group):
        barred = np.where(work.nbytes <= _MOST_SHOT_BYTES, np.inf, 0.0)
        yield from _shots(work, tuning, card)
    chunk = 0 if work.op in ("broadcast", "send_recv") else work.nbytes / work.group.size
    copying = 2 * chunk / (card.gm.bandwidth * tuning.own_chunk_share)
    ways = _direct if work.op in ("all_to_all", "send_recv") else _pipelined
    for plan in ways(work, tuning):
        yield plan._replace(latency=plan.latency + barred, copying=copying)


def _fitted(leg: Leg, tuning: Tuning, figure: str) -> Num:
    """A switch adds nothing that the measurements can tell from NVLink alone."""
    return getattr(tuning, f"{leg.kind.replace('nvswitch', 'nvlink')}_{figure}")


def _hop(leg: Leg, tuning: Tuning) -> Num:
    return _fitted(leg, tuning, "us") * 1e-6 if leg.latency is None else leg.latency


def _sending(
    group: Group, tuning: Tuning, sent: dict[str, Num], protocol: str, nvlink_share: Num = 1.0
) -> dict[str, Num]:
    """A kernel that checks flags cannot fill an NVLink. On slower links only the flags are lost."""
    seconds = {}
    for leg in group.legs:
        usual = _fitted(leg, tuning, "efficiency") if leg.efficiency is None else leg.efficiency
        share = nvlink_share if leg.kind in ("nvlink", "nvswitch") else _PAYLOAD.get(protocol, 1.0)
        seconds[leg.name] = sent[leg.name] / (leg.bandwidth * usual * share)
    return seconds


def _pipelined(work: Collective, tuning: Tuning) -> Iterator[Plan]:
    """Rings and trees, in which each card passes on one chunk while it receives the next."""
    group, nbytes, startup = work.group, work.nbytes, tuning.startup_us * 1e-6
    cards, local, network = group.size, group.local, group.network
    nodes = network.parts if network else 1
    near, far = (_hop(leg, tuning) if leg else 0.0 for leg in (local, network))
    passes = 2 if work.op == "all_reduce" else 1
    chunks = cards if work.op == "broadcast" else passes * (cards - 1)
    ring: dict[str, Num] = {leg.name: nbytes * chunks / cards for leg in group.legs}
    # Of each algorithm: its hops within nodes and between them in one pass, and its bytes by link.
    algorithms = {"ring": (cards - nodes, nodes - 1, ring)}
    if network and work.op in ("all_reduce", "broadcast"):
        # A chain in each node, and two binary trees over the nodes that each carry half the data.
        tree = {leg.name: nbytes * min(passes, leg.parts - 1) for leg in group.legs}
        algorithms["tree"] = ceil(cards / nodes) - 1, ceil(log2(nodes)), tree
    protocols = {
        "LL": (0.0, 0.0, tuning.ll_share),
        "Simple": (tuning.simple_setup_us, tuning.simple_step_us, 1.0),
    }
    if not local or local.kind != "pcie":  # PCIe may split a line, and so part it from its flag
        protocols["LL128"] = tuning.ll128_setup_us, tuning.ll128_step_us, tuning.ll128_share
    for algorithm, (within, between, sent) in algorithms.items():
        for protocol, (setup_us, step_us, share) in protocols.items():
            hops = within * near + between * far + (within + between) * step_us * 1e-6
            sending = _sending(group, tuning, sent, protocol, share)
            yield Plan(algorithm, protocol, startup, setup_us * 1e-6 + passes * hops, sent, sending)
    if work.op == "all_reduce" and local and local.reduces and local.parts > 2 and not network:
        sent = {local.name: nbytes * (1 + 1 / cards)}
        sending = _sending(group, tuning, sent, "Simple", tuning.switch_share)
        yield Plan("switch", "Simple", startup, near * tuning.switch_hops, sent, sending)


def _direct(work: Collective, tuning: Tuning) -> Iterator[Plan]:
    """Each card sends straight to the card that the data is for."""
    group, cards = work.group, work.group.size
    sent: dict[str, Num] = {leg.name: work.nbytes for leg in group.legs}
    if work.op == "all_to_all":
        per_node = cards / (group.network.parts if group.network else 1)
        for leg in group.legs:
            chunks = per_node * (cards - per_node) if leg is group.network else leg.parts - 1
            sent[leg.name] = work.nbytes * chunks / cards
    hop = _hop(group.legs[-1], tuning)
    peers = (cards - 2) * tuning.direct_peer_hops * _hop(group.legs[0], tuning)
    for protocol, hops, share in (
        ("LL", tuning.direct_ll_hops, tuning.direct_ll_share),
        ("Simple", tuning.direct_hops, 1.0),
    ):
        sending = _sending(group, tuning, sent, protocol, share)
        yield Plan("direct", protocol, tuning.startup_us * 1e-6, hop * hops + peers, sent, sending)


def _reads_peers(group: Group) -> bool:
    """Whether each card can read every other's memory at speed, as a server's all-reduce needs."""
    if group.network or not group.local or group.size not in _ONE_SHOT_BYTES:
        return False
    return group.size == 2 or group.local.kind == "nvswitch"


def _shots(work: Collective, tuning: Tuning, card: DeviceSpec) -> Iterator[Plan]:
    """The kernel has a fixed number of blocks, so on a fast link the card's clock sets its rate."""
    group, nbytes, cards = work.group, work.nbytes, work.group.size
    is_small = nbytes < _ONE_SHOT_BYTES[cards]
    is_middling = (nbytes >= _ONE_SHOT_BYTES[cards]) & (nbytes <= _MOST_SHOT_BYTES)
    for algorithm, applies, copies, us in (
        ("one-shot", is_small, cards - 1, tuning.one_shot_us),
        ("two-shot", is_middling, 2 - 2 / cards, tuning.two_shot_us),
    ):
        sent = {leg.name: nbytes * copies for leg in group.legs}
        loading = nbytes * copies / (tuning.shot_bytes_per_cycle * card.clock)
        on_links = _sending(group, tuning, sent, "loads")
        sending = {name: np.maximum(loading, seconds) for name, seconds in on_links.items()}
        yield Plan(algorithm, "loads", us * 1e-6, np.where(applies, 0.0, np.inf), sent, sending)
