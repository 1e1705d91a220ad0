"""What a GPU's SMs can do: their rates on matrix products, and their occupancy."""

from math import prod, sqrt
from typing import NamedTuple

import numpy as np

from xpusim.configs.coefficients import MainLoop
from xpusim.configs.specs import GPUSpec
from xpusim.memory.dtypes import DType, float32, float64, int8
from xpusim.memory.space import round_up
from xpusim.sim.costs.formulas import (
    MATRIX_STEP,
    SUM_BYTES,
    VECTOR_BYTES,
    Num,
    anywhere,
    clamp,
    hit_rate,
    reload_factor,
)
from xpusim.sim.costs.hardware import DotCycles, Engine, Machine, RowPasses
from xpusim.sim.costs.kinds.gpu.tiles import WARP, occupancy
from xpusim.sim.programs import Arithmetic, Product, Programs
from xpusim.sim.work import Convolution, Gemm, Reduction

# A tile kernel's thread has registers for pointers and counters, then for its largest tile.
_BASE_REGISTERS, _MAX_REGISTERS = 32, 255
# A warp's registers come in units of 256.
_REGISTER_GRANULE = 8
# Each of an SM's partitions has its part of the lanes, and a warp runs on only one.
_PARTITIONS = 4


class GemmLoop(NamedTuple):
    """A GEMM's main loop on an engine that does `rate` multiply-accumulates a cycle in each SM."""

    engine: Engine
    rate: float
    coefficients: MainLoop


def summed_as(dtype: DType) -> DType:
    return float32 if dtype.is_float and dtype.itemsize == 2 else dtype


