"""The plain words of a report's opening, which every kind of report shares."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath

from xpusim.reports.console import format_us
from xpusim.reports.schema_overview import ChangeReport

# The least share of the time that a change must save to be advised.
WORTH_SAYING = 0.03
# Each finishes "... goes to".
PHRASES = {
    "arithmetic": "arithmetic",
    "main_memory": "main memory traffic",
    "l3": "traffic in the on-chip L3 memory",
    "cache": "cache traffic",
    "ports": "traffic into and out of the compute units",
    "shared_memory": "shared memory traffic",
    "memory_latency": "waiting for memory to answer",
    "atomics": "atomic updates that queue for one address",
    "extra_passes": "extra passes that rearrange or combine data",
    "launches": "the overhead of launching kernels",
    "host": "waiting for the host CPU to issue work",
    "host_operators": "operators that fall back to the host CPU",
    "copies": "copies between the host and the card",
    "links": "communication between cards",
    "power_limit": "running slower to stay within the power limit",
}
ENGINES = {
    "sdnn": "matrix engines",
    "cluster": "vector cores",
    "tensor_cores": "tensor cores",
    "cuda_cores": "CUDA cores",
    "cores": "CPU's cores",
}
MOST_SENTENCES = 5
_MOST_CHANGES, _MOST_PARTS = 3, 4
# Parts of the time are named until they make up this share, unless they are slighter than this.
_ENOUGH, _SLIGHT = 0.85, 0.05
_MOSTLY = 2 / 3
_QUALIFIERS = {"estimate": "", "approximation": "about ", "bound": "at most "}


def merged(waits: Mapping[str, float]) -> dict[str, float]:
    """With weights and activations as part of the time of main memory."""
    parts = dict(waits)
    kinds = "main_memory", "weights", "activations"
    in_main = sum(parts.pop(kind, 0) for kind in kinds)
    return parts | {"main_memory": in_main}


def division(whole: str, waits: Mapping[str, float], phrases: Mapping[str, str]) -> str:
    """The sentence on what a time goes to. `phrases` stand in for the usual ones."""
    parts = merged(waits)
    total, said = sum(parts.values()) or 1, PHRASES | dict(phrases)
    if waits.get("weights", 0) > _MOSTLY * parts["main_memory"]:
        said["main_memory"] += " (mostly weights)"
    elif waits.get("activations", 0) > _MOSTLY * parts["main_memory"]:
        said["main_memory"] += " (mostly the layers' inputs and results)"
    named: list[tuple[float, str]] = []
    for kind in sorted(parts, key=lambda kind: -parts[kind])[:_MOST_PARTS]:
        share = parts[kind] / total
        if not named or (share >= _SLIGHT and sum(each for each, _ in named) < _ENOUGH):
            named.append((share, said[kind]))
    if named[0][0] >= 0.995:
        return f"Nearly all of {whole} goes to {named[0][1]}."
    verbs = ["goes to", *["to"] * len(named)]
    shares = [f"{percent(s)} {verb} {what}" for (s, what), verb in zip(named, verbs, strict=False)]
    return f"Of {whole}, {listed(shares, ', and ' if len(shares) > 2 else ' and ')}."


def best(changes: Iterable[ChangeReport]) -> list[ChangeReport]:
    """A bound is seldom reached, so it ranks as half of itself."""
    worthwhile = (each for each in changes if each.share >= WORTH_SAYING)
    ranked = sorted(worthwhile, key=lambda each: -each.share / (1 + (each.priced_by == "bound")))
    return ranked[:_MOST_CHANGES]


def change_parts(change: ChangeReport) -> tuple[str, str, str, str]:
    """A change's sentence: its start, the option whose bracket that opens, the saving, the end."""
    time = f"{_QUALIFIERS[change.priced_by]}{format_us(change.saves_us)} ({percent(change.share)})"
    saving = f"would save {time}{f' {change.of}' * bool(change.of)}"
    ending = f"; {change.caveat}." if change.caveat else "."
    if change.text.endswith("."):  # a launch's own advice, which is a whole sentence
        return f"{change.text} That ", "", saving, ending
    if change.option:
        return f"{change.text} (", change.option, saving, ending
    return f"{change.text} ", "", saving, ending


def change_sentence(change: ChangeReport) -> str:
    start, option, saving, ending = change_parts(change)
    return f"{start}{option}{') ' * bool(option)}{saving}{ending}"


def time_and_share(microseconds: float, whole_us: float) -> str:
    return f"{format_us(microseconds)} ({percent(microseconds / whole_us)})"


def file_and_line(location: str) -> str:
    return PurePath(location).name


def percent(share: float) -> str:
    if 0.995 <= share < 1:
        return "over 99%"
    return "under 1%" if 0 < share < 0.005 else f"{share:.0%}"


def operations(count: float) -> str:
    for size, name in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if count >= size:
            return f"{count / size:,.{int(count < 100 * size)}f} {name} operations"
    return f"{count:,.0f} operations"


def listed(names: Sequence[str], last: str = " and ") -> str:
    return last.join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
