"""A report's section on a system of several cards."""

from xpusim.reports.deferred import Record
from xpusim.reports.quantities import Amount, Count


class LinkReport(Record):
    """One card's port on a link. `busy_us` is the time that its bytes take at the link's rate."""

    name: str
    kind: str
    bytes_per_s: Amount
    sent_bytes: Count
    busy_us: Amount


class CardReport(Record):
    """Times during which a card runs anything of a kind, so launches that overlap count once.

    `exposed_us` is the communication during which it computes nothing. `waiting_us` is the time
    that its collectives spend waiting for other cards to start theirs.
    """

    rank: Count
    node: Count
    compute_us: Amount
    communication_us: Amount
    exposed_us: Amount
    waiting_us: Amount
    peak_bytes: Count
    links: list[LinkReport]


class SystemReport(Record):
    """The system, and each card of it that was simulated. The times are the worst card's."""

    name: str
    cards: Count
    nodes: Count
    communication_us: Amount
    exposed_us: Amount
    simulated: list[CardReport]
