"""The course's exercises 1 to 7. The eighth is in C++, and has its check beside it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from xpusim.configs.units import format_size
from xpusim.numerics.arrays import Array
from xpusim.puzzles import rules
from xpusim.puzzles.puzzle import Case, Input, Output, Puzzle, Rule
from xpusim.reports import Report
from xpusim.reports.console import format_us

_ROW_TOLERANCE = 0.001
# The share of the uploads, or of the products if they are shorter, that must hide behind the other.
_HIDDEN = 0.6
# Reports advise TF32 for exercise 5's products, so taking that advice must not fail it.
_TF32_RTOL = 2e-3
# As `xpusim devices v100-sxm2` lists it.
_V100_FLOAT32_OPS_PER_S = 15.67e12


def _normal(rng: np.random.Generator, *shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def _rotate(rng: np.random.Generator) -> list[Case]:
    def case(n: int, k: int) -> Case:
        x = _normal(rng, n)
        return Case(f"n = {n}, k = {k}", {"x": Output(np.roll(x, -k), initial=x), "k": k})

    n = int(rng.integers(20, 200))
    return [case(10, 3), case(10, 0), case(10, 9), case(n, int(rng.integers(1, n)))]


def _activate(rng: np.random.Generator) -> list[Case]:
    def case(count: int, *shape: int) -> Case:
        images = [_normal(rng, *shape) for _ in range(count)]
        outs = [Output(x * np.tanh(x)) for x in images]
        arguments = {"images": list(map(Input, images)), "outs": outs}
        label = f"{count} images of shape {shape}"
        return Case(label, arguments, [_no_spill(sum(x.nbytes for x in images))])

    return [case(2, 3, 5, int(rng.integers(4, 40))), case(3, 6, 512, 512)]


def _no_spill(result_bytes: int) -> Rule:
    def judge(report: Report) -> tuple[bool, str]:
        written = report.memory["gm"].written_bytes
        if written <= result_bytes:
            return True, "Only the results are written to global memory."
        return False, (
            f"{format_size(written)} are written to global memory, but the results are only "
            f"{format_size(result_bytes)}. Keep each gate in L3: when is it given back?"
        )

    return Rule("spills", judge)


def _centre(rng: np.random.Generator) -> list[Case]:
    def case(*shape: int) -> Case:
        photos, means = _normal(rng, *shape), _normal(rng, shape[-1])
        arguments = {
            "photos": Input(photos, "NHWC"),
            "means": Input(means),
            "out": Output(photos - means, layout="NHWC"),
        }
        rule = rules.launches(1, "Transpose nothing: choose shapes that suit NHWC.")
        return Case(f"photos of shape {shape}", arguments, [rule])

    return [case(1, 2, 2, 3), case(3, 5, int(rng.integers(6, 20)), 4), case(2, 32, 48, 3)]


def _project(rng: np.random.Generator) -> list[Case]:
    def case(loudness: Sequence[float], k: int, n: int) -> Case:
        x = _normal(rng, len(loudness), k) * np.array(loudness, np.float32)[:, None]
        w = _normal(rng, k, n)
        arguments = {"x": Input(x), "w": Input(w), "out": Output(x @ w, compare=_by_row)}
        return Case(f"{len(x)} rows of {k}", arguments, [_in_int16(2 * len(x) * w.size)])

    shuffled = rng.permutation([1e-3, 1e-2, 1, 300, 1e4, 1e6]).tolist()
    return [case([1, 50_000, 1, 0.001], 64, 32), case(shuffled, 96, 48)]


def _by_row(got: Array, expected: Array) -> str | None:
    errors = np.abs(got - expected).max(axis=1) / np.abs(expected).max(axis=1)
    if (errors < _ROW_TOLERANCE).all():
        return None
    return (
        f"has rows that are off by {', '.join(f'{error:.1%}' for error in errors)}, and each must "
        f"be within {_ROW_TOLERANCE:.1%}. Give each row a scale of its own"
    )


def _in_int16(operations: int) -> Rule:
    def judge(report: Report) -> tuple[bool, str]:
        products = (each for each in report.launches if each.name == "fc_int16")
        if (done := sum(each.operations.get("sdnn", 0) for each in products)) >= operations:
            return True, "The SDNNs compute the product in int16."
        return False, (
            f"{done:,} of the product's {operations:,} operations are in int16 on the SDNNs, which "
            "is the fast way to multiply. Keep to xdnn.fc, and change what it scales together."
        )

    return Rule("int16", judge)


def _pipeline(rng: np.random.Generator) -> list[Case]:
    def case(count: int) -> Case:
        weights = _normal(rng, 1024, 1024)
        batches = [_normal(rng, 256, 1024) for _ in range(count)]
        buffer = Output(batches[-1], compare=partial(_holds_one_of, batches[-2:]))
        arguments = {
            "batches": [Input(batch, on_host=True) for batch in batches],
            "weights": Input(weights),
            "buffers": [buffer, buffer],
        }
        judged = [
            rules.launches(2 * count, "Each batch needs one upload and one product."),
            _no_more_buffers(count),
            Rule("overlap", _overlaps),
        ]
        results = [Output(batch @ weights, rtol=_TF32_RTOL) for batch in batches]
        return Case(f"{count} batches", arguments, judged, results)

    return [case(5), case(6)]


def _holds_one_of(batches: Sequence[Array], got: Array, _: Array) -> str | None:
    if any(np.array_equal(got, batch) for batch in batches):
        return None
    return "holds neither of the last two batches. Upload into the two buffers in turn"


def _no_more_buffers(results: int) -> Rule:
    def judge(report: Report) -> tuple[bool, str]:
        given = ("weights", "buffers[0]", "buffers[1]")
        made = [each for each in report.buffers if each.level == "gm" and each.name not in given]
        if len(made) <= results:
            return True, "Only the results are allocated."
        return False, (
            f"That allocates {len(made)} buffers on the card, and only {results} are results. "
            "Upload every batch into one of the two buffers that you are given."
        )

    return Rule("memory", judge)


def _overlaps(report: Report) -> tuple[bool, str]:
    total = sum(launch.duration_us for launch in report.launches)
    times = f"Launches of {format_us(total)} in all take {format_us(report.latency_us)}."
    products = sum(launch.duration_us for launch in report.launches if launch.operations)
    if total - report.latency_us >= _HIDDEN * min(products, total - products) > 0:
        return True, times
    return False, f"The overlap is gone. {times} Wait only for this buffer's last reader."


def _add_transposed(rng: np.random.Generator) -> list[Case]:
    judged = [
        rules.coalesced("Read along rows, and turn the tile round in shared memory."),
        rules.no_bank_conflicts("A column of the shared tile lies in too few banks."),
    ]

    def case(rows: int, columns: int) -> Case:
        x, y = _normal(rng, rows, columns), _normal(rng, columns, rows)
        arguments = {"x": Input(x), "y": Input(y), "out": Output(x + y.T)}
        return Case(f"{rows} x {columns}", arguments, judged)

    return [case(128, 128), case(128, 256)]


def _serve(rng: np.random.Generator) -> list[Case]:
    def case(count: int, k: int, n: int, *, is_judged: bool) -> Case:
        requests, weights = _normal(rng, count, k), _normal(rng, k, n)
        arguments = {
            "requests": Input(requests),
            "weights": Input(weights),
            "out": Output(requests @ weights),
        }
        judged = [_past_the_ridge(2 * count * weights.size)] if is_judged else []
        return Case(f"{count} requests", arguments, judged)

    few = int(rng.integers(3, 8))
    return [case(few, 48, 24, is_judged=False), case(64, 2048, 1024, is_judged=True)]


def _past_the_ridge(operations: int) -> Rule:
    """Only the `operations` that the answers need count, so idle arithmetic gains nothing."""

    def judge(report: Report) -> tuple[bool, str]:
        memory = report.memory["gm"]
        ridge = _V100_FLOAT32_OPS_PER_S / memory.bytes_per_s
        intensity = operations / memory.traffic_bytes
        found = (
            f"That is {intensity:.1f} useful operations a byte, and the ridge is at {ridge:.1f}."
        )
        if intensity >= ridge:
            return True, found
        return False, f"{found} Use each weight more often for each time that it is read."

    return Rule("intensity", judge)


EXERCISES = (
    Puzzle("lesson-1", "kunlun-r200", _rotate, "rotate", tiles_only=False),
    Puzzle("lesson-2", "kunlun-k200", _activate, "activate", tiles_only=False),
    Puzzle("lesson-3", "kunlun-r200", _centre, "centre", tiles_only=False),
    Puzzle("lesson-4", "kunlun-r200", _project, "project", tiles_only=False),
    Puzzle("lesson-5", "a100-sxm4-80g", _pipeline, "pipeline", tiles_only=False),
    Puzzle("lesson-6", "a100-sxm4-80g", _add_transposed, "add_transposed"),
    Puzzle("lesson-7", "v100-sxm2", _serve, "serve", tiles_only=False),
)
