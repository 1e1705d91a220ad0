"""Following lanes through a kernel's data flow, once something has gone wrong in them."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from xpusim.frontends.triton.analysis import ACCESSES, CONTROL, MOVING, SPREADING, Analysis
from xpusim.frontends.triton.formulas import formula_of
from xpusim.frontends.triton.ir import Operation, Value
from xpusim.frontends.triton.numbers import widened
from xpusim.frontends.triton.tiles import rearrangement

_TESTS: dict[str, Callable[[Any], Any]] = {"NaN": np.isnan, "inf": np.isinf}


def reached_lanes(analysis: Analysis, value: Value, source: Operation, lanes: Any) -> Any:
    """The lanes of a value that come from these `lanes` of an operation's result."""
    known: dict[Value, Any] = {source.results[0]: lanes}

    def of(value: Value) -> Any:
        if value not in known:
            known[value], producer = np.False_, value.producer
            parts = [of(each) for each in analysis.inputs(value, analysis.is_linear)]
            found = reduce(np.logical_or, parts, np.False_)
            move = rearrangement(producer) if producer and producer.name in MOVING else None
            known[value] = move(found) if move else found
        return known[value]

    return of(value)


def maker(
    analysis: Analysis, variables: Mapping[str, Any], stored: Value, lanes: Any, kind: str
) -> Operation | None:
    """The operation that made the "NaN" or "inf" in these lanes, by the program's `variables`.

    None if it came from memory, or from an earlier round of a loop, whose values are gone.
    """
    seen = set[Value]()

    def bad(value: Value, lanes: Any) -> Any:
        held = variables.get(f"v{value.number}")
        if held is None or not value.type.is_float:
            return np.False_
        return _TESTS[kind](widened(held)) & lanes

    def search(value: Value, lanes: Any) -> Operation | None:
        seen.add(value)
        producer, parts = value.producer, analysis.inputs(value, lambda _: True)
        if producer and producer.name in ACCESSES:
            return None
        is_passed = producer is None or producer.name in CONTROL
        keeps_lanes = (
            not producer or is_passed or producer.name in SPREADING or formula_of(producer)
        )
        wanted = [lanes if keeps_lanes else np.True_] * len(parts)
        if producer and producer.name == "arith.select":
            chooses = variables[f"v{parts[0].number}"]
            chooses = np.asarray(chooses[0].values if isinstance(chooses, tuple) else chooses)
            wanted = [np.False_, lanes & chooses, lanes & ~chooses]
        carriers = [
            (part, found)
            for part, own in zip(parts, wanted, strict=True)
            if (found := bad(part, own)).any()
        ]
        if not carriers and not is_passed:
            return producer
        searches = (search(*each) for each in carriers if each[0] not in seen)
        return next(filter(None, searches), None)

    return search(stored, bad(stored, lanes))
