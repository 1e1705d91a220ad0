"""Which parameters are fitted, at which level they are shared, and what they bear on."""

from dataclasses import dataclass
from functools import reduce

from xpusim.configs import DeviceSpec
from xpusim.configs.fitted import scopes
from xpusim.configs.stacks import load_stack
from xpusim.sim.work import Convolution, Gemm, Reduction
from xpusim.studies.fitting import FitProblem, Parameter
from xpusim.studies.samples import Batch

# An offset's regularisation weight, in rows' worth of error, by the level that it is shared at.
# Each fit scales all but the first by a cross-validation among its own rows.
REGULARISATION = {"kind": 0.3, "memory": 10.0, "architecture": 10.0, "lanes": 10.0, "device": 100.0}


@dataclass(frozen=True)
class Rule:
    """How the refit treats one parameter: its prior, the work that it bears `on`, and its bound.

    `levels` are the groups below all GPUs that may offset it, and `weight` replaces their usual
    regularisation weights.
    """

    start: float
    on: tuple[str, ...]
    levels: tuple[str, ...] = ()
    most: float | None = None
    weight: float | None = None


_FMA, _TENSOR = ("fma_gemm", "fma_conv"), ("tensor_gemm", "tensor_conv")
_PRODUCTS = (*_FMA, *_TENSOR)
_ALL = (*_PRODUCTS, "pass", "rows")

GPU_RULES = {
    "launch.start": Rule(2e-6, _ALL, ("architecture",)),
    "launch.stall": Rule(0.6, _ALL, (), 1),
    "host.slowdown": Rule(1, _ALL, ("device",)),
    "gm.efficiency": Rule(0.83, _ALL, ("memory", "device"), 1),
    # Library kernels barely show it, and tile kernels depend on it, so it is held near one sector.
    "sm.l2_bytes_per_cycle": Rule(32, _ALL, ("architecture",), weight=300),
    "sm.bytes_per_cycle": Rule(64, _ALL),
    "l2.retention": Rule(0.3, _ALL, ("memory",), 1),
    "l2.fade": Rule(0.4, _ALL, (), 1),
    "sm.sustained_clock": Rule(1, _PRODUCTS, ("memory", "device")),
    "sm.unaligned_misses": Rule(1, ("fma_gemm",), ("device",), weight=5),
    "sm.scalar_loads": Rule(0.05, ("fma_gemm",), ("lanes",)),
    "fma_conv.step_cycles": Rule(400, ("fma_conv",), ("lanes",)),
    "tensor_gemm.step_cycles": Rule(100, ("tensor_gemm",), ("architecture",)),
    "sm.tail": Rule(0.8, _PRODUCTS, (), 1),
    "sm.low_occupancy": Rule(0.1, _PRODUCTS, ("architecture",), 0.6),
    "fma_gemm.efficiency": Rule(0.9, _FMA, ("lanes",), 1),
    "fma_gemm.prologue": Rule(10, _FMA, ("lanes",)),
    "fma_gemm.small_tile": Rule(0.3, _FMA, ("lanes",)),
    "fma_conv.efficiency": Rule(0.8, ("fma_conv",), ("lanes",), 1),
    "fma_conv.prologue": Rule(20, ("fma_conv",), ("lanes",)),
    "fma_conv.small_tile": Rule(0.3, ("fma_conv",), ("lanes",)),
    "tensor_gemm.efficiency": Rule(0.9, ("tensor_gemm",), ("architecture",), 1),
    "tensor_gemm.prologue": Rule(130, ("tensor_gemm",), ("architecture",)),
    "tensor_gemm.small_tile": Rule(0.2, ("tensor_gemm",), ("architecture",)),
    "tensor_conv.efficiency": Rule(0.8, ("tensor_conv",), ("architecture",), 1),
    "tensor_conv.prologue": Rule(130, ("tensor_conv",), ("architecture",)),
    "tensor_conv.small_tile": Rule(0.2, ("tensor_conv",)),
    "winograd.efficiency": Rule(0.7, ("fma_conv",), ("lanes",), 1),
    "winograd.prologue": Rule(16, ("fma_conv",)),
    "winograd.transform_efficiency": Rule(0.7, ("fma_conv",), (), 1),
    "rows.efficiency": Rule(0.95, ("rows",), (), 1),
    "rows.unaligned": Rule(0.9, ("rows",), (), 1),
    "rows.on_chip": Rule(4096, ("rows",)),
    "rows.softmax_in_flight": Rule(300, ("rows",), ("architecture",)),
    "rows.norm_in_flight": Rule(1600, ("rows",), ("architecture",)),
    "rows.steepness": Rule(1, ("rows",)),
    "rows.reread": Rule(0.8, ("rows",), (), 1),
    "rows.vectors_per_thread": Rule(2, ("rows",)),
    "rows.pass_cycles": Rule(1000, ("rows",)),
}
# With one CPU measured, and an unusual one, its parameters are its own.
CPU_RULES = {
    "launch.start": Rule(10e-6, _ALL, ("device",)),
    "gemm.efficiency": Rule(0.7, ("fma_gemm",), ("device",), 1),
    "gemm.small_tile": Rule(0.1, ("fma_gemm",), ("device",)),
    "conv.efficiency": Rule(0.6, ("fma_conv",), ("device",), 1),
    "conv.prologue": Rule(16, ("fma_conv",), ("device",)),
}
# These say how a device differs from the others, so they have no value for all GPUs.
_RELATIVE = ("host.slowdown", "sm.sustained_clock")
_CALL_STARTS = {
    "library": (0.3e-6, 8e-6),
    "graph": (0.1e-6, 1e-6),
    "eager": (20e-6, 15e-6),
    "synchronous": (15e-6, 20e-6),
}
_OWN_KERNEL_CYCLES = 0.5


