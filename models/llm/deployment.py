"""A decoder on its cards, under some serving software."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from xpusim.configs import DeviceSpec
from xpusim.configs.libraries import AUTOMATIC
from xpusim.configs.serving import Software
from xpusim.configs.specs import GPUSpec
from xpusim.configs.systems import SystemSpec
from xpusim.models.llm.decoder import Decoder
from xpusim.models.llm.memory import CardMemory, stage_memories
from xpusim.models.llm.parallelism import Parallelism
from xpusim.models.llm.steps import StepUsage, step_usage
from xpusim.models.llm.usage import Clock
from xpusim.models.llm.workload import Workload
from xpusim.numerics.arrays import Array
from xpusim.sim.batching import Policy, Request, Schedule, Step, serve


class Waits(NamedTuple):
    """Seconds, for each request. One with a single token has no time for a later one."""

    ttft: Array
    tpot: Array
    latency: Array


class Served(NamedTuple):
    """`usages` has a row for one step of each of the schedule's runs, and `counts` their steps."""

    requests: Sequence[Request]
    schedule: Schedule
    usages: Array
    counts: Array
    waits: Waits


@dataclass(frozen=True)
class Deployment:
    """There is no `system` for one card."""

    decoder: Decoder
    spec: DeviceSpec
    system: SystemSpec | None
    parallelism: Parallelism
    software: Software

    @cached_property
    def clock(self) -> Clock:
        costs = self.software.costs(self.spec.architecture)
        return Clock(costs, self.spec.host.slowdown, self.spec.kind == "cpu")

    def memories(self, workload: Workload) -> list[CardMemory]:
        """Those of each stage, with room for the largest step."""
        software, prompt = self.software, workload.input_len.most
        tokens = max(software.step_tokens, 0 if software.splits_prompts else prompt)
        return stage_memories(self.decoder, self.parallelism, software, self.spec.gm.size, tokens)

    def fullest(self, workload: Workload) -> CardMemory:
        """That of the card which holds the fewest of the longest requests."""
        tokens = workload.most_tokens
        return min(self.memories(workload), key=lambda each: (each.sequences(tokens), each.spare))

    def prompt_steps(self, workload: Workload) -> int:
        """The steps that the longest prompt takes alone."""
        software = self.software
        return -(-workload.input_len.most // software.step_tokens) if software.splits_prompts else 1

    def serve(self, workload: Workload, memory: CardMemory, slowdown: float = 1) -> Served:
        """With every step `slowdown` times as long, to show what an error would do to a queue."""
        software, requests = self.software, workload.drawn()
        policy = Policy(
            software.step_tokens,
            software.sequences,
            software.splits_prompts,
            software.mixes_phases,
            software.reserves_answers,
            self.parallelism.pipeline,
        )

        @cache
        def priced(step: Step) -> tuple[float, Array]:
            used = self.steps.of(step)
            return float(self.clock.seconds(used)) * slowdown, used

        schedule = serve(requests, policy, memory.cache, lambda s: priced(s)[0], workload.clients)
        times = schedule.times
        marks = [(r.arrival, times[r.first], times[r.last], r.output_len) for r in requests]
        sent, first, last, tokens = np.array(marks).T
        outside, later = self.clock.request_seconds, tokens > 1
        each_later = (last - first)[later] / (tokens[later] - 1)
        return Served(
            requests,
            schedule,
            np.array([priced(step)[1] for step, _ in schedule.runs]),
            np.array([count for _, count in schedule.runs]),
            Waits(first - sent + outside, each_later, last - sent + outside),
        )

    @cached_property
    def steps(self) -> StepUsage:
        spec, system, (tensor, pipeline, _) = self.spec, self.system, self.parallelism
        if isinstance(spec, GPUSpec) and spec.quantised_library == AUTOMATIC:
            spec = spec.model_copy(update={"quantised_library": self.software.quantised_library})
        stage = handover = None
        if system:
            stage = system.group(tensor)
        if system and pipeline > 1:
            # The stages on either side of a node's end, if there is one, are the furthest apart.
            first = max(0, min(system.cards_per_node, system.cards - tensor) - tensor)
            handover = system.group(2, stride=tensor, first=first)
        library = self.software.collective_library
        return step_usage(self.decoder, self.parallelism, spec, stage, handover, library)
