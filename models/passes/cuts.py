"""A minimum cut through groups of vertices."""

from collections.abc import Iterable, Set

import numpy as np

SOURCE, SINK = 0, 1
_UNCUTTABLE = 2**30


def sink_side(vertices: int, groups: Iterable[tuple[int, Set[int]]]) -> set[int]:
    """The fewest vertices to put with the sink, so that the groups split weigh the least."""
    edges: list[tuple[int, int, int]] = []
    for weight, members in groups:
        if len(members) > 1 and not {SOURCE, SINK} <= members:
            # Any flow between its members must pass from one new vertex to another.
            entry, leaving = vertices, vertices + 1
            vertices += 2
            edges.append((entry, leaving, weight))
            edges += [(member, entry, _UNCUTTABLE) for member in members]
            edges += [(leaving, member, _UNCUTTABLE) for member in members]
    if not edges:
        return {SINK}
    from scipy.sparse import csgraph, csr_array  # slow to import, and few models need it

    tails, heads, capacities = np.array(edges, np.int32).T
    network = csr_array((capacities, (tails, heads)), shape=(vertices, vertices))
    spare = network - csgraph.maximum_flow(network, SOURCE, SINK).flow
    reaching = csgraph.breadth_first_order((spare > 0).T, SINK, return_predecessors=False)
    return set(reaching.tolist())
