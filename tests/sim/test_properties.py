"""What must hold of any one launch, on every kind of device."""

from dataclasses import asdict, replace
from functools import cache
from math import prod

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from xpusim.configs import builtin_names, load_spec
from xpusim.memory import float16, float32, int8
from xpusim.sim import Convolution, Gemm, Permutation, Reduction, Streaming
from xpusim.sim.costs import estimate_cost, estimate_costs, forget_costs
from xpusim.sim.machine import describe
from xpusim.sim.work import OperandTraffic, Scan, Sort, TileShape

SPECS = {name: load_spec(name) for name in builtin_names()}
KINDS = ("gpu", "xpu", "cpu")
# For each engine: the table of the spec that counts it, and the one that holds its rates.
ENGINES = {
    "cuda_cores": ("sm", "macs_per_cycle"),
    "tensor_cores": ("sm", "tensor_macs_per_cycle"),
    "cluster": ("cluster", "macs_per_cycle"),
    "sdnn": ("sdnn", "macs_per_cycle"),
    "cores": ("core", "macs_per_cycle"),
}
UNITS = {"gpu": ["sm"], "xpu": ["cluster", "sdnn"], "cpu": ["core"]}
BANDWIDTHS = {
    "gpu": ["gm.bandwidth", "sm.l2_bytes_per_cycle", "sm.bytes_per_cycle"],
    "xpu": ["gm.bandwidth", "l3.bandwidth", "cluster.bytes_per_cycle", "sdnn.bytes_per_cycle"],
    "cpu": ["gm.bandwidth", "llc.bandwidth"]
    + [f"core.{level}bytes_per_cycle" for level in ("", "cache_", "llc_")],
}
# Products for each output and input channel, where a direct 3x3 sum takes nine.
WINOGRAD = {"fused_winograd": 16 / 4, "winograd": 36 / 16}

dtypes, flags = st.sampled_from([float32, float16, int8]), st.booleans()


def sizes(bits):
    """Spread evenly over the powers of two, and often exactly one."""
    return st.integers(0, bits).flatmap(lambda b: st.just(2**b) | st.integers(2**b, 2 ** (b + 1)))


# Each of these draws a work and the elements of its operands, the output last.
@st.composite
def gemms(draw):
    m, n, k, batch = draw(st.tuples(sizes(13), sizes(13), sizes(13), st.just(1) | sizes(6)))
    work = Gemm(m, n, k, draw(dtypes), "a", "b", batch, draw(flags), draw(flags), draw(flags))
    return work, {"a": batch * m * k, "b": batch * k * n, "c": batch * m * n}


@st.composite
def convolutions(draw):
    n, c, k, h, w = draw(st.tuples(sizes(5), sizes(8), sizes(8), sizes(6), sizes(6)))
    r, groups, stride = draw(st.tuples(*map(st.sampled_from, ([3, 1, 5], [1, 1, 32], [1, 1, 2]))))
    options = {"dense": stride == 1, "channels_last": draw(flags), "tf32": draw(flags)}
    work = Convolution(
        n, c * groups, k * groups, h, w, r, r, draw(dtypes), groups=groups, **options
    )
    image, output = n * groups * c * h * w * stride**2, n * groups * k * h * w
    return work, {"x": image, "filter": groups * k * c * r * r, "y": output}


@st.composite
def streams(draw):
    work = Streaming(draw(sizes(28)), draw(dtypes), draw(st.integers(0, 100)))
    return work, dict.fromkeys("xyz"[: draw(st.integers(1, 3))], work.elements)


@st.composite
def reductions(draw):
    rows, length, passes = draw(sizes(14)), draw(sizes(16)), draw(st.integers(1, 3))
    work = Reduction(rows, length, draw(dtypes), draw(st.integers(1, 20)), passes)
    return work, {"x": rows * length, "y": rows * (length if passes > 1 else 1)}


@st.composite
def strided_rows(draw):
    outer, length, stride = draw(sizes(8)), draw(sizes(18)), draw(st.just(1) | sizes(10))
    rows, dtype, keep = outer * stride, draw(dtypes), min(length, draw(sizes(18)))
    work, written = draw(
        st.sampled_from(
            [
                (Reduction(rows, length, dtype, 1, 1, stride), 1),
                (Reduction(rows, length, dtype, 9, 3, stride), length),
                (Scan(rows, length, dtype, stride), length),
                (Sort(rows, length, dtype, keep, stride), keep),
            ]
        )
    )
    return work, {"x": rows * length, "y": rows * written}


