"""Running drawn cases in every setting, and shrinking the first that fails."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

from xpusim.configs import DeviceSpec, load_spec
from xpusim.devices import InvalidArgument
from xpusim.devices.device import Precision
from xpusim.memory import DType
from xpusim.memory.allocators import ARENA_ALIGNMENT
from xpusim.testing.aliasing import Alias, each_tensor
from xpusim.testing.cases import (
    Case,
    CaseOutcome,
    KernelMismatch,
    Setting,
    attempt,
    diagnose,
)
from xpusim.testing.coverage import Coverage, Gap
from xpusim.testing.operands import parameter_of
from xpusim.testing.reproduction import code_for


class Drawn(NamedTuple):
    """A case that can run. `key` tells it from others, and `empty` is an input at size zero.

    `known` has the dimensions and attributes that it was made from.
    """

    case: Case
    key: str
    empty: bool
    known: Mapping[str, Any]


class Trial:
    """The devices and aliases that cases are tried with, and the tally of the runs."""

    def __init__(
        self, devices: list[DeviceSpec | str], precision: Precision, aliases: list[Alias], seed: int
    ) -> None:
        self.devices = devices
        self.counts: Counter[str] = Counter()
        # Whether each output's values have been compared.
        self.outputs: dict[str, bool] = {}
        # Why each declared alias has not been tried on any values; None once it has.
        self.obstacles: dict[Alias, str | None] = dict.fromkeys(
            aliases, "no case had values in such a tensor"
        )
        # The cases that count, for each type.
        self.counted: dict[DType, dict[str, Drawn]] = {}
        self._precision = precision
        self._seed = seed
        self._specs: dict[tuple[int, int | None], DeviceSpec] = {}

    def spec(self, device: DeviceSpec | str, l3_bytes: int | None = None) -> DeviceSpec:
        key = (self.devices.index(device), l3_bytes)
        if key not in self._specs:
            self._specs[key] = load_spec(
                device, None if l3_bytes is None else {"l3.size": l3_bytes}
            )
        return self._specs[key]

    def search(
        self,
        cases: Any,
        devices: Sequence[DeviceSpec | str],
        examples: int,
        coverage: Coverage,
        only_new: bool = False,
    ) -> None:
        __tracebackhide__ = True
        from hypothesis import HealthCheck, Phase, find, settings
        from hypothesis.errors import NoSuchExample, Unsatisfiable

        seen = set(coverage.gaps) if only_new else set()

        def valid(drawn: Drawn | None) -> bool:
            self.counts["skipped"] += drawn is None
            return drawn is not None and drawn.key not in seen

        quiet = settings(
            max_examples=examples,
            database=None,
            deadline=None,
            phases=[Phase.generate, Phase.shrink],
            suppress_health_check=list(HealthCheck),
        )
        try:
            smallest = find(
                cases.filter(valid),
                lambda drawn: self._failure(drawn, devices, coverage) is not None,
                settings=quiet,
                random=Random(self._seed),
            )
        except (NoSuchExample, Unsatisfiable):
            return
        self.require_pass(smallest, devices, coverage)
        raise AssertionError("A case failed, but passed when it was run again.")

    def require_pass(
        self, drawn: Drawn, devices: Sequence[DeviceSpec | str], coverage: Coverage
    ) -> None:
        __tracebackhide__ = True
        if (failure := self._failure(drawn, devices, coverage)) is None:
            return
        (setting, outcome), case = failure, drawn.case
        conditions = [f"{case.operator} fails on {self.spec(setting.device).name}"]
        conditions += [f"with {size:,} bytes of L3" for size in setting.overrides.values()]
        if setting.fail_allocation:
            conditions.append(f"when its allocation number {setting.fail_allocation} fails")
        if setting.alias:
            conditions.append("when '{}' and '{}' share memory".format(*setting.alias))
        code = code_for(case, setting, (outcome.case or case).expected)
        raise KernelMismatch(
            f"{' '.join(conditions)}:\n{diagnose(case, setting, outcome)}\n\n"
            "To reproduce it:\n\n" + textwrap.indent(code, "    ")
        )

    def _failure(
        self, drawn: Drawn, devices: Sequence[DeviceSpec | str], coverage: Coverage
    ) -> tuple[Setting, CaseOutcome] | None:
        self.counts["cases"] += 1
        gaps: list[Gap | None] = []
        for device in devices:
            for setting, outcome in self._runs(drawn.case, device):
                self.counts["runs"] += 1
                self.counts["gave_up"] += outcome.gave_up
                if outcome.problem:
                    return setting, outcome
                if not drawn.empty:
                    gaps += outcome.gaps.values()
                    self._tally(setting, outcome)
        given = (gap for gap in gaps if gap is not Gap.NOT_GIVEN)
        gap = Gap.EMPTY if drawn.empty else next(given, Gap.NOT_GIVEN)
        coverage.gaps[drawn.key] = None if None in gaps else gap
        if None in gaps:
            self.counted.setdefault(drawn.case.dtype, {})[drawn.key] = drawn
            coverage.has_several |= any(x.size > 1 for x in drawn.case.inputs.values())
        return None

    def _tally(self, setting: Setting, outcome: CaseOutcome) -> None:
        for name, gap in outcome.gaps.items():
            self.outputs[name] = self.outputs.get(name, False) or gap is None
        compared = None in outcome.gaps.values()
        self.counts["own"] += compared and not outcome.built_in
        if alias := setting.alias:
            self.counts["in_place"] += not outcome.not_aliased
            for declared in (alias, alias._replace(source=parameter_of(alias.source))):
                if self.obstacles.get(declared) and (compared or outcome.not_aliased):
                    self.obstacles[declared] = outcome.not_aliased

    def _runs(self, case: Case, device: DeviceSpec | str) -> Iterator[tuple[Setting, CaseOutcome]]:
        """L3 ample, tight and absent; each allocation failing in turn; then each alias."""

        def run(
            l3_bytes: int | None, fail: int | None = None, alias: Alias | None = None
        ) -> tuple[Setting, CaseOutcome]:
            overrides = {} if l3_bytes is None else {"l3.size": l3_bytes}
            setting = Setting(device, overrides, fail, self._precision, alias)
            return setting, attempt(case, setting, self.spec(device, l3_bytes))

        yield (ample := run(None))
        if ample[1].gave_up:
            raise InvalidArgument(f"{dict(case.shapes)} does not fit {self.spec(device).name}.")
        sizes: dict[int | None, int] = {None: ample[1].allocations}
        if used := ample[1].l3_bytes:
            if used > ARENA_ALIGNMENT:
                yield run(used - ARENA_ALIGNMENT)
            yield (absent := run(0))
            if absent[1].allocations != ample[1].allocations:
                sizes[0] = absent[1].allocations
        for l3_bytes, allocations in sizes.items():
            for nth in range(1, allocations + 1):
                yield run(l3_bytes, nth)
        for declared in self.obstacles:
            for alias in each_tensor(declared, case.shapes):
                for l3_bytes in (None, 0) if used else (None,):
                    yield run(l3_bytes, alias=alias)
