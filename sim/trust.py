"""How far to trust a latency: its basis, and a range that widens with what is not known."""

from functools import cache
from math import exp, hypot, log
from typing import Literal, NamedTuple, TypeAlias

from xpusim.configs import DeviceSpec
from xpusim.configs.collectives import fitted_tables as collective_tables
from xpusim.configs.fitted import builtin_scores
from xpusim.configs.stacks import load_stack
from xpusim.sim.machine import Machine
from xpusim.sim.pricing import PlacedTask
from xpusim.sim.signatures import WorkSignature, signature
from xpusim.sim.timeline import Timeline
from xpusim.sim.work import COPY_ENGINE, Collective

Basis: TypeAlias = Literal["validated", "extrapolated", "assumed"]


class Trust(NamedTuple):
    """The true time is expected between `low` and `high` times the estimate."""

    basis: Basis
    low: float
    high: float

    def widened(self, *factors: float) -> "Trust":
        """With independent unknowns, each of which may scale the time up or down by its factor."""
        spreads = [log(factor) for factor in factors]
        low, high = (hypot(log(end), *spreads) for end in (self.low, self.high))
        return Trust(self.basis, exp(-low), exp(high))


# With no residuals to draw on, the range is a stated guess, not an interval.
_ASSUMED = Trust("assumed", 0.5, 2.0)
# The measured PCIe servers and networks ran at from a tenth of their usual rate to all of it.
_OTHER_MACHINE = Trust("assumed", 0.5, 4.0)
_MEASURED_COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv")
# The measured cards are too few and too alike to show how far another may stray, so these factors
# are assumed. docs/accuracy.md gives the evidence.
NEW_CARD, NEW_ARCHITECTURE, NEW_HOST, NEW_STACK_KERNEL, NEW_WORK = 1.3, 1.25, 1.6, 1.25, 2.0
# The share of a power limit's slowdown, in its logarithm, that may be wrong on a new card.
_THROTTLE_DOUBT = 0.35
# A run takes the weakest basis that, with any weaker, has more than this share of its time.
_NEGLIGIBLE = 0.1
# About as many launches as the shortest of the measured steps has.
_FEWEST_STEP_LAUNCHES = 50
# What `calibrate` could be given before specs had an allow-list.
_UNLISTED_KINDS = {
    *("gemm", "batched gemm", "conv2d", "NHWC conv2d", "transpose", "whole-row transpose"),
    *("add", "subtract", "multiply", "divide", "relu", "gelu", "tanh", "sigmoid", "silu", "exp"),
    *("softmax", "layer_norm", "rms_norm"),
}


def task_trust(priced: PlacedTask) -> Trust:
    spec, machine, task, cost = priced.spec, priced.machine, priced.task, priced.cost
    accuracy = spec.accuracy
    if isinstance(task.work, Collective):
        return collective_trust(task.work)
    if task.assumed or not (accuracy.validated or accuracy.extrapolated or accuracy.scored):
        return _ASSUMED
    operator, engine = task.operator if task.built_in else None, cost.engine
    computing = cost.unit_seconds.get(engine, 0) if cost.bound_by == engine else 0
    sign = signature(spec, operator, task.work, sum(each.nbytes for each in priced.operands))
    if sign is None:
        return _ASSUMED
    if interval := _validated(spec, sign):
        return Trust("validated", *interval)
    if sign.family not in spec.accuracy.extrapolated:
        return _ASSUMED
    low, high = spec.accuracy.extrapolated[sign.family]
    scores, unknowns = builtin_scores(), []
    elsewhere = scores["kinds"].get(sign.kind)
    for known in filter(None, (elsewhere, spec.accuracy.validated.get(sign.family))):
        low, high = min(low, known[0]), max(high, known[1])
    # Another type runs on other units in a product, but only changes the bytes of a pass.
    if not elsewhere or (sign.family != "memory_bound" and sign.dtype not in _measured_types()):
        unknowns.append(NEW_WORK)
    if operator in load_stack(spec.host.stack).own_kernels:
        unknowns.append(NEW_STACK_KERNEL)
    if sign.family not in spec.accuracy.validated:
        unknowns.append(NEW_CARD)
        if spec.architecture.lower() not in scores["architectures"]:
            unknowns.append(NEW_ARCHITECTURE)
        if sign.family != "memory_bound":
            unknowns.append(_throttling(machine, engine, computing) ** _THROTTLE_DOUBT)
    return Trust("extrapolated", low, high).widened(*unknowns)


