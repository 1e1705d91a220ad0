"""A virtual card for PyTorch and Triton code in a notebook or a test."""

import pickle
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Self

from xpusim.configs import DeviceSpec, SystemSpec, load_spec, load_system
from xpusim.devices.checks.collector import Mode
from xpusim.frontends.pytorch.ranks import Rank
from xpusim.frontends.pytorch.support import require_torch
from xpusim.frontends.triton.support import with_triton
from xpusim.reports import Report, summarize
from xpusim.runner import outputs
from xpusim.runner.targets import USUAL_DEVICE
from xpusim.sim.snapshots import memory_snapshot
from xpusim.sim.trace import Trace


class VirtualCard:
    """A GPU or Kunlun card that is PyTorch's "cuda" inside each `with` block that enters it.

    With `values=False` it estimates from shapes. `checks` says whether error findings raise at
    once, are collected for the report, or are not looked for, and `allow` names kinds to ignore.
    With several `cards`, or a `rank`, it is one process of a torch.distributed job.
    """

    def __init__(
        self,
        device: str | Path | DeviceSpec = USUAL_DEVICE["gpu"],
        overrides: Mapping[str, object] | None = None,
        *,
        values: bool = True,
        checks: Mode = "raise",
        allow: Iterable[str] = (),
        cards: int | SystemSpec = 1,
        rank: int | None = None,
    ) -> None:
        require_torch()
        from xpusim.frontends.pytorch.card import Card

        spec = load_spec(device, overrides)
        own = None
        if cards != 1 or rank is not None:
            own = Rank.of(load_system(spec, cards) if isinstance(cards, int) else cards, rank)
        self._card = Card(spec, values=values, checks=checks, extensions=[with_triton], rank=own)
        self._allow, self._stack = tuple(allow), ExitStack()

    def __enter__(self) -> Self:
        from xpusim.frontends.pytorch.session import plugged_in

        with ExitStack() as stack:
            stack.enter_context(self._card.ctx.allow(*self._allow))
            stack.enter_context(plugged_in(self._card))
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._stack.__exit__(kind, error, traceback)

    def trace(self) -> Trace:
        """The recording of all that the card has been asked to do."""
        return self._card.trace()

    def report(self) -> Report:
        """The cost and the findings so far."""
        return summarize(self.trace())

    def save_memory_snapshot(self, path: str | Path) -> None:
        """Write the file that pytorch.org/memory_viz opens."""
        outputs.write_all([(Path(path), snapshot_writer(self.trace()))])


def snapshot_writer(trace: Trace) -> outputs.Writer:
    return lambda file: pickle.dump(memory_snapshot(trace), file)
