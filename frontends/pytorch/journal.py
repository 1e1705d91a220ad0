"""A trace that one process writes as it goes, for another to read however the first ends."""

import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from xpusim.configs import DeviceSpec
from xpusim.devices.checks.collector import Mode
from xpusim.frontends.pytorch.ranks import CollectiveCall, Rank
from xpusim.sim.trace import Trace, TraceEvent


class Orders(NamedTuple):
    """How to run a script. It is stopped once its optimisers have each taken `steps` steps."""

    spec: DeviceSpec
    values: bool
    checks: Mode
    allow: tuple[str, ...]
    steps: int | None
    # Whether it is only being tried for size, so that running out of memory needs no traceback.
    is_trial: bool = False
    # Whether it is named as after `python -m`.
    is_module: bool = False
    extensions: tuple[Callable[..., None], ...] = ()
    rank: Rank | None = None
    # Whether it is run only for its collectives, so that nothing of it is shown.
    is_silent: bool = False


class Entry(NamedTuple):
    """The trace so far, but with only the events since the last entry.

    The last says that the script `has_ended`, and what xpusim refused, if that ended it. It also
    has all the `collectives`.
    """

    trace: Trace
    has_ended: bool = False
    refusal: Exception | None = None
    collectives: Sequence[CollectiveCall] = ()


class Journal:
    """Its entries share one pickler, so like launches still share their tasks when read."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._pickler = pickle.Pickler(self._file)

    def write(self, entry: Entry) -> None:
        self._pickler.dump(entry)
        self._file.flush()


def read_journal(path: Path) -> Entry | None:
    """The last whole entry, with all the events."""
    events: list[TraceEvent] = []
    entry: Entry | None = None
    with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
        unpickler = pickle.Unpickler(file)
        while True:
            entry = unpickler.load()
            assert entry is not None
            events += entry.trace.events
    return entry and entry._replace(trace=replace(entry.trace, events=events))
