"""A bound on what any placement can reach, from a mixed-integer program."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array


def optimum_seconds(problem, capacity):
    """The least time of any choice of items that stays within `capacity` at every step.

    Offsets are ignored, so no plan is faster, and the fastest plan may be slower.
    """
    items, terms = list(problem.items), list(problem.terms)
    scale = sum(term.seconds[0] for term in terms) / 1e6  # HiGHS's tolerances are absolute
    if not items or not scale:
        return problem.seconds(())
    costs = [0.0] * len(items)
    entries, lower, upper = [], [], []

    def constrain(coefficients, low, high):
        entries.extend((value, len(lower), column) for column, value in coefficients.items())
        lower.append(low)
        upper.append(high)

    # A weight for each entry of a term. The weights add up to 1, and those of the entries that
    # have an item in L3 add up to its binary, so only the matching entry can have any weight.
    for term in terms:
        columns = range(len(costs), len(costs) + len(term.seconds))
        costs.extend(seconds / scale for seconds in term.seconds)
        constrain(dict.fromkeys(columns, 1), 1, 1)
        for bit, item in enumerate(term.items):
            inside = {column: 1 for index, column in enumerate(columns) if index >> bit & 1}
            constrain(inside | {item: -1}, 0, 0)
    for step in sorted({item.first for item in items}):
        alive = {i: it.nbytes // 64 for i, it in enumerate(items) if it.first <= step <= it.last}
        constrain(alive, 0, capacity // 64)

    values, rows, columns = zip(*entries, strict=True)
    indices = np.array([rows, columns], np.int32)
    matrix = coo_array((values, tuple(indices)), shape=(len(lower), len(costs)))
    result = milp(
        costs,
        constraints=LinearConstraint(matrix, lower, upper),
        integrality=np.arange(len(costs)) < len(items),
        bounds=Bounds(0, 1),
        options={"mip_rel_gap": 0},
    )
    assert result.success, result.message
    return problem.seconds(set(np.flatnonzero(result.x[: len(items)] > 0.5).tolist()))
