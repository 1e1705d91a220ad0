"""Warps of one program that meet in global memory, and locks that one of them frees too early."""

from collections import defaultdict, deque
from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from xpusim.kernels.tiles.histories import History, Visit
from xpusim.kernels.tiles.lanes import MANY, ThreadMap
from xpusim.kernels.tiles.memories import ElementAccess, Memory
from xpusim.kernels.tiles.patterns import ActiveElements
from xpusim.kernels.tiles.running import LaunchState
from xpusim.memory.findings import Kind, Party
from xpusim.memory.origins import Site
from xpusim.numerics.arrays import Array

# Programs use a flag alike, so its latest few releases stand for all.
_RELEASES_KEPT = 16


def warp_race(
    running: LaunchState, history: History, touch: ElementAccess, threads: ThreadMap
) -> tuple[Array, Visit] | None:
    """The lanes that meet another warp's visit with no barrier between, and that visit."""
    chosen = touch.chosen
    for visit in history.unsynchronised(running.epoch, touch.start, touch.start + chosen.span):
        earlier, start, *_, theirs = visit
        if theirs is None:
            continue
        if (key := (threads, earlier, start - touch.start, theirs)) not in chosen.derived:
            chosen.derived[key] = _crossing(chosen, *key)
        if (racing := chosen.derived[key]) is not None:
            return racing, visit
    return None


def _crossing(
    chosen: ActiveElements,
    threads: ThreadMap,
    earlier: ActiveElements,
    distance: int,
    theirs: ThreadMap,
) -> Array | None:
    """The lanes whose element the earlier access, this far above, touched from another warp."""
    own, other = threads.warps(chosen), theirs.warps(earlier)
    if own is None or other is None:
        return None
    elements = earlier.distinct + distance
    which = np.searchsorted(earlier.distinct, earlier.offsets)
    owners = np.zeros(len(elements), np.int64)
    owners[which] = other
    owners[which[owners[which] != other]] = MANY
    places = np.minimum(np.searchsorted(elements, chosen.offsets), len(elements) - 1)
    racing = (elements[places] == chosen.offsets) & ((owners[places] != own) | (own == MANY))
    return racing if racing.any() else None


class _Release(NamedTuple):
    """An atomic on a flag, at `site`, while other warps of its program may still be storing."""

    program: int
    site: Site
    flag: str
    store: ElementAccess
    stored_at: Site


class Locks:
    """The first thread alone makes an atomic on one element, and speaks only for its own warp.

    That is a fault once a later program, which has waited on that flag, touches what the other
    warps stored.
    """

    def __init__(self) -> None:
        self.stores: dict[Memory, History] = {}
        # Those on the flags that the present program has used.
        self.watched: list[_Release] = []
        self._program = -1
        self._releases: dict[Hashable, deque[_Release]] = defaultdict(
            partial(deque, maxlen=_RELEASES_KEPT)
        )

    def exchange(self, running: LaunchState, flag: ElementAccess) -> None:
        releases = self._releases[flag.memory, flag.start]
        earlier = [each for each in releases if each.program != running.number]
        kept = self.watched if self._program == running.number else []
        self._program, self.watched = running.number, (kept + earlier)[-4 * _RELEASES_KEPT :]
        for memory, history in self.stores.items():
            for visit in history.unsynchronised(running.epoch, 0, memory.size)[:_RELEASES_KEPT]:
                chosen, start, _, _, site, _, threads = visit
                if threads and (warps := threads.warps(chosen)) is not None and warps.any():
                    store, name = ElementAccess(memory, chosen, start), flag.memory.name
                    releases.append(
                        _Release(running.number, running.site(), name, store, Site(*site))
                    )

    def check(self, running: LaunchState, touch: ElementAccess) -> None:
        if self._program != running.number:
            self.watched = []
        elif running.ordering.has_acquired(running.number):
            for release in self.watched:
                if release.store.memory is touch.memory and touch.meets(release.store):
                    self.watched = []
                    running.report(
                        Kind.EARLY_RELEASE,
                        f"uses '{touch.memory.name}' at {running.site()} once program "
                        f"{running.label(release.program)} has released '{release.flag}' here. "
                        "One thread does that, and the other warps may not have finished their "
                        f"store at {release.stored_at}",
                        touch.memory.allocation,
                        release.site,
                        Party("races with", "the store that may be unfinished", release.stored_at),
                    )
                    return
