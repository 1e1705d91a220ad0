"""What is known of a device's errors: the work that was scored on it, and the ranges found."""

from typing import Literal, TypeAlias

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from xpusim.configs.fields import PositiveRate, Section

Family: TypeAlias = Literal["gemm", "convolution", "memory_bound", "attention", "quantised"]
# The 5th and 95th percentiles of measured over predicted time.
Interval: TypeAlias = tuple[PositiveRate, PositiveRate]


class ScoredWork(Section):
    """One kind of work in one type, as it was measured on a device."""

    kind: str
    """The kind of work, such as `batched gemm`."""
    dtype: str
    """Its operands' type."""
    sizes: dict[str, tuple[float, float]]
    """The least and the greatest that was measured of each of its dimensions."""
    stacks: tuple[str, ...]
    """The software stacks that it was measured under."""
    rows: int
    """The number of measurements."""
    interval: Interval
    """The interval of their held-out errors."""


class Accuracy(Section):
    """The intervals of a device's errors on measurements that were held out of the fit."""

    validated: dict[Family, Interval] = Field(default_factory=dict)
    """By family of work, the interval for new shapes on this very device."""
    extrapolated: dict[Family, Interval] = Field(default_factory=dict)
    """By family of work, the interval for new devices."""
    scored: tuple[ScoredWork, ...] | None = None
    """The allow-list of work that may be called validated; None in a spec that has none."""

    @model_serializer(mode="wrap")
    def _without_absent_list(self, dump: SerializerFunctionWrapHandler) -> dict[str, object]:
        return {key: value for key, value in dump(self).items() if value is not None}
