"""How far to trust a latency: its basis, and a range from held-out errors."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from xpusim.configs import DeviceSpec, GPUSpec
from xpusim.configs.kernel_figures import Family
from xpusim.memory.dtypes import float64
from xpusim.sim.costs.convolution import is_aligned
from xpusim.sim.costs.gemm_tiled import engine_for, tensor_rate
from xpusim.sim.programs import Programs
from xpusim.sim.timeline import TimedLaunch
from xpusim.sim.work import Convolution, Gemm, Permutation, Transfer, Work

Basis: TypeAlias = Literal["validated", "extrapolated", "assumed"]


class Trust(NamedTuple):
    """The true time is expected between `low` and `high` times the estimate."""

    basis: Basis
    low: float
    high: float


# With no residuals to draw on, the range is a stated guess, not an interval.
_ASSUMED = Trust("assumed", 0.5, 2.0)


def family_of(work: Work) -> Family | None:
    if isinstance(work, Gemm):
        return "convolution" if work.is_convolution else "gemm"
    if isinstance(work, Convolution):
        return "convolution"
    return None if isinstance(work, Transfer | Programs) else "memory_bound"


def launch_trust(timed: TimedLaunch) -> Trust:
    work, accuracy = timed.launch.work, timed.launch.machine.spec.accuracy
    family = family_of(work)
    if family in accuracy.validated and _is_like_the_measurements(timed):
        return Trust("validated", *accuracy.validated[family])
    if family in accuracy.extrapolated:
        return Trust("extrapolated", *accuracy.extrapolated[family])
    return _ASSUMED


def overall_trust(spec: DeviceSpec, launches: Sequence[TimedLaunch]) -> Trust:
    """The launches' ranges weighted by their times, as if their errors all went the same way."""
    shares = [(launch_trust(each), each.end - each.start) for each in launches]
    total = sum(seconds for _, seconds in shares)
    if total == 0:
        return _ASSUMED
    low = sum(trust.low * seconds for trust, seconds in shares) / total
    high = sum(trust.high * seconds for trust, seconds in shares) / total
    if sum(seconds for trust, seconds in shares if trust.basis == "assumed") > 0.1 * total:
        return Trust("assumed", low, high)
    return Trust("validated" if spec.accuracy.validated else "extrapolated", low, high)


def _is_like_the_measurements(timed: TimedLaunch) -> bool:
    launch, work = timed.launch, timed.launch.work
    spec = launch.machine.spec
    if isinstance(work, Gemm | Convolution) and (work.tf32 or work.dtype == float64):
        return False
    if not isinstance(spec, GPUSpec):
        return True
    if isinstance(work, Convolution):
        ordinary = work.dtype.itemsize == 4 or (work.channels_last and is_aligned(spec, work))
        return work.groups == 1 and ordinary
    if isinstance(work, Gemm):
        rate = engine_for(launch.machine, work)[1]
        ordinary = work.dtype.itemsize != 2 or rate == tensor_rate(
            launch.machine, work.dtype, False, True
        )
        return ordinary and not work.is_convolution
    if isinstance(work, Permutation):
        return work.axes[-1:] == (len(work.axes) - 1,)
    return "pool" not in launch.name
