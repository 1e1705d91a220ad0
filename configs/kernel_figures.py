"""How well library kernels use a device."""

from xpusim.configs.fields import Duration, Fraction, PositiveRate, PositiveSize, Rate, Section


class MainLoop(Section):
    """A GEMM's inner loop: the share of the peak it reaches, and what it loses on small work.

    `prologue` is the pipeline's fill and the epilogue, as extra depth of k.
    """

    efficiency: Fraction = 0.85
    prologue: Rate = 16
    small_tile: Rate = 0.0
    step_cycles: Rate = 0.0


class Winograd(Section):
    """The fused kernel's loop, and the share of the bandwidth that unfused transforms reach."""

    efficiency: Fraction = 0.7
    prologue: Rate = 16
    transform_efficiency: Fraction = 0.8


class Throttle(Section):
    """A busy SM draws these watts for each GHz. Past `power` the clock falls, after `onset`."""

    fma_watts: PositiveRate = 2
    tensor_watts: PositiveRate = 2
    exponent: Fraction = 0.5
    onset: Duration = 1e-3


class RowKernels(Section):
    """Softmax and the norms, which give each row to a group of threads."""

    efficiency: Fraction = 0.95
    unaligned: Fraction = 0.95
    on_chip: PositiveSize = 4096
    softmax_in_flight: PositiveRate = 400
    norm_in_flight: PositiveRate = 1600
    steepness: PositiveRate = 1
    reread: Fraction = 0.8
    vectors_per_thread: PositiveRate = 2
    pass_cycles: PositiveRate = 1000
