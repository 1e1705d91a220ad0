"""Jobs that end for lack of device memory."""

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


def shortage_behind(error: Exception, ctx: Context) -> Shortage | None:
    """The last request that found no room, if the error is of a kind that it can have caused."""
    status = getattr(error.status, "name", None) if isinstance(error, External) else None
    is_named = isinstance(error, ResourceExhausted) or status in _NO_MEMORY
    is_named |= any(each.kind is Kind.NULL_POINTER for each in ctx.checks.errors)
    if not ctx.device.failed_allocations or (is_own(error) and not is_named):
        return None
    # A program often tries L3 and goes on without, so that alone explains no error of its own.
    spaces = [each.gm for each in ctx.device.with_host()] + [ctx.device.l3] * is_named
    shortages = [space.shortage for space in spaces if space and space.shortage]
    return max(shortages, key=lambda each: each.number, default=None)


def run_until_full(ctx: Context, plan: "MemoryPlan", model: str, refusal: XpusimError) -> NoReturn:
    """Follow a plan that does not fit for as long as it does, and then raise its refusal."""
    from xpusim.models.executor import Execution  # operators and scripts start without it

    execution = Execution(ctx, plan.graph, model, ctx)
    with suppress(XpusimError):
        for _ in execution.steps(plan.placements()):
            pass
    raise refusal
