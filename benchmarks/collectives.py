"""The collectives' errors on sizes and on cards that a fit has not seen.

    python benchmarks/collectives.py ../shared/measurements/more [--write]

With --write, the fit to all the rows and the ranges from those errors replace the built-in ones.
"""

import sys
import zlib
from pathlib import Path

import numpy as np

from xpusim.studies import collective_fit
from xpusim.studies.holdout import FOLDS, interval
from xpusim.studies.measurements import read_tables


def fold_of(row):
    """A size of an operation is in the same fold on every card."""
    return zlib.crc32(f"{row.text('op')} {row.text('cards')} {row.text('bytes')}".encode()) % FOLDS


def split(series, wanted):
    parts = (collective_fit.only(each, list(filter(wanted, each.rows))) for each in series)
    return [each for each in parts if each.rows]


def ratios(series, offsets):
    """Each row, with its measured time over the predicted one."""
    return [
        pair
        for each in series
        for pair in zip(each.rows, each.measured / each.predict(offsets), strict=True)
    ]


def new_sizes(series):
    for fold in range(FOLDS):
        offsets = collective_fit.fit(split(series, lambda row, f=fold: fold_of(row) != f))
        yield from ratios(split(series, lambda row, f=fold: fold_of(row) == f), offsets)


def new_cards(series, in_usual_systems):
    for card in sorted(
        {each.system.card.name for each in series if each.system.card.kind == "gpu"}
    ):
        offsets = collective_fit.fit(split(series, lambda row, c=card: row.text("device") != c))
        hidden = split(in_usual_systems, lambda row, c=card: row.text("device") == c)
        yield from ratios(hidden, offsets)


def show(title, results):
    groups = {}
    for row, ratio in results:
        own = f"{row.text('device')} {row.text('link')}"
        wider = ["all of collectives.csv", f"all on {row.text('link')}"] if row.text("link") else []
        for name in (*wider, own):
            groups.setdefault(name, []).append(abs(1 / ratio - 1))
    print(f"\n{title:36} Rows  Median   Mean")
    for name, errors in sorted(groups.items(), key=lambda item: (item[0][:3] != "all", item[0])):
        print(f"  {name:34}{len(errors):5}{np.median(errors):8.1%}{np.mean(errors):7.1%}")


def main():
    folder = Path(sys.argv[1])
    tables = read_tables([folder / "collectives.csv", folder / "kunlun.csv"])
    series = collective_fit.series_of(tables)
    offsets = collective_fit.fit(series)
    sizes = list(new_sizes(series))
    cards = list(new_cards(series, collective_fit.series_of(tables, as_measured=False)))
    show("Fitted", ratios(series, offsets))
    show("New sizes", sizes)
    show("New card", cards)
    if "--write" in sys.argv:
        intervals = {
            name: interval([ratio for row, ratio in results if row.text("link").startswith("nv")])
            for name, results in (("validated", sizes), ("extrapolated", cards))
        }
        print(*collective_fit.write(offsets, intervals), sep="\n")


if __name__ == "__main__":
    main()
