"""What all the points of a sweep have in common."""

from collections.abc import Sequence

from xpusim.runner.llm_targets import is_llm
from xpusim.runner.serving_options import Given
from xpusim.runner.targets import model_path
from xpusim.studies.sweep.axes import Axis, settings_of
from xpusim.studies.sweep.definition import Sweep
from xpusim.studies.sweep.fronts import items_of, usable
from xpusim.studies.sweep.rows import Row

_LOADS = {"batch", "concurrency", "rate"}


def fixed_options(sweep: Sweep, axes: Sequence[Axis], rows: Sequence[Row]) -> list[str]:
    """Those that were given and are not varied, then the defaults that most bear on a result."""
    varied = {(axis.table, axis.name) for axis in axes}
    tables = {name: getattr(sweep, name) for name in ("dim", "attr", "shape", "layout", "input")}
    fixed = [
        (f"{table} {key}" if table in ("shape", "layout", "input") else key, value)
        for table, given in (tables | {"set": settings_of(sweep)}).items()
        for key, value in given.items()
        if (table, key) not in varied
    ]
    for name in ("precision", "train", "autocast", "l3_plan"):
        fixed += [(name, getattr(sweep, name))] * ((name, "") not in varied)
    fixed += [(name, ",".join(getattr(sweep, name))) for name in ("no_pass", "on_cpu")]
    named = {key for key, value in fixed if value} | {axis.name or axis.table for axis in axes}
    named = {name.lower().replace("-", "_") for name in named}
    fixed += [pair for pair in _defaults(sweep, named, rows).items() if pair[0] not in named]
    return [f"{key}={value}" for key, value in fixed if value]


def _defaults(sweep: Sweep, named: set[str], rows: Sequence[Row]) -> dict[str, object]:
    if is_llm(sweep.target):
        from xpusim.runner.serving_plan import workload_of

        usual = workload_of(Given({}))
        batch = {} if named & _LOADS else {"batch": usual.requests}
        lengths = {"input_len": usual.input_len.most, "output_len": usual.output_len.most}
        return {**batch, **lengths, "precision": "native"}
    batches = set(map(items_of, usable(rows)))
    is_model = bool(model_path(sweep.target))
    has_batch = len(batches) == 1 and (is_model or batches != {1})
    return {"batch": has_batch and min(batches), "precision": is_model and "native"}
