"""What is known of a device's errors: the work that was scored on it, and the ranges found."""

from typing import Literal, TypeAlias

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from xpusim.configs.fields import PositiveRate, Section

Family: TypeAlias = Literal["gemm", "convolution", "memory_bound"]
# The 5th and 95th percentiles of measured over predicted time.
Interval: TypeAlias = tuple[PositiveRate, PositiveRate]


class ScoredWork(Section):
    """One kind of work in one type, as it was measured on a device under these software `stacks`.

    `sizes` holds the least and the greatest of each of its dimensions.
    """

    kind: str
    dtype: str
    sizes: dict[str, tuple[float, float]]
    stacks: tuple[str, ...]
    rows: int
    interval: Interval


class Accuracy(Section):
    """The intervals of a device's errors on measurements that were held out of the fit.

    By family of work, `validated` holds them for new shapes on this very device and `extrapolated`
    for new devices. `scored` is the allow-list of work that may be called validated.
    """

    validated: dict[Family, Interval] = Field(default_factory=dict)
    extrapolated: dict[Family, Interval] = Field(default_factory=dict)
    # None in a spec that was calibrated before there were allow-lists, or never.
    scored: tuple[ScoredWork, ...] | None = None

    @model_serializer(mode="wrap")
    def _without_absent_list(self, dump: SerializerFunctionWrapHandler) -> dict[str, object]:
        return {key: value for key, value in dump(self).items() if value is not None}