@st.composite
def permutations(draw):
    shape = tuple(draw(st.lists(sizes(7), min_size=2, max_size=4)))
    work = Permutation(shape, tuple(draw(st.permutations(range(len(shape))))), draw(dtypes))
    return work, dict.fromkeys("xy", prod(shape))


@st.composite
def launches(draw, kind, works, warm=True):
    """A device's name, a work, and its operands wherever the device could hold them."""
    name = draw(st.sampled_from([name for name, spec in SPECS.items() if spec.kind == kind]))
    work, operands = draw(works())
    levels = st.sampled_from(["gm", "l3"] if kind == "xpu" else ["gm"])
    distances = st.just(float("inf")) | (sizes(26) if warm else st.nothing())
    output = list(operands)[-1]
    flows = tuple(
        OperandTraffic(
            key, draw(levels), count * work.dtype.itemsize, key == output, draw(distances)
        )
        for key, count in operands.items()
    )
    return name, work, flows


@cache
def machine(name, key=None, factor=1):
    """A device whose clock no power limit moves, with one figure multiplied."""
    overrides = {"power": None}
    if key:
        table, field = key.split(".")
        value = getattr(getattr(SPECS[name], table), field) * factor
        overrides[key] = f"{value} B/s" if field == "bandwidth" else value
    return describe(load_spec(name, overrides))


def lane_operations(work, algorithm):
    """The least that the algorithm needs, with a multiply-accumulate counted as one."""
    if isinstance(work, Gemm):
        return work.batch * work.m * work.n * work.k
    if isinstance(work, Convolution):
        outputs = work.batch * work.filters * work.out_height * work.out_width
        taps = WINOGRAD.get(algorithm, work.kernel_height * work.kernel_width)
        return outputs * taps * work.channels / work.groups
    if isinstance(work, Reduction):
        return work.rows * work.length * work.ops
    return work.elements * work.ops if isinstance(work, Streaming) else 0


