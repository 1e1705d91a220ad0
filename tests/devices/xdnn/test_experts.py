"""A mixture of experts' primitives, against loops and numbers worked out by hand."""

import numpy as np
import pytest
from moving_cases import Y, built, check, gradient, sample, suite

from xpusim.devices import FindingError

X, WEIGHTS, DY = sample(5, 4), sample(3, 2), sample(3, 4)
INDEX, IDS = np.int32([[4, 0], [1, 4], [3, 0]]), np.int32([[0, 1], [2, 0]])


def combined(x, weights):
    return built((3, 4), lambda i, w: sum(weights[i, j] * x[INDEX[i, j], w] for j in range(2)))


DX = Y(gradient(lambda x: combined(x, WEIGHTS), X.shape, DY), start=np.zeros_like(X))
DWEIGHTS = Y(gradient(lambda weights: combined(X, weights), WEIGHTS.shape, DY))
RANKS, LOCAL_IDS = Y([0, 0, 0, 1, 1], np.int32), Y([0, 0, 2, 0, 0], np.int32)
CASES = [
    ("moe_combine", X, WEIGHTS, INDEX, Y(combined(X, WEIGHTS)), 2, 3, 4),
    ("moe_combine_grad", DY, X, WEIGHTS, INDEX, DX, DWEIGHTS, 3, 2, 4),
    ("expand_modality_expert_id", IDS, Y([2, 3, 6, 2], np.int32), 2, 2, 2, 3, 1, False),
    ("expand_modality_expert_id", IDS, Y([0, 8, 4, 5], np.int32), 2, 2, 2, 3, 0, True),
    ("expand_modality_expert_id", IDS, Y([0, 4, 2, 3], np.int32), 2, 2, 0, 3, 1, True),
    ("build_srcrank_and_local_expert_id", RANKS, LOCAL_IDS, np.int64([2, 0, 1, 2]), [2, 0, 1, 2],
     5, 4, 3),
]  # fmt: skip
TestCases = suite(CASES, ("experts",))


@pytest.mark.parametrize(
    ("case", "finding"),
    [
        (("moe_combine", X, WEIGHTS, INDEX + 1, Y(DY), 2, 3, 4), "out-of-bounds-read"),
        (("moe_combine_grad", DY, X, WEIGHTS, INDEX, Y(X), DWEIGHTS, 3, 2, 4), "uninitialized"),
        (
            ("build_srcrank_and_local_expert_id", RANKS, LOCAL_IDS, np.int64([6]), [5], 5, 1, 1),
            "out-of-bounds-write",
        ),
    ],
)
def test_findings(case, finding):
    with pytest.raises(FindingError, match=finding):
        check("kunlun-r200", case[0], case[1:])