def work_kinds(batch: Batch) -> set[str]:
    work = batch.launches[-1][0]
    if batch.family == "memory_bound":
        return {"rows" if isinstance(work, Reduction) else "pass"}
    product = "gemm" if batch.family == "gemm" else "conv"
    narrow = isinstance(work, Gemm | Convolution) and (work.tf32 or work.dtype.itemsize < 4)
    return {f"fma_{product}", *([f"tensor_{product}"] if narrow else [])}


def groups_of(spec: DeviceSpec) -> dict[str, str]:
    values = spec.figures() | {"kind": spec.kind, "architecture": spec.architecture}
    return {level: f"{level}.{label}" for level, label in scopes(values, spec.name).items()}


def spec_parameters(spec: DeviceSpec) -> dict[str, tuple[Parameter, Rule]]:
    """The parameters of a built-in device that a refit moves."""
    groups, found = groups_of(spec), {}
    for key, rule in {"gpu": GPU_RULES, "cpu": CPU_RULES}.get(spec.kind, {}).items():
        if spec.kind == "cpu":
            weights = {groups["device"]: REGULARISATION["kind"]}
        else:
            levels = rule.levels if key in _RELATIVE else ("kind", *rule.levels)
            weights = {groups[level]: rule.weight or REGULARISATION[level] for level in levels}
        found[key] = (Parameter(key, rule.start, weights, rule.most), rule)
    return found


def call_parameters(stack: str, operator: str | None) -> list[Parameter]:
    """A stack's times for one operator, or with None for those that it has no measurements of."""
    own = {f"stack.{stack}.{operator}": 1.0} if operator else {}
    parameters = [
        Parameter(key, start, {f"stack.{stack}": REGULARISATION["kind"]} | own)
        for key, start in zip(("before", "after"), _CALL_STARTS.get(stack, ()), strict=False)
    ]
    if operator in load_stack(stack).own_kernels:
        parameters.append(Parameter("kernel.element_cycles", _OWN_KERNEL_CYCLES, own))
    return parameters


def shared_problem(batch: Batch) -> FitProblem:
    """A batch's part in the refit of every built-in device."""
    kinds, candidates = work_kinds(batch), spec_parameters(batch.spec).values()
    parameters = [parameter for parameter, rule in candidates if kinds.intersection(rule.on)]
    return FitProblem(batch, parameters + call_parameters(batch.spec.host.stack, batch.operator))


def current(spec: DeviceSpec, key: str) -> float:
    value = reduce(getattr, key.split("."), spec)
    assert isinstance(value, int | float)
    return float(value)
