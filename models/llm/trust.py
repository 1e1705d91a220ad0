"""How far to trust a server's times."""

from typing import NamedTuple

from xpusim.configs.serving import Scored, scored_intervals, scored_runs
from xpusim.configs.specs import GPUSpec
from xpusim.models.llm.deployment import Deployment
from xpusim.models.llm.workload import Workload
from xpusim.sim.trust import NEW_ARCHITECTURE, NEW_CARD, Basis, Trust

_ASSUMED = Trust("assumed", 0.5, 2.0)
_UNFITTED = {
    "gpu": ("this software has no host time, and no real server is like it", _ASSUMED),
    "cpu": ("no run on a CPU was measured", _ASSUMED),
    "xpu": (
        "no run on an XPU was fitted; the one published, on a P800, took twice its estimate",
        Trust("assumed", 0.5, 3.0),
    ),
}
# For what no measured run had, such as a pipeline. It is assumed.
NEW_DESIGN = 1.3


class ServingTrust(NamedTuple):
    """`reason` says why the basis is no better."""

    basis: Basis
    reason: str
    ttft: Trust
    tpot: Trust
    latency: Trust


def described(deployment: Deployment, workload: Workload) -> Scored:
    """As the list of measured runs would have it."""
    decoder = deployment.decoder
    return Scored(
        deployment.spec.name,
        deployment.software.name,
        workload.mode,
        decoder.precision,
        bool(decoder.experts),
        [deployment.parallelism.cards] * 2,
        [workload.at_once] * 2,
        list(workload.input_len),
        list(workload.output_len),
        [decoder.parameters()] * 2,
    )


def serving_trust(deployment: Deployment, workload: Workload) -> ServingTrust:
    spec, own, runs = deployment.spec, described(deployment, workload), scored_runs()
    if not isinstance(spec, GPUSpec) or not deployment.software.is_fitted:
        reason, steps = _UNFITTED[spec.kind]
        ttft = Trust("assumed", *scored_intervals("extrapolated")["ttft"]).widened(_ASSUMED.high)
        return ServingTrust("assumed", reason, ttft, steps, steps)
    new_designs = _new_designs(deployment, runs)
    unknowns = [NEW_DESIGN] * len(new_designs)
    is_changed = any(
        origin.basis == "override" and key != "gm.size" for key, origin in spec.origins.items()
    )
    is_measured = own.device in {run.device for run in runs}
    if is_changed or not is_measured:
        reason = "no run was measured on this card" + " with these settings" * is_measured
        # Only data-centre cards with the fastest memory were measured.
        unknowns += [NEW_CARD if spec.gm.technology != "hbm" else 1]
        unknowns += [NEW_ARCHITECTURE if spec.compute_capability < 8 else 1]
    elif new_designs:
        reason = f"no measured run had {' or '.join(new_designs)}"
    elif any(_covers(run, own) for run in runs):
        reason = ""
    else:
        reason = "runs were measured on this card, but none like this one"
    basis: Basis = "extrapolated" if reason else "validated"
    intervals = scored_intervals(basis)
    ranges = (
        Trust(basis, *intervals[name]).widened(*unknowns) for name in ServingTrust._fields[2:]
    )
    return ServingTrust(basis, reason or "runs like it were measured on this card", *ranges)


def _new_designs(deployment: Deployment, runs: list[Scored]) -> list[str]:
    decoder, system = deployment.decoder, deployment.system
    links = {leg.kind for leg in system.group().legs} if system else set()
    found = {
        "latent attention": decoder.latent,
        "a pipeline": deployment.parallelism.pipeline > 1,
        "these links": links - {"nvswitch"},
        f"{decoder.precision} weights": decoder.precision not in {run.precision for run in runs},
    }
    return [name for name, is_there in found.items() if is_there]


def _covers(run: Scored, own: Scored) -> bool:
    sizes = (
        (run.cards, own.cards),
        (run.at_once, own.at_once),
        (run.input_len, own.input_len),
        (run.output_len, own.output_len),
        (run.parameters, own.parameters),
    )
    return run[:5] == own[:5] and all(a[0] <= b[0] and b[1] <= a[1] for a, b in sizes)
