"""The links that join a card to other parts of a machine."""

from collections.abc import Collection

from xpusim.configs.coefficients import LinkCoefficients
from xpusim.configs.fields import Bandwidth, Duration


class HostLink(LinkCoefficients):
    """The bus between a card and its host."""

    bandwidth: Bandwidth = 12e9
    """Bytes a second from the host's pinned memory to the card."""
    latency: Duration = 5e-6
    """The seconds that a copy takes however small it is."""


def superseded_link_keys(given: Collection[str], inherited: Collection[str]) -> list[str]:
    """A `link.bandwidth` given alone is the rate of every copy, so its coefficients lapse."""
    finer = ("link.to_host_ratio", "link.staging.")
    if "link.bandwidth" not in given or any(key.startswith(finer) for key in given):
        return []
    return [key for key in inherited if key.startswith(finer)]
