"""A decoder on its cards, under some serving software."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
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
from xpusim.models.llm.steps import StepUsage
from xpusim.models.llm.usage import Clock
from xpusim.numerics.arrays import Array
from xpusim.sim.batching import Policy, Request, Schedule, Step, serve


class Served(NamedTuple):
    """`usages` has a row for one step of each of the schedule's runs."""

    requests: Sequence[Request]
    schedule: Schedule
    usages: Array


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
        return Clock(self.software.costs, self.spec.host.slowdown, self.spec.kind == "cpu")

    def memories(self, input_len: int) -> list[CardMemory]:
        """Those of each stage, with room for the largest step that such prompts make."""
        software = self.software
        tokens = max(software.step_tokens, 0 if software.splits_prompts else input_len)
        return stage_memories(self.decoder, self.parallelism, software, self.spec.gm.size, tokens)

    def fullest(self, input_len: int, tokens: int) -> CardMemory:
        """That of the card which holds the fewest sequences of this many tokens."""
        return min(self.memories(input_len), key=lambda each: (each.sequences(tokens), each.spare))

    def serve(
        self, requests: Sequence[Request], memory: CardMemory, concurrency: int | None
    ) -> Served:
        software, usage_of = self.software, lru_cache(maxsize=None)(self.steps.of)
        policy = Policy(
            software.step_tokens,
            software.sequences,
            software.splits_prompts,
            software.mixes_phases,
            software.reserves_answers,
            self.parallelism.pipeline,
        )

        def seconds_of(step: Step) -> float:
            return float(self.clock.seconds(usage_of(step)))

        schedule = serve(requests, policy, memory.cache, seconds_of, concurrency)
        return Served(requests, schedule, np.array([usage_of(step) for step, _ in schedule.runs]))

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
        return StepUsage(self.decoder, self.parallelism, spec, stage, handover, library)