briefly = settings(max_examples=settings().max_examples // 3)
every_kind = pytest.mark.parametrize("kind", KINDS)
every_work = pytest.mark.parametrize(
    "works", [gemms, convolutions, streams, reductions, strided_rows, permutations]
)


@every_kind
@every_work
@briefly
@given(data=st.data())
def test_nothing_beats_the_physical_limit_of_its_algorithm(kind, works, data):
    name, work, flows = data.draw(launches(kind, works, warm=False))
    spec, cost = SPECS[name], estimate_cost(describe(SPECS[name]), work, flows)
    ((table, field),) = (ENGINES[engine] for engine in cost.operations)
    units = getattr(spec, table)
    rates = getattr(units, field)
    as_tf32 = work.dtype == float32 and field.startswith("tensor")
    peak = rates.tf32 if as_tf32 else max(getattr(rates, work.dtype.name), rates.float32)
    limits = [lane_operations(work, cost.plan.get("algorithm")) / (units.count * peak * spec.clock)]
    for level in {flow.level for flow in flows}:
        nbytes = sum(flow.nbytes for flow in flows if flow.level == level)
        limits.append(nbytes / getattr(spec, level).bandwidth)
    assert cost.busy_seconds >= max(limits) * (1 - 1e-9)


@pytest.mark.parametrize("kind", ["gpu", "cpu"])
@every_work
@briefly
@given(data=st.data())
def test_memory_never_moves_more_than_its_cache_was_asked_for(kind, works, data):
    name, *launch = data.draw(launches(kind, works))
    device = describe(SPECS[name])
    cost = estimate_cost(device, *launch)
    for moved in (cost.read_bytes, cost.written_bytes):
        assert moved.get("gm", 0) <= moved.get(device.cache, 0)


@pytest.mark.parametrize("name", ["a100-sxm4-80g", "p4"])
def test_rows_that_straddle_lines_cost_time_but_no_more_bytes(name):
    def product(k):
        sizes = {"a": 8192 * k, "b": 8192 * k, "c": 8192 * 8192}
        flows = tuple(
            OperandTraffic(key, "gm", 4 * count, key == "c") for key, count in sizes.items()
        )
        tile = (TileShape(128, 128, 8, 64, 32, 8),)
        return estimate_cost(
            machine(name), Gemm(8192, 8192, k, float32, trans_b=True, tiles=tile), flows
        )

    even, odd = product(4096), product(4097)
    assert odd.read_bytes["gm"] == pytest.approx(even.read_bytes["gm"] * 4097 / 4096, rel=0.01)
    assert odd.unit_seconds["gm"] > 2 * even.unit_seconds["gm"]


@every_kind
@every_work
@briefly
@given(data=st.data())
def test_more_bandwidth_never_slows_a_launch(kind, works, data):
    name, *launch = data.draw(launches(kind, works))
    factor, before = (
        data.draw(st.sampled_from([1.1, 4])),
        estimate_cost(machine(name), *launch).seconds,
    )
    for key in BANDWIDTHS[kind]:
        assert estimate_cost(machine(name, key, factor), *launch).seconds <= before * (1 + 1e-9), (
            key
        )


@every_kind
@every_work
@briefly
@given(data=st.data())
def test_twice_the_engines_never_slow_a_launch(kind, works, data):
    name, *launch = data.draw(launches(kind, works))
    before = estimate_cost(machine(name), *launch).seconds
    for table in UNITS[kind]:
        assert estimate_cost(machine(name, f"{table}.count", 2), *launch).seconds <= before * (
            1 + 1e-9
        )


@pytest.mark.parametrize("name", SPECS)
def test_idle_latency_and_peak_bandwidth_equal_their_formulas(name):
    spec = SPECS[name]

    def copy(device, elements):
        flows = (
            OperandTraffic("x", "gm", 4 * elements, False),
            OperandTraffic("y", "gm", 4 * elements, True),
        )
        return estimate_cost(describe(device), Streaming(elements, float32, ops=0), flows).seconds

    assert copy(spec, 1) == pytest.approx(spec.launch.start + 2 * spec.gm.latency, abs=2e-9)
    assert 8 * 2**36 / copy(spec, 2**36) == pytest.approx(
        spec.gm.bandwidth * spec.gm.efficiency, rel=1e-3
    )


@pytest.mark.parametrize("name", ["h100-sxm", "a100-sxm4-80g", "t4", "p100"])
@briefly
@given(m=sizes(11), n=sizes(11), k=sizes(11), batch=st.sampled_from([1, 16]))
@example(m=4, n=1, k=512, batch=1)
@example(m=1, n=64, k=1000, batch=1)
def test_a_product_in_float16_is_no_slower_than_in_float32(name, m, n, k, batch):
    def seconds(dtype):
        counts = {"a": m * k, "b": k * n, "c": m * n}
        flows = (
            OperandTraffic(x, "gm", batch * counts[x] * dtype.itemsize, x == "c") for x in counts
        )
        return estimate_cost(
            describe(SPECS[name]), Gemm(m, n, k, dtype, batch=batch), tuple(flows)
        ).seconds

    assert seconds(float16) <= seconds(float32) * 1.001


def test_without_tensor_cores_a_float16_convolution_keeps_winograd():
    def cost(dtype):
        work = Convolution(32, 64, 64, 56, 56, 3, 3, dtype, channels_last=True)
        counts = {"x": 32 * 64 * 56 * 56, "filter": 64 * 64 * 9, "y": 32 * 64 * 56 * 56}
        flows = tuple(OperandTraffic(x, "gm", counts[x] * dtype.itemsize, x == "y") for x in counts)
        return estimate_cost(describe(SPECS["p100"]), work, flows)

    assert "winograd" in cost(float16).plan["algorithm"]
    assert cost(float16).seconds <= cost(float32).seconds


@every_kind
@every_work
@briefly
@given(st.data())
def test_a_batch_costs_exactly_what_its_launches_cost_alone(kind, works, data):
    name, work, flows = data.draw(launches(kind, works))
    # Other sizes of the same launch, so that batches do form.
    sized = [key for key, value in asdict(work).items() if type(value) is int and key != "passes"]
    changes = st.dictionaries(st.sampled_from(sized), sizes(5)) if sized else st.just({})
    requests = [
        (machine(name), replace(work, **change), scaled(flows, factor), None)
        for factor, change in enumerate(data.draw(st.lists(changes, min_size=6, max_size=6)), 1)
    ]
    forget_costs()
    alone = [estimate_cost(*request) for request in requests]
    forget_costs()
    assert estimate_costs(requests + requests[:2]) == alone + alone[:2]


def scaled(flows, factor):
    return tuple(flow._replace(nbytes=flow.nbytes * factor) for flow in flows)
