"""The algorithms that a GPU's convolution library chooses between."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from xpusim.memory.dtypes import float32
from xpusim.sim.costs.accumulator import CostAccumulator
from xpusim.sim.costs.convolution import implicit_gemm, with_direct
from xpusim.sim.costs.formulas import anywhere, ceil_div, pad
from xpusim.sim.costs.kinds.gpu.gemm_tiled import GemmKernels, in_waves, tiled
from xpusim.sim.costs.kinds.gpu.machine import GPU, GemmLoop
from xpusim.sim.costs.kinds.gpu.tiles import BATCHED_TILES, CONV_TILES, TENSOR_TILES
from xpusim.sim.work import Convolution, Gemm, Operands

# Fused Winograd F(2x2, 3x3): a block takes this many filters by this many tiles, 8 channels a step.
_FUSED_FILTERS, _FUSED_TILES, _FUSED_CHANNELS = 32, 32, 8
# A filter's gradient is a few tiles with a very long sum, which many blocks have to share.
_PIXEL_SPLITS = (1, 4, 16, 64, 256)


def algorithms(gpu: GPU, work: Convolution, operands: Operands) -> list[CostAccumulator]:
    spec, gemm = gpu.spec, implicit_gemm(work)
    splits: tuple[int, ...] = (1,)
    if work.weight_gradient:
        gemm, splits = _over_pixels(gemm), _PIXEL_SPLITS
    loop = GemmLoop(gpu.vector, gpu.fma_rate(work.dtype), spec.fma_conv)
    found = {"implicit_gemm": tiled(gpu, GemmKernels(loop, CONV_TILES, splits), gemm, operands)}
    if rate := gpu.tensor_rate(work):
        kernels = GemmKernels(GemmLoop(gpu.matrix, rate, spec.tensor_conv), TENSOR_TILES, splits)
        found["tensor_implicit_gemm"] = tensor = tiled(gpu, kernels, gemm, operands)
        if not work.channels_last:  # tensor cores read along channels
            tensor.extra_pass("to_nhwc", sum(traffic.nbytes for traffic in operands), launches=3)
    if _may_use_winograd(gpu, work):
        if not work.weight_gradient:
            found["fused_winograd"] = _fused_winograd(gpu, work, operands)
        found["winograd"] = _unfused_winograd(gpu, work, operands)
    return with_direct(gpu, work, operands, found)


def branches(gpu: GPU, work: Convolution) -> Hashable:
    return gpu.tensor_rate(work), _may_use_winograd(gpu, work), work.groups > 1


def _over_pixels(forward: Gemm) -> Gemm:
    """The product for the filters' gradient: the windows, transposed, by the result's gradient."""
    return replace(forward, m=forward.k, k=forward.m, taps=1)


def _may_use_winograd(gpu: GPU, work: Convolution) -> bool:
    """For a dense 3x3 with float32 sums, unless tensor cores take a 16-bit type as it lies."""
    sums_in_float32 = work.dtype.is_float and work.dtype.itemsize <= 4
    ruled_out = (work.kernel_height != 3) | (work.kernel_width != 3) | (work.groups != 1)
    if not sums_in_float32 or anywhere(ruled_out | (work.dense == 0)):
        return False
    return work.dtype == float32 or not (
        work.channels_last and gpu.full_tensor_rate(work) and gpu.is_aligned(work)
    )


def _fused_winograd(gpu: GPU, work: Convolution, operands: Operands) -> CostAccumulator:
    """F(2x2, 3x3) in one kernel: 16 products for four outputs, where a direct sum takes 36."""
    loop, rate = gpu.spec.winograd, gpu.fma_rate(work.dtype)
    tiles = work.batch * ceil_div(work.out_height, 2) * ceil_div(work.out_width, 2)
    tile_blocks = work.batch * ceil_div(work.out_height, 8) * ceil_div(work.out_width, 16)
    filter_blocks = ceil_div(work.filters, _FUSED_FILTERS)
    depth = pad(work.channels, _FUSED_CHANNELS) + loop.prologue
    block_cycles = 16 * _FUSED_TILES * _FUSED_FILTERS * depth / gpu.sustained(rate, loop.efficiency)
    operations = 2 * 16 * tiles * work.filters * work.channels
    blocks = np.maximum(1, tile_blocks * filter_blocks)
    accumulator = in_waves(gpu, gpu.vector, blocks, block_cycles, operations, rate)
    reads = {work.b: tile_blocks, work.a: filter_blocks}
    for traffic in operands:
        accumulator.move(traffic, traffic.nbytes * reads.get(traffic.operand, 1))
    transformed = 16 * work.filters * work.channels
    accumulator.extra_pass("transforms", transformed * work.dtype.itemsize, launches=1)
    accumulator.plan["blocks"] = blocks
    return accumulator


def _unfused_winograd(gpu: GPU, work: Convolution, operands: Operands) -> CostAccumulator:
    """F(4x4, 3x3): three transforms through memory, around 36 GEMMs."""
    tiles = work.batch * ceil_div(work.out_height, 4) * ceil_div(work.out_width, 4)
    products = Gemm(tiles, work.filters, work.channels, work.dtype, "", "", batch=36)
    loop = GemmLoop(gpu.vector, gpu.fma_rate(work.dtype), gpu.spec.fma_gemm)
    if work.weight_gradient:
        products = _over_pixels(products)
    accumulator = tiled(gpu, GemmKernels(loop, BATCHED_TILES), products, operands)
    transformed = 36 * (tiles * (work.channels + work.filters) + work.channels * work.filters)
    efficiency = gpu.spec.winograd.transform_efficiency
    accumulator.extra_pass("transforms", transformed * work.dtype.itemsize, 3, efficiency)
    return accumulator
