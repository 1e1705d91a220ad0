"""Keeping a card's values out of the host's reach between launches."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from xpusim.devices import Context
from xpusim.numerics.arrays import Array


@contextmanager
def values_withheld(ctx: Context) -> Iterator[list[str]]:
    """Buffers hold their values only during this context's launches.

    Whatever else asks for a buffer's bytes makes new ones, which gives it away. The list that is
    yielded gains the names of those buffers.
    """
    checks, live = ctx.checks, ctx.device.log.live
    begin, end = checks.begin_launch, checks.end_launch
    held: dict[int, Array | None] = {}
    touched: list[str] = []
    is_open = True

    def take_away() -> None:
        nonlocal is_open
        if is_open:
            for number, (_, allocation) in live.items():
                held[number], allocation.storage = allocation.storage, None
        is_open = False

    def put_back() -> None:
        nonlocal is_open
        if not is_open:
            for number, (_, allocation) in live.items():
                if allocation.storage is not None:
                    touched.append(allocation.name)
                allocation.storage = held.get(number)
            held.clear()
        is_open = True

    def begin_launch(*arguments: Any) -> None:
        put_back()
        begin(*arguments)

    def end_launch() -> None:
        end()
        take_away()

    vars(checks).update(begin_launch=begin_launch, end_launch=end_launch)
    take_away()
    try:
        yield touched
    finally:
        put_back()
        del checks.begin_launch, checks.end_launch
