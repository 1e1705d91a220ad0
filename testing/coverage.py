"""Counting the cases that really tested a kernel, and saying why the others did not."""

from collections import Counter
from enum import Enum
from math import ceil

_ENOUGH = 5


class Gap(Enum):
    """Why a case proves nothing about a kernel's values, and how to mend that."""

    WHERE = ("did not satisfy `where`", "Give `dims` and `attrs` the values that it keeps.")
    SHAPE = (
        "had a negative size or a list of no tensors",
        "Give `dims` sizes that suit `shapes`.",
    )
    RANGE = ("had an empty range", "Make each high end in `ranges` exceed its low end.")
    REFUSED = (
        "raised ValueError",
        'Draw valid cases: `ranges={"index": (0, "n")}` bounds values, `derived` computes an '
        "input from others, and `dims` and `attrs` limit sizes and attributes.",
    )
    EMPTY = ("had an empty input or output", "Only cases with elements count.")
    NAN = (
        "gave nothing but NaN in the reference",
        "Keep the inputs in its domain with `ranges` or `derived`.",
    )
    TOLERANCE = (
        "would have passed with zeros for a result",
        "Lower `atol` and `rtol`, or make the result larger with `ranges` or `attrs`.",
    )
    NOT_GIVEN = ("had no output to compare", "Return the expected output from the reference.")


class Skipped(Exception):
    """A drawn case that cannot run."""

    def __init__(self, gap: Gap, detail: str = "") -> None:
        self.gap, self.detail = gap, detail


class Coverage:
    """What became of each distinct case of one type; None is a case that counts."""

    def __init__(self, examples: int) -> None:
        self.gaps: dict[str, Gap | None] = {}
        self.refusals: Counter[str] = Counter()
        # Whether a case that counts had an input of several elements.
        self.has_several = False
        self._examples = examples

    @property
    def compared(self) -> int:
        return Counter(self.gaps.values())[None]

    @property
    def needed(self) -> int:
        """Fewer will do where the sizes allow few cases, or the caller chose to leave them out."""
        # As with `dims`, what `where` leaves out is not missed, unless single elements are all.
        weights = {Gap.EMPTY: 0, Gap.WHERE: 0 if self.has_several else 0.5, None: 1}
        drawn = sum(weights.get(gap, 1) for gap in self.gaps.values())
        return max(1, min(_ENOUGH, self._examples, ceil(drawn / 4)))

    @property
    def wants_more(self) -> bool:
        """Whether a short search may only have been unlucky."""
        if Gap.WHERE in self.gaps.values():
            return self.compared < min(_ENOUGH, self._examples)
        return self.compared < self.needed

    def shortfall(self, subject: str) -> str:
        verdict = "too little" if self.compared else "nothing"
        lines = [
            f"Of {len(self.gaps)} different cases of {subject}, {self.compared} compared values "
            f"with the reference, so {verdict} was checked; it takes at least {self.needed}."
        ]
        for gap, count in Counter(filter(None, self.gaps.values())).most_common():
            reason, remedy = gap.value
            if gap is Gap.REFUSED and (message := self.refusals.most_common(1)[0][0]):
                reason += f", most often {message!r}"
            lines.append(f"  {count} {reason}. {remedy}")
        return "\n".join(lines)
