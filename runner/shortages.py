"""Jobs that end for lack of device memory."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from xpusim.configs import XpusimError
from xpusim.devices import Context, External, Kind, ResourceExhausted
from xpusim.memory.errors import is_own
from xpusim.memory.space import Shortage

if TYPE_CHECKING:
    from xpusim.models.planning import MemoryPlan

# What the vendors call a lack of memory. Their numbers clash, so they go by name.
_NO_MEMORY = ("NO_ENOUGH_WORKSPACE", "NOMEM", "NOCPUMEM", "MEMORY_ALLOCATION", "WORKSPACE_NULL")
# What Python raises at a slip, and a program's own check for a null does not.
_SLIPS = (LookupError, ArithmeticError, NameError, TypeError, AttributeError, ImportError, OSError)


def shortage_behind(error: Exception, ctx: Context) -> Shortage | None:
    """The last request that found no room, if the error is of a kind that it can have caused."""
    devices = [each for each in ctx.device.system.devices if each.failed_allocations]
    is_named = any(map(_names_shortage, _chain(error)))
    is_named |= any(each.kind is Kind.NULL_POINTER for each in ctx.checks.errors)
    if is_named:
        spaces = [space for each in devices for space in (each.gm, each.l3)]
    elif is_own(error) or isinstance(error, _SLIPS):
        return None
    else:
        # A program often tries L3 and goes on without, so that alone explains no error of its own.
        spaces = [each.gm for each in devices if each.idle_since_null]
    shortages = [space.shortage for space in spaces if space and space.shortage]
    return max(shortages, key=lambda each: each.number, default=None)


def _names_shortage(error: BaseException) -> bool:
    status = getattr(error.status, "name", None) if isinstance(error, External) else None
    return isinstance(error, ResourceExhausted) or status in _NO_MEMORY


def _chain(error: BaseException) -> Iterator[BaseException]:
    """It, and the errors that it was raised in answer to. A slip answers none."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__ or (None if isinstance(link, _SLIPS) else link.__context__)


def run_until_full(ctx: Context, plan: "MemoryPlan", refusal: XpusimError) -> NoReturn:
    """Follow a plan that does not fit for as long as it does, and then raise its refusal."""
    with suppress(XpusimError):
        plan.run(ctx)
    raise refusal
