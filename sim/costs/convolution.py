"""The algorithms that a convolution library chooses between."""

from collections.abc import Sequence

import numpy as np

from xpusim.configs.specs import GPUSpec
from xpusim.memory.dtypes import float32
from xpusim.sim.costs import gemm_partitioned, gemm_tiled, passes
from xpusim.sim.costs.bill import Bill
from xpusim.sim.costs.formulas import anywhere, ceil_div, pad
from xpusim.sim.costs.tiles import BATCHED_TILES, CONV_TILES, TENSOR_TILES
from xpusim.sim.machine import Machine
from xpusim.sim.work import Convolution, Gemm, OperandTraffic, Streaming

# Fused Winograd F(2x2, 3x3): a block takes this many filters by this many tiles, 8 channels a step.
_FUSED_FILTERS, _FUSED_TILES, _FUSED_CHANNELS = 32, 32, 8


def algorithms(machine: Machine, work: Convolution, flows: Sequence[OperandTraffic]) -> list[Bill]:
    spec = machine.spec
    taps = work.kernel_height * work.kernel_width
    pixels = work.batch * work.out_height * work.out_width
    channels, filters = work.channels // work.groups, work.filters // work.groups
    implicit = Gemm(
        pixels, filters, taps * channels, work.dtype, work.a, work.b, work.groups, taps=taps
    )
    if isinstance(spec, GPUSpec):
        bills = _on_gpu(machine, spec, work, implicit, flows)
    else:
        bills = {"implicit_gemm": gemm_partitioned.gemm(machine, implicit, flows, gathers=True)}
    if anywhere(work.groups > 1):
        # Narrow groups would leave a matrix tile almost empty; each lane takes an output instead.
        direct = Streaming(pixels * work.filters, float32, 2 * taps * channels)
        bills["direct"] = passes.streaming(machine, direct, flows)
    for name, bill in bills.items():
        bill.plan["algorithm"] = name
    return list(bills.values())


def is_aligned(spec: GPUSpec, work: Convolution) -> bool:
    return gemm_tiled.is_aligned(
        spec, work.dtype, work.channels // work.groups, work.filters // work.groups
    )


def suits_winograd(work: Convolution) -> bool:
    ruled_out = (work.kernel_height != 3) | (work.kernel_width != 3) | (work.groups != 1)
    sums_in_float32 = work.dtype.is_float and work.dtype.itemsize <= 4
    return work.dense and sums_in_float32 and not anywhere(ruled_out)


def _on_gpu(
    machine: Machine,
    spec: GPUSpec,
    work: Convolution,
    implicit: Gemm,
    flows: Sequence[OperandTraffic],
) -> dict[str, Bill]:
    assert machine.matrix is not None
    rate = gemm_tiled.fma_rate(machine, work.dtype)
    bills = {
        "implicit_gemm": gemm_tiled.tiled(
            machine, machine.vector, rate, spec.fma_conv, implicit, flows, CONV_TILES
        )
    }
    if fast := gemm_tiled.tensor_rate(machine, work.dtype, work.tf32, is_aligned(spec, work)):
        bill = gemm_tiled.tiled(
            machine, machine.matrix, fast, spec.tensor_conv, implicit, flows, TENSOR_TILES
        )
        if not work.channels_last:  # tensor cores read along channels
            bill.extra_pass("to_nhwc", sum(flow.nbytes for flow in flows), launches=3)
        bills["tensor_implicit_gemm"] = bill
    at_full_rate = fast and is_aligned(spec, work) and work.channels_last
    if suits_winograd(work) and (work.dtype == float32 or not at_full_rate):
        bills["fused_winograd"] = _fused_winograd(machine, spec, work, flows, rate)
        bills["winograd"] = _unfused_winograd(machine, spec, work, flows, rate)
    return bills


def _fused_winograd(
    machine: Machine, spec: GPUSpec, work: Convolution, flows: Sequence[OperandTraffic], rate: float
) -> Bill:
    """F(2x2, 3x3) in one kernel: 16 products for four outputs, where a direct sum takes 36."""
    tiles = work.batch * ceil_div(work.out_height, 2) * ceil_div(work.out_width, 2)
    tile_blocks = work.batch * ceil_div(work.out_height, 8) * ceil_div(work.out_width, 16)
    filter_blocks = ceil_div(work.filters, _FUSED_FILTERS)
    depth = pad(work.channels, _FUSED_CHANNELS) + spec.winograd.prologue
    block_cycles = (
        16
        * _FUSED_TILES
        * _FUSED_FILTERS
        * depth
        / gemm_tiled.sustained(spec, rate, spec.winograd.efficiency)
    )
    operations = 2 * 16 * tiles * work.filters * work.channels
    blocks = np.maximum(1, tile_blocks * filter_blocks)
    bill = gemm_tiled.in_waves(machine, machine.vector, blocks, block_cycles, operations, rate)
    for flow in flows:
        rereads = (
            filter_blocks
            if flow.operand == work.a
            else tile_blocks
            if flow.operand == work.b
            else 1
        )
        bill.move(flow, flow.nbytes * rereads)
    bill.extra_pass(
        "transforms", 16 * work.filters * work.channels * work.dtype.itemsize, launches=1
    )
    bill.plan["blocks"] = blocks
    return bill


def _unfused_winograd(
    machine: Machine, spec: GPUSpec, work: Convolution, flows: Sequence[OperandTraffic], rate: float
) -> Bill:
    """F(4x4, 3x3): three transforms through memory, around 36 GEMMs."""
    tiles = work.batch * ceil_div(work.out_height, 4) * ceil_div(work.out_width, 4)
    products = Gemm(tiles, work.filters, work.channels, work.dtype, "", "", batch=36)
    bill = gemm_tiled.tiled(
        machine, machine.vector, rate, spec.fma_gemm, products, flows, BATCHED_TILES
    )
    transformed = 36 * (tiles * (work.channels + work.filters) + work.channels * work.filters)
    bill.extra_pass(
        "transforms", transformed * work.dtype.itemsize, 3, spec.winograd.transform_efficiency
    )
    return bill