class GPU(Machine):
    """A GPU's machine. Rates are multiply-accumulates a cycle in one SM."""

    spec: GPUSpec
    matrix: Engine

    def fma_rate(self, dtype: DType) -> float:
        return self.vector.lane_rate(summed_as(dtype))

    def full_tensor_rate(self, work: Gemm | Convolution | Product) -> float:
        """0 where the tensor cores lack the work's type."""
        name = "tf32" if work.tf32 and work.dtype == float32 else work.dtype.name
        return self.matrix.macs_per_cycle.get(name, 0)

    def tensor_rate(self, work: Gemm | Convolution) -> float:
        """The rate for the work as its operands lie; 0 where tensor cores cannot be used."""
        # Integer tensor cores read both operands along k.
        if isinstance(work, Gemm) and not (
            work.matrix_engine and (work.dtype != int8 or (work.trans_b and not work.trans_a))
        ):
            return 0
        rate = self.full_tensor_rate(work)
        # One float64 fills a lane's operand, so no row can start in the middle of one.
        if not rate or work.dtype == float64 or self.is_aligned(work):
            return rate
        return rate * self.spec.sm.unaligned_tensor_rate

    def is_aligned(self, work: Gemm | Convolution) -> bool:
        """Whether all the work's rows start where tensor cores can load them."""
        if isinstance(work, Gemm):
            depth = work.k // work.taps
            rows = [work.m if work.trans_a else depth, depth if work.trans_b else work.n, work.n]
        else:
            rows = [work.channels // work.groups, work.filters // work.groups]
        return not any(
            anywhere(row * work.dtype.bits % (8 * self.matrix_alignment)) for row in rows
        )

    def is_unaligned(self, work: Gemm | Convolution) -> bool:
        if not (full_rate := self.full_tensor_rate(work)):
            return False
        if isinstance(work, Convolution):
            return not self.is_aligned(work)
        return (self.tensor_rate(work) or self.fma_rate(work.dtype)) != full_rate

    def sustained(self, rate: float, efficiency: float) -> float:
        """A loop's rate with this card's correction, which never lifts it above the rated peak."""
        return rate * min(1, efficiency * self.spec.sm.sustained_clock)

    def loop_cycles(
        self, loop: GemmLoop, dtype: DType, m: Num, n: Num, depth: Num, spent: Num
    ) -> Num:
        """An SM's cycles for an m by n tile of this depth, which its overheads make `spent`."""
        on_tensor_cores, area = loop.engine is self.matrix, m * n
        reloads = reload_factor(loop.coefficients, m, n, 0.75 if on_tensor_cores else 1)
        cap = self.spec.sm.tensor_cap if on_tensor_cores and dtype.is_float else 1
        rate = self.sustained(loop.rate / cap, loop.coefficients.efficiency)
        cycles = area * reloads / rate * spent
        # The loop's own losses hide behind capped products.
        return np.maximum(cycles, area * depth / loop.rate) if cap < 1 else cycles

    def row_passes(self, work: Reduction) -> RowPasses:
        rows, sm, row_bytes = self.spec.rows, self.spec.sm, work.length * work.dtype.itemsize
        on_chip = hit_rate(rows.on_chip, row_bytes)
        in_flight = rows.softmax_in_flight if work.passes > 2 else rows.norm_in_flight
        footprint = np.maximum(1, np.minimum(work.rows, in_flight) * row_bytes)
        # `**` would round a lone number differently from an array's.
        hits = np.power(np.minimum(1, self.cache_bytes / footprint), rows.steepness)
        # Each pass ends in a barrier, so a wave of rows takes a few memory latencies at least.
        threads = clamp(row_bytes / VECTOR_BYTES / rows.vectors_per_thread, 32, 1024)
        waves = np.maximum(1, work.rows * threads / (sm.max_threads * sm.count))
        return RowPasses(
            on_chip,
            missed=(1 - on_chip) * (1 - hits) * rows.reread,
            efficiency=rows.efficiency * np.where(row_bytes % VECTOR_BYTES, rows.unaligned, 1),
            latency_cycles=waves * work.passes * rows.pass_cycles,
        )

    def resident_programs(self, work: Programs, staging_bytes: int) -> int:
        tiles = (
            action.elements if isinstance(action, Arithmetic) else action.m * action.n
            for _, _, action in work.steps
            if isinstance(action, Arithmetic | Product)
        )
        registers = min(_MAX_REGISTERS, _BASE_REGISTERS + max(tiles, default=0) // work.threads)
        if work.resources:
            registers = round_up(work.resources.registers, _REGISTER_GRANULE)
        shared_bytes = work.on_chip_bytes + staging_bytes
        return max(1, occupancy(self.spec.sm, work.threads, registers, shared_bytes))

    def staging_room(self, work: Programs) -> int:
        return self.spec.sm.block_shared_limit - work.on_chip_bytes

    def dot_cycles(self, dot: Product, threads: int, active: int) -> DotCycles:
        spec = self.spec
        if dot.matrix_engine and (rate := self.full_tensor_rate(dot)):
            loop, largest = GemmLoop(self.matrix, rate, spec.tensor_gemm), (128, 256)
            m, n, k = (round_up(size, MATRIX_STEP) for size in (dot.m, dot.n, dot.k))
        else:
            loop, largest = (
                GemmLoop(self.vector, self.fma_rate(dot.dtype), spec.fma_gemm),
                (128, 128),
            )
            m, n, k = dot.m, dot.n, dot.k
        # A tile past the library's largest does no better than that one.
        cycles = self.loop_cycles(loop, dot.dtype, *largest, k, k) * (m * n / prod(largest))
        if loop.engine is self.matrix:
            cycles = max(cycles, self.loop_cycles(loop, dot.dtype, m, n, k, k))
        else:  # at each step of k, a thread loads a row and a column for its square of sums
            words = 2 * sqrt(m * n * min(threads, m * n)) * k
            cycles = max(cycles, words * max(4, dot.dtype.itemsize) / self.access.wavefront_bytes)
        # Sums that do not fit the registers go out through the port and back at each step.
        room = min(_MAX_REGISTERS, spec.sm.registers // threads) - _BASE_REGISTERS
        spilt = max(0, dot.m * dot.n - room * threads) * SUM_BYTES * -(-dot.k // MATRIX_STEP)
        return DotCycles(
            loop.engine,
            loop.rate,
            float(cycles),
            uses=min(1, threads / WARP / _PARTITIONS),
            spill_cycles=self.vector.port_cycles(2 * spilt, 0),
        )
