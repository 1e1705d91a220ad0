"""What a collective needs of its operands on one card."""

from xpusim.configs.errors import suggest
from xpusim.memory.buffer import Region
from xpusim.memory.errors import InvalidArgument
from xpusim.numerics.collectives import REDUCTIONS

_OTHER_NAMES = {"mean": "avg", "add": "sum", "product": "prod"}


def check_reduction(reduction: str) -> str:
    known = str(reduction).strip().lower()
    if (known := _OTHER_NAMES.get(known, known)) not in REDUCTIONS:
        raise InvalidArgument(f"There is no reduction '{reduction}'. {suggest(known, REDUCTIONS)}")
    return known


def whole_bytes(op: str, src: Region | None, dst: Region | None, cards: int) -> int:
    """The size of the whole buffer on one card, once the two operands are known to agree."""
    if src is not None and op in ("reduce_scatter", "all_to_all") and src.size % cards:
        fewer = src.size - src.size % cards
        raise InvalidArgument(
            f"{op}: {src.size:,} elements do not divide among {cards:,} cards. Pad them to "
            f"{fewer + cards:,}."
        )
    if src is not None and dst is not None:
        sizes = {"all_gather": src.size * cards, "reduce_scatter": src.size // cards}
        if (dst.size, dst.dtype) != (size := sizes.get(op, src.size), src.dtype):
            raise InvalidArgument(
                f"{op} of {src.size:,} {src.dtype} elements among {cards:,} cards gives {size:,} "
                f"of them, but its result holds {dst.size:,} of {dst.dtype}."
            )
    return max((each.size * each.dtype.itemsize for each in (src, dst) if each), default=0)
