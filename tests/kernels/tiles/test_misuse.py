"""The tile language explains its misuse."""

import operator

import numpy as np
import pytest

from xpusim import devices
from xpusim.configs import load_spec
from xpusim.devices import InvalidArgument, PreconditionNotMet, ResourceExhausted
from xpusim.kernels import tiles as tl

GPU = load_spec("a100-sxm4-80g")


@pytest.mark.parametrize(
    ("use", "what"),
    [
        (lambda x: x[(x[:] > 0).to(tl.int32)], "An address"),
        (lambda x: tl.load(x + tl.arange(4), x[:] > 0), "A mask"),
        (lambda x: 1 if x[0] > 0 else 2, "A branch"),
    ],
)
def test_an_estimate_refuses_what_data_decides(use, what):
    @tl.kernel
    def run(x):
        use(x)

    ctx = devices.create(GPU, values=False)
    with pytest.raises(PreconditionNotMet, match=f"{what}.* at .*:{use.__code__.co_firstlineno},"):
        run[1](ctx, ctx.random(4))


HOST = np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x[:] + HOST, "ctx.to_device"),
        (lambda x: HOST * x[:], "ctx.to_device"),
        (lambda x: tl.store(x + tl.arange(4), HOST), "ctx.to_device"),
        (lambda x: tl.maximum(x[:], HOST), "ctx.to_device"),
        (lambda x: x + np.arange(4), "ctx.to_device"),
        (lambda x: np.exp(x[:]), "np.exp does not run on a device"),
        (lambda x: np.maximum(x[:], 0), "tiles.maximum"),
        (lambda x: x[:] > 0 and x[:] < 1, "in place of `and`"),
        (lambda x: x[:] > 0 & x[:] < 1, "need brackets"),
        (lambda x: tl.store(x[:], 1), "already loaded"),
        (lambda x: operator.setitem(x[:], 0, 1), "cannot be written to"),
        (lambda x: operator.setitem(x + 1, 0, 1), "tiles.store"),
        (lambda x: devices.create(GPU).empty(4) + tl.arange(4), "only its arguments"),
        (lambda x: x * 2, "not values"),
        (lambda x: tl.exp(x), "load it first"),
        (lambda x: x[tl.arange(4) / 2], "Divide with //"),
        (lambda x: x[0 : 4 / 2], "must be an integer, not 2.0"),
        (lambda x: tl.arange(0, 2.5), "must be an integer, not 2.5"),
        (lambda x: x[:-1], "No index counts from the end"),
        (lambda x: x[0, 0], "at most 1 indices"),
        (lambda x: x[:][tl.arange(2)], "To gather"),
        (lambda x: tl.load(x + tl.arange(4), tl.arange(4)), "must be bool"),
        (lambda x: tl.load(x + tl.arange(4), tl.arange(4) < 2, tl.zeros(3)), "does not fit"),
        (lambda x: tl.store(x, x[:]), "does not fit"),
        (lambda x: x[:] + tl.zeros(3), "do not broadcast"),
        (lambda x: x[:].reshape(3), "cannot reshape"),
        (lambda x: tl.max(x[:], x[:]), "tiles.maximum"),
        (lambda x: tl.cumsum(x[:], 1), "no axis 1"),
        (lambda x: tl.dot(x[:], x[:]), r"\[m, k\]"),
        (lambda x: tl.arange(3, 3), "cannot be empty"),
        (lambda x: tl.local(4), "Only an XPU"),
        (lambda x: tl.copy(x, x), "between on-chip memory"),
        (lambda x: tl.copy(tl.shared(4, "int32"), x), "converts nothing"),
        (lambda x: tl.copy(tl.shared(8), x), "one shape"),
        (lambda x: tl.program_id(3), "0, 1 and 2"),
        (lambda x: x[:] + 1, "returns nothing"),
    ],
)
def test_mistakes_in_a_kernel_are_explained(mistake, message):
    ctx = devices.create(GPU)
    with pytest.raises(InvalidArgument, match=f"In program 0 of <lambda>: .*{message}"):
        tl.kernel(mistake)[1](ctx, ctx.random(4))


@pytest.mark.parametrize(
    ("launch", "error", "message"),
    [
        (lambda k, ctx, x: k(ctx, x), InvalidArgument, "with a grid"),
        (lambda k, ctx, x: k[1](x), InvalidArgument, "a context first"),
        (lambda k, ctx, x: k[1](ctx), InvalidArgument, "missing a required argument"),
        (lambda k, ctx, x: k[8 / 2](ctx, x), InvalidArgument, "made of integers"),
        (lambda k, ctx, x: k[1, 1, 1, 1](ctx, x), InvalidArgument, "1 to 3 axes"),
        (lambda k, ctx, x: k[1](ctx, HOST), devices.FindingError, "NumPy array in host memory"),
        (lambda k, ctx, x: k[1](ctx, x, max_steps=None), InvalidArgument, "max_steps"),
        (lambda k, ctx, x: k[1](ctx, x, num_warps=64), ResourceExhausted, "at most 32 warps"),
        (lambda k, ctx, x: tl.zeros(4), PreconditionNotMet, "only inside a kernel"),
    ],
)
def test_mistakes_at_a_launch_are_explained(launch, error, message):
    ctx = devices.create(GPU)
    with pytest.raises(error, match=message):
        launch(tl.kernel(lambda x: None), ctx, ctx.random(4))


@pytest.mark.parametrize("grids", [[2], [1, 1]])
@pytest.mark.parametrize(
    ("make", "use"),
    [
        (lambda x: x[:], lambda x, old: old + 1),
        (lambda x: tl.arange(4), lambda x, old: x[old * 1]),
        (lambda x: tl.arange(4), lambda x, old: tl.arange(4) + old),
        (lambda x: tl.arange(4) < 2, lambda x, old: tl.load(x + tl.arange(4), old)),
        (lambda x: tl.shared(4), lambda x, old: tl.store(old, 1)),
    ],
)
def test_nothing_outlives_its_program(grids, make, use):
    ctx, kept = devices.create(GPU), []

    @tl.kernel
    def run(x):
        kept.append(use(x, kept[0]) if kept else make(x))

    with pytest.raises(InvalidArgument, match="kept from another program or launch"):
        [run[grid](ctx, ctx.random(4)) for grid in grids]