def collective_trust(work: Collective) -> Trust:
    """NVIDIA's own links are the same in every machine, but PCIe and networks are not."""
    group, intervals = work.group, collective_tables()["intervals"]
    kinds = {leg.kind for leg in group.legs}
    if kinds & {"pcie", "network"}:
        return _OTHER_MACHINE
    if not kinds or "xpulink" in kinds:
        return _ASSUMED
    is_measured_work = work.op in _MEASURED_COLLECTIVES and work.library != COPY_ENGINE
    if work.library == "sglang" or work.op == "send_recv" or kinds != {"nvswitch"}:
        in_range = False  # each was measured on only some of the cards, or over some of the sizes
    else:
        in_range = group.size in (2, 4, 8) and work.nbytes <= 2**29
    if group.measured and is_measured_work and in_range:
        return Trust("validated", *intervals["validated"])
    trust = Trust("extrapolated", *intervals["extrapolated"])
    return trust if is_measured_work else trust.widened(NEW_WORK)


@cache
def _measured_types() -> set[str]:
    return {each["dtype"] for listed in builtin_scores()["devices"].values() for each in listed}


def _validated(spec: DeviceSpec, sign: WorkSignature) -> tuple[float, float] | None:
    """The interval of the measurements that cover this work, if any do."""
    if spec.accuracy.scored is None:
        could_be = sign.kind.partition(" under ")[0] in _UNLISTED_KINDS and sign.dtype != "float64"
        return spec.accuracy.validated.get(sign.family) if could_be else None
    for scored in spec.accuracy.scored:
        if (scored.kind, scored.dtype) == (sign.kind, sign.dtype) and all(
            name in scored.sizes and scored.sizes[name][0] <= size <= scored.sizes[name][1]
            for name, size in sign.sizes.items()
        ):
            return scored.interval
    return None


def _throttling(machine: Machine, engine_name: str, seconds: float) -> float:
    """About how much the power limit slows a product that computes for this long."""
    matrix = machine.matrix
    engine = matrix if matrix and matrix.name == engine_name else machine.vector
    return float(machine.throttling(engine, engine.units, seconds))


def _trust_in_step(priced: PlacedTask) -> Trust | None:
    """Errors partly cancel over a step, so a stack that was scored on steps has its own range."""
    spec, task, cost = priced.spec, priced.task, priced.cost
    stack = load_stack(spec.host.stack)
    if not (stack.step_interval and task.operator in stack.step_kernels and task.built_in):
        return None
    sign = signature(spec, task.operator, task.work, 0)
    if task.assumed or not (sign and spec.accuracy.extrapolated) or sign.dtype == "float64":
        return None
    computing = cost.unit_seconds.get(cost.engine, 0) if cost.bound_by == cost.engine else 0
    unknowns = []
    if sign.family != "memory_bound":
        unknowns.append(_throttling(priced.machine, cost.engine, computing) ** _THROTTLE_DOUBT)
    if spec.architecture.lower() not in builtin_scores()["architectures"]:
        unknowns.append(NEW_ARCHITECTURE)
    return Trust("extrapolated", *stack.step_interval).widened(*unknowns)


def overall_trust(spec: DeviceSpec, timeline: Timeline) -> Trust:
    """The launches' ranges weighted by their times, as if their errors all went the same way."""
    is_step = sum(each.launches for each in timeline.totals.values()) >= _FEWEST_STEP_LAUNCHES
    shares = [
        ((is_step and _trust_in_step(task)) or task_trust(task), total.seconds)
        for task, total in timeline.totals.items()
    ]
    total = sum(seconds for _, seconds in shares)
    if total == 0:
        return _ASSUMED
    low = sum(trust.low * seconds for trust, seconds in shares) / total
    high = sum(trust.high * seconds for trust, seconds in shares) / total

    def share(*bases: Basis) -> float:
        return sum(seconds for trust, seconds in shares if trust.basis in bases) / total

    has_gap = any(each.task.operator == "uncosted" for each in timeline.totals)
    if has_gap or share("assumed") > _NEGLIGIBLE:
        return Trust("assumed", low, high)
    doubtful = share("assumed", "extrapolated")
    if not _knows_host(spec):
        latency = timeline.seconds
        exposed = max(0.0, 1 - timeline.busy_seconds / latency)
        doubtful += exposed * (1 - doubtful)
        # A slower host also shows time that the kernels hid.
        slower = max(1 + exposed * (NEW_HOST - 1), NEW_HOST * timeline.host_seconds / latency)
        faster = 1 - exposed * (1 - 1 / NEW_HOST)
        low, high = exp(-hypot(log(low), log(faster))), exp(hypot(log(high), log(slower)))
    return Trust("extrapolated" if doubtful > _NEGLIGIBLE else "validated", low, high)


def _knows_host(spec: DeviceSpec) -> bool:
    """Whether this device was measured under its software stack, and so in a known host."""
    if (origin := spec.origins.get("host.slowdown")) and origin.basis != "fitted":
        return False
    if spec.accuracy.scored is None:
        return bool(spec.accuracy.validated)
    return any(spec.host.stack in scored.stacks for scored in spec.accuracy.scored)
