"""A minimum cut through groups of vertices."""

from collections import defaultdict
from collections.abc import Iterable, Set

import numpy as np

SOURCE, SINK = 0, 1
_UNCUTTABLE = 2**30


def sink_side(vertices: int, groups: Iterable[tuple[int, Set[int]]]) -> set[int]:
    """The fewest vertices to put with the sink, so that the groups split weigh the least."""
    open_groups = [each for each in groups if len(each[1]) > 1 and not {SOURCE, SINK} <= each[1]]
    if SOURCE not in (joined := _joined_to_sink(members for _, members in open_groups)):
        return joined  # no group need be split
    from scipy.sparse import csgraph, csr_array  # slow to import, and few models need it

    edges: list[tuple[int, int, int]] = []
    for weight, members in open_groups:
        # Any flow between its members must pass from one new vertex to another.
        entry, leaving = vertices, vertices + 1
        vertices += 2
        edges.append((entry, leaving, weight))
        edges += [(member, entry, _UNCUTTABLE) for member in members]
        edges += [(leaving, member, _UNCUTTABLE) for member in members]
    tails, heads, capacities = np.array(edges, np.int32).T
    network = csr_array((capacities, (tails, heads)), shape=(vertices, vertices))
    spare = network - csgraph.maximum_flow(network, SOURCE, SINK).flow
    reaching = csgraph.breadth_first_order((spare > 0).T, SINK, return_predecessors=False)
    return set(reaching.tolist())


def _joined_to_sink(groups: Iterable[Set[int]]) -> set[int]:
    neighbours: dict[int, list[int]] = defaultdict(list)
    for first, *others in groups:
        neighbours[first] += others
        for other in others:
            neighbours[other].append(first)
    joined, pending = {SINK}, [SINK]
    while pending:
        pending += (new := set(neighbours[pending.pop()]) - joined)
        joined |= new
    return joined
