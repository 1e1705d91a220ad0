"""Running a compiled kernel's grid, and recording its work and the memory that it touched."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.tensors import Storage
from xpusim.frontends.triton.analysis import Analysis
from xpusim.frontends.triton.arguments import TensorArgument, argument_texts
from xpusim.frontends.triton.compiler import ask
from xpusim.frontends.triton.costs import Costs
from xpusim.frontends.triton.ir import parse
from xpusim.frontends.triton.running import Run
from xpusim.frontends.triton.sampling import Sampler, is_worth_sampling, window_of
from xpusim.frontends.triton.storages import Memories, StorageMemory
from xpusim.frontends.triton.translation import Translation, translate
from xpusim.kernels.tiles.lanes import Lanes
from xpusim.memory.origins import Site
from xpusim.memory.ranges import Extent
from xpusim.numerics.arrays import Array, Shape
from xpusim.sim.programs import OffChip, Programs, Resources, Sample
from xpusim.sim.trace import Task, View

_MOST_IRREGULAR_PROGRAMS = 2**18


class Recording(NamedTuple):
    """For each of the task's views: its storage, and the bytes of that which it touched."""

    task: Task
    storages: Sequence[Storage]
    extents: list[Extent]
    guessed: Site | None


class Kernel:
    """One of Triton's compiled kernels, on one card. `remembered` has its like launches."""

    def __init__(self, card: Card, compiled: Any) -> None:
        self.card, self.name = card, str(compiled.src.name)
        self.answers = ask(compiled)
        self.warps: int = compiled.metadata.num_warps
        self.shared_bytes: int = compiled.metadata.shared
        self.remembered: dict[Hashable, tuple[Recording, list[int]]] = {}
        self._source, self._stages = compiled.src, compiled.metadata.num_stages
        self._code = compiled.src.fn.fn.__code__
        self._translations: dict[bool, Translation] = {}

    @cached_property
    def analysis(self) -> Analysis:
        return Analysis(parse(self.answers.ttir).regions[0])

    @cached_property
    def depends_on_data(self) -> bool:
        """Whether data decides an address, a mask or a branch."""
        return not self.analysis.deciding.isdisjoint(self.analysis.from_memory)

    def record(
        self,
        grid: Shape,
        arguments: Sequence[Any],
        computes: bool,
        is_silent: bool = False,
        is_reported: bool = True,
    ) -> Recording:
        run = Run(self.card, self.name, grid, self.warps, computes, is_silent)
        memories, work = Memories(run), self._outline(grid, run.lanes)
        machine = self.card.ctx.device.machine
        wave = machine.vector.units * machine.resident_programs(work, 0)
        run.is_one_wave, window = prod(grid) <= wave, window_of(grid, wave)
        with run.noting_non_finite():
            traces: dict[tuple[int, ...], int] = {}
            program = self._start(run, memories, arguments, traces)
            sampler, first = Sampler(grid, program), min(window, prod(grid))
            may_sample = not (computes or self.analysis.waits) and is_worth_sampling(grid, window)
            for number in range(first if may_sample else 0):
                sampler.trace(number)
            # A few programs cannot stand for lengths and indices that differ in all of them.
            is_irregular = self.analysis.follows_data and not run.guessed
            if may_sample and not (is_irregular and prod(grid) <= _MOST_IRREGULAR_PROGRAMS):
                work, ran = _sampled(work, run, memories, sampler)
            else:
                rest = map(program, range(len(sampler.traces), prod(grid)))
                ran = np.fromiter(chain(sampler.traces.values(), rest), np.int32)
                work = replace(work, trace_of=ran, blocks=np.array(run.blocks))
        longest = max(run.turns.values(), default=0)
        work = replace(work, steps=run.steps, traces=tuple(traces), longest_queue=longest)
        if is_reported:
            work = replace(
                work, arguments=self._texts(arguments), examples=run.sightings.examples()
            )
        return self._described(work, ran, list(memories.reached.values()), run.guessed)

    def _texts(self, arguments: Sequence[Any]) -> tuple[tuple[str, str], ...]:
        texts = argument_texts(self._source, arguments)
        return (*texts.items(), ("num_warps", str(self.warps)), ("num_stages", str(self._stages)))

    def _start(
        self,
        run: Run,
        memories: Memories,
        arguments: Sequence[Any],
        traces: dict[tuple[int, ...], int],
    ) -> Callable[[int], int]:
        """The function that runs the program of this number, and gives that of its trace."""
        if run.computes not in self._translations:
            costs = Costs(self.analysis, self.answers, run.ctx, run.lanes.threads)
            made = translate(self.analysis, self.answers, costs, run.computes)
            self._translations[run.computes] = made
        start, run.lines = self._translations[run.computes]
        run.from_memory = self.analysis.from_memory
        values = [
            memories.argument(each, value.type.dtype) if isinstance(each, TensorArgument) else each
            for each, value in zip(arguments, self.analysis.body[0].arguments, strict=True)
        ]
        is_odd = any(isinstance(each, np.floating) and not isfinite(each) for each in arguments)
        reached = memories.reached.values()
        run.has_odd_inputs = lambda: is_odd or any(each.has_odd_inputs() for each in reached)
        program, rank = start(run, memories, *values), len(run.grid)
        lasting = dict(run.overflows)  # of what is computed once for all programs
        width, height = (*run.grid, 1)[:2]

        def trace(number: int) -> int:
            ids = number % width, number // width % height, number // (width * height)
            run.begin(number, ids[:rank])
            if run.makers or run.overflows:
                run.makers, run.overflows = {}, dict(lasting)
            program(*ids)
            return traces.setdefault(tuple(run.instruction_trace), len(traces))

        return trace

    def _outline(self, grid: Shape, lanes: Lanes) -> Programs:
        code, answers, nothing = self._code, self.answers, np.zeros(0, np.int32)
        last = max((line for *_, line in code.co_lines() if line), default=code.co_firstlineno)
        return Programs(
            *(grid, lanes.threads, self.shared_bytes, (), (), nothing, nothing),
            source=(code.co_filename, range(code.co_firstlineno, last + 1)),
            resources=Resources(answers.registers, answers.stack_bytes) if lanes.is_gpu else None,
        )

    def _described(
        self, work: Programs, ran: Array, memories: list[StorageMemory], guessed: Site | None
    ) -> Recording:
        """`ran` has the traces of the programs that were run."""
        views, storages, extents = [], [], []
        growth = _growth(work, ran) if work.sample else {}
        for memory in memories:
            for written in (False, True):
                if footprint := memory.footprint(written):
                    extent, coverage = footprint.touched, footprint.coverage
                    if work.sample:
                        extent = Extent(extent.start, extent.end, exact=False)
                        held = sum(prod(view.shape) for view in memory.views) / memory.size
                        most = min(held, extent.nbytes / memory.storage.nbytes)
                        grown = coverage * growth.get((memory.operand, written), 1)
                        coverage = max(coverage, min(most, grown))
                    head = memory.operand, memory.dtype, (memory.size,), None
                    views.append(View(*head, coverage, not written, written))
                    storages.append(memory.storage)
                    extents.append(extent)
        task = Task(self.name, self.name, False, "compute", work, tuple(views))
        return Recording(task, storages, extents, guessed)


def _sampled(
    work: Programs, run: Run, memories: Memories, sampler: Sampler
) -> tuple[Programs, Array]:
    """Once the window has run."""
    blocks, window = np.array(run.blocks), len(sampler.traces)
    touched = {
        (memory.operand, written): footprint.coverage * memory.storage.nbytes
        for memory in memories.reached.values()
        for written in (False, True)
        if (footprint := memory.footprint(written))
    }
    trace_of = sampler.whole_grid()
    sample = Sample(len(sampler.traces), window, touched)
    ran = np.array(list(sampler.traces.values()))
    return replace(work, trace_of=trace_of, blocks=blocks, sample=sample), ran


def _growth(work: Programs, ran: Array) -> dict[tuple[str, bool], float]:
    """For each operand as it is read or written: the whole grid's bytes over the sample's."""
    whole, part = Counter[tuple[str, bool]](), Counter[tuple[str, bool]]()
    for totals, programs in ((whole, work.trace_of), (part, ran)):
        for (_, _, action), times in zip(work.steps, work.executions(programs), strict=True):
            if isinstance(action, OffChip):
                totals[action.operand, action.kind.writes] += times * action.coalescing.nbytes
    return {key: whole[key] / nbytes for key, nbytes in part.items() if nbytes}
