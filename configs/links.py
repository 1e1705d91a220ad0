"""The links that join a card to other parts of a machine."""

from collections.abc import Collection

from pydantic import Field

from xpusim.configs.fields import Bandwidth, Duration, PositiveRate, Section, Share


class Staging(Section):
    """The host's own copy between pageable memory and the pinned buffer that the card can reach.

    A direction with no rate stages for free. An overlap is the share of the shorter of staging and
    bus that the longer one hides: 0 for one after the other, and 1 for perfect double buffering.
    """

    to_device: Bandwidth | None = None
    to_host: Bandwidth | None = None
    blocking_overlap: Share = 0.0
    non_blocking_overlap: Share = 0.0


class HostLink(Section):
    """The bus between the card and its host: `bandwidth` up, and `to_host_ratio` times it down."""

    bandwidth: Bandwidth = 12e9
    to_host_ratio: PositiveRate = 1.0
    latency: Duration = 5e-6
    staging: Staging = Field(default_factory=Staging)


def superseded_link_keys(given: Collection[str], inherited: Collection[str]) -> list[str]:
    """A `link.bandwidth` given alone is the rate of every copy, so the finer figures lapse."""
    finer = ("link.to_host_ratio", "link.staging.")
    if "link.bandwidth" not in given or any(key.startswith(finer) for key in given):
        return []
    return [key for key in inherited if key.startswith(finer)]
