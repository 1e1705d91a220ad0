"""The links that join a card to other parts of a machine."""

from xpusim.configs.fields import Bandwidth, Duration, Section


class HostLink(Section):
    """The bus between the card and its host, in each direction."""

    bandwidth: Bandwidth = 12e9
    latency: Duration = 5e-6
