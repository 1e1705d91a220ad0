"""A stand-in for an operator that xpusim does not have, so that an estimate can go past it."""

from xpusim.devices import Context, PreconditionNotMet
from xpusim.kernels.dispatch import register
from xpusim.kernels.ops.general import ANY_TYPE, EVERYWHERE
from xpusim.memory import Region, Tensor, as_dtype, uint8
from xpusim.sim.work import Streaming


@register("uncosted", EVERYWHERE, dtypes=ANY_TYPE)
def uncosted(ctx: Context, x: Tensor, *, shape: tuple[int, ...], dtype: str) -> Tensor:
    """A result of this shape and type, from a launch that does no work. It has no values."""

    def compute(**_: object) -> None:
        raise PreconditionNotMet("Its values come of an operator that xpusim does not have.")

    out = ctx.empty(shape, as_dtype(dtype), name="out")
    untouched = Region(out.buffer, out.shape, coverage=0)
    ctx.submit("uncosted", writes={"out": untouched}, work=Streaming(0, uint8), compute=compute)
    return out
