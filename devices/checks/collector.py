"""Gathering findings: folding repeats, allowing kinds, and raising or collecting them."""

import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, TypeAlias

from xpusim.devices.checks.faults import Faults
from xpusim.devices.request import Request
from xpusim.devices.streams import Stream
from xpusim.memory.allocation import Allocation
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.findings import (
    Finding,
    FindingError,
    FindingWarning,
    Kind,
    LaunchClue,
    Party,
    as_kind,
)
from xpusim.memory.origins import PythonSite, Site, user_site
from xpusim.memory.ranges import MAX_RUNS

Mode: TypeAlias = Literal["raise", "collect", "off"]


class Checks:
    """The findings of a system's sanitizer."""

    def __init__(self, mode: Mode) -> None:
        if mode not in ("raise", "collect", "off"):
            raise InvalidArgument(f"checks must be 'raise', 'collect' or 'off', not {mode!r}.")
        self.mode = mode
        self.enabled = mode != "off"
        # A strided read of more runs than this is checked for its bounds and lifetime alone.
        self.max_read_runs = MAX_RUNS
        self.allowed: frozenset[Kind] = frozenset()
        # How many have been reported, whether or not they were allowed.
        self.objections = 0
        self._faults: dict[int, Faults] = {}
        self._found: dict[object, Finding] = {}
        self._launch: tuple[Request, Stream, int, Faults] | None = None
        self._launch_is_faulty = False
        # Findings that come true unless they are withdrawn: a status inspected, memory freed.
        self._suspects: dict[object, Finding] = {}
        # Filled by finalisers, which can run in the middle of anything and cannot raise.
        self._abandoned: deque[object] = deque()
        self.abandon = self._abandoned.append

    @property
    def findings(self) -> list[Finding]:
        """What has been found so far, in order."""
        self._confirm_abandoned()
        return list(self._found.values())

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @contextmanager
    def allow(self, *kinds: str) -> Iterator[None]:
        """Leave these kinds unreported inside the block."""
        outer, self.allowed = self.allowed, self.allowed.union(map(as_kind, kinds))
        try:
            yield
        finally:
            self.allowed = outer

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Collect errors inside the block instead of raising them."""
        outer, self.mode = self.mode, "collect"
        try:
            yield
        finally:
            self._confirm_abandoned()
            self.mode = outer

    def clear(self) -> None:
        """Forget the findings so far, and any device fault."""
        self._confirm_abandoned()
        self._found.clear()
        for faults in self._faults.values():
            faults.clear()

    def faults_of(self, card: int, kind: str) -> Faults:
        return self._faults.setdefault(card, Faults(kind))

    def finish(self) -> None:
        """The program is over: memory not freed has leaked, and no status will be looked at."""
        self._abandoned.extend(self._suspects)
        self.settle()

    def wants(self, kind: Kind) -> bool:
        return self.enabled and kind not in self.allowed

    def report(
        self,
        kind: Kind,
        message: str,
        allocation: Allocation | None = None,
        site: Site | None = None,
        program: tuple[int, ...] | None = None,
        others: Sequence[Party] = (),
    ) -> None:
        self.objections += 1
        if not self.wants(kind):
            return
        finding = self._describe(kind, message, allocation, site)
        finding.program, finding.others = program, tuple(others)
        if finding.severity == "warning" and self._launch_is_faulty:
            return  # its values are garbage, for a reason already given
        self._launch_is_faulty = self._launch is not None and finding.severity == "error"
        self._keep(finding)
        if self.mode == "collect":
            if self._launch:
                self._launch[3].note(finding, *self._launch[1:3])
        elif finding.severity == "error":
            raise FindingError(finding)
        else:
            file, line = finding.location or ("xpusim", 0)
            warnings.warn_explicit(f"{kind}: {message}", FindingWarning, file, line)

    def adopt(self, finding: Finding) -> None:
        """Keep a finding that another device raised."""
        if not any(finding is kept for kept in self._found.values()):
            self._keep(finding)

    def suspect(
        self,
        key: object,
        kind: Kind,
        message: str,
        allocation: Allocation | None = None,
        others: Sequence[Party] = (),
    ) -> None:
        if self.wants(kind):
            self._suspects[key] = self._describe(kind, message, allocation, None)
            self._suspects[key].others = tuple(others)

    def withdraw(self, key: object) -> None:
        self._suspects.pop(key, None)

    def settle(self) -> None:
        """Report the suspects that nothing can withdraw any more."""
        if self._abandoned and (confirmed := self._confirm_abandoned()) and self.mode == "raise":
            raise FindingError(confirmed[0])

    def begin_launch(self, request: Request, stream: Stream, number: int, faults: Faults) -> None:
        """Attribute findings to a launch, until `end_launch`."""
        self._launch = (request, stream, number, faults)

    def end_launch(self) -> None:
        self._launch, self._launch_is_faulty = None, False

    def _describe(
        self, kind: Kind, message: str, allocation: Allocation | None, site: Site | None
    ) -> Finding:
        finding = Finding(kind, message, site or user_site())
        if self._launch:
            request, stream, number, _ = self._launch
            finding.launch, finding.operator = request.name, request.operator
            finding.culprit = LaunchClue(request.name, stream.name, number, site=request.site)
        if allocation:
            finding.buffer, finding.ended_by = allocation.name, allocation.ended_by
            finding.allocated_at, finding.released_at = (
                allocation.allocated_at,
                allocation.released_at,
            )
            finding.location = finding.location or allocation.allocated_at
        return finding

    def _keep(self, finding: Finding) -> None:
        # A line of Python is one place, whoever calls it.
        line, buffer = (
            tuple(each) if isinstance(each, PythonSite) else each
            for each in (finding.location, finding.allocated_at or finding.buffer)
        )
        kept = self._found.setdefault((finding.kind, line, finding.launch, buffer), finding)
        kept.count += kept is not finding

    def _confirm_abandoned(self) -> list[Finding]:
        confirmed = []
        while self._abandoned:
            if finding := self._suspects.pop(self._abandoned.popleft(), None):
                self._keep(finding)
                confirmed.append(finding)
        return confirmed
