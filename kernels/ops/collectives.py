"""Collectives as operators. The context's card stands for all those of its group.

The group is `cards` cards that lie `stride` apart, by default the whole system. Every one of them
is taken to hold the same values.
"""

from xpusim.configs.groups import Group
from xpusim.devices import Context
from xpusim.devices.collectives.alike import submit_alike, system_of
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce
from xpusim.kernels.ops.general import ANY_TYPE
from xpusim.kernels.registry import Backend
from xpusim.memory import Tensor

_CARDS = [Backend.XPU, Backend.GPU]


def _group(ctx: Context, cards: int | None, stride: int) -> Group:
    enforce(cards is None or cards >= 1, f"cards must be at least 1, not {cards}.")
    return system_of(ctx, (cards or 1) * stride).group(cards, stride)


def _rows_each(x: Tensor, group: Group) -> int:
    rows = x.shape[0] if x.ndim else 1
    enforce(
        rows % group.size == 0,
        f"The {rows:,} rows of x do not divide among {group.size:,} cards. Pad them to "
        f"{rows + -rows % group.size:,}.",
    )
    return rows // group.size


@register("all_reduce", _CARDS, dtypes=ANY_TYPE)
def all_reduce(
    ctx: Context,
    x: Tensor,
    *,
    reduction: str = "sum",
    cards: int | None = None,
    stride: int = 1,
    library: str = "auto",
) -> Tensor:
    """The sum, avg, prod, max or min of x over the cards."""
    group, out = _group(ctx, cards, stride), ctx.empty(x.shape, x.dtype, x.format)
    submit_alike(ctx, "all_reduce", group, x, out, reduction=reduction, library=library)
    return out


@register("all_gather", _CARDS, dtypes=ANY_TYPE)
def all_gather(ctx: Context, x: Tensor, *, cards: int | None = None, stride: int = 1) -> Tensor:
    """Every card's x, joined along the first axis."""
    group = _group(ctx, cards, stride)
    out = ctx.empty(((x.shape[0] if x.ndim else 1) * group.size, *x.shape[1:]), x.dtype, x.format)
    submit_alike(ctx, "all_gather", group, x, out)
    return out


@register("reduce_scatter", _CARDS, dtypes=ANY_TYPE)
def reduce_scatter(
    ctx: Context, x: Tensor, *, reduction: str = "sum", cards: int | None = None, stride: int = 1
) -> Tensor:
    """The first card's share of the rows of x, reduced over the cards."""
    group = _group(ctx, cards, stride)
    out = ctx.empty((_rows_each(x, group), *x.shape[1:]), x.dtype, x.format)
    submit_alike(ctx, "reduce_scatter", group, x, out, reduction=reduction)
    return out


@register("all_to_all", _CARDS, dtypes=ANY_TYPE)
def all_to_all(ctx: Context, x: Tensor, *, cards: int | None = None, stride: int = 1) -> Tensor:
    """The first card's share of the rows of every card's x, joined along the first axis."""
    group = _group(ctx, cards, stride)
    _rows_each(x, group)
    out = ctx.empty(x.shape, x.dtype, x.format)
    submit_alike(ctx, "all_to_all", group, x, out)
    return out


@register("broadcast", _CARDS, dtypes=ANY_TYPE)
def broadcast(ctx: Context, x: Tensor, *, cards: int | None = None, stride: int = 1) -> Tensor:
    """The first card's x, which every other card is sent."""
    group, out = _group(ctx, cards, stride), ctx.empty(x.shape, x.dtype, x.format)
    submit_alike(ctx, "broadcast", group, x, out)
    return out


@register("send_recv", _CARDS, dtypes=ANY_TYPE)
def send_recv(ctx: Context, x: Tensor, *, stride: int = 1) -> Tensor:
    """The x of the card that is `stride` away, which is sent this card's at the same time."""
    group, out = _group(ctx, 2, stride), ctx.empty(x.shape, x.dtype, x.format)
    submit_alike(ctx, "send_recv", group, x, out)
    return out
