"""Refits the built-in parameters: `python -m xpusim.studies.refit FOLDER_OR_FILE ...`.

It rewrites fitted.toml and scored.json, and prints the errors on held-out shapes and devices.
"""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from xpusim.configs import DeviceSpec
from xpusim.configs.fitted import FITTED_FILE, SCORED_FILE
from xpusim.configs.migrations import LOOP_EFFICIENCIES
from xpusim.reports.console import make_console
from xpusim.sim.trust import NEW_ARCHITECTURE, NEW_CARD, Trust
from xpusim.studies import holdout
from xpusim.studies.allow_list import allow_lists, kind_of
from xpusim.studies.coverage import fittable
from xpusim.studies.experiments import Rigs
from xpusim.studies.fitting import CALL_KEYS, FitProblem, Offset
from xpusim.studies.holdout import Interval, Residual
from xpusim.studies.measurements import read_tables
from xpusim.studies.parameters import call_parameters, groups_of, shared_problem
from xpusim.studies.regularisation import fit_for_new_devices
from xpusim.studies.samples import batches_of
from xpusim.studies.scores import Prediction, score_table, scores
from xpusim.studies.spec_text import lines, spell

_HEADER = """\
# Fitted to measurements by `python -m xpusim.studies.refit`, which rewrites this file. A spec
# takes each parameter that it does not set from the narrowest table that it belongs to.
"""
# A device with fewer residuals than this in a family shares the family's range.
_OWN_RANGE_ROWS = 150
_CORRECTION = "sm.sustained_clock"


def main(paths: Sequence[Path]) -> None:
    tables, _ = fittable(read_tables(paths))
    problems = [shared_problem(batch) for batch in batches_of(tables, Rigs())]
    gpus = {p.batch.spec.name: p.batch.spec for p in problems if p.batch.spec.kind == "gpu"}
    without = partial(holdout.residuals_without, problems, fit_for_new_devices)
    with ProcessPoolExecutor() as pool:
        full = pool.submit(fit_for_new_devices, problems)
        parts = list(pool.map(without, [*range(holdout.FOLDS), *sorted(gpus)]))
    shapes = [each for part in parts[: holdout.FOLDS] for each in part]
    devices = _of_known_kinds([each for part in parts[holdout.FOLDS :] for each in part])

    parameters = _parameter_tables(problems, full.result())
    by_family = holdout.intervals(shapes, _family)
    own = holdout.intervals(shapes, _family_on_device, _OWN_RANGE_ROWS)
    for family, device in sorted(holdout.intervals(shapes, _family_on_device)):
        limits = own.get((family, device), by_family[family])
        parameters[f"device.{device}"][f"accuracy.validated.{family}"] = limits
    for family, limits in sorted(holdout.intervals(devices, _family).items()):
        parameters["kind.gpu"][f"accuracy.extrapolated.{family}"] = limits
    text = "".join(f"\n[{name}]\n{lines(values)}" for name, values in sorted(parameters.items()))
    FITTED_FILE.write_text(_HEADER + text, encoding="utf-8")
    _write_scores(shapes, devices, sorted({spec.architecture for spec in gpus.values()}))

    new_devices = _ranged(devices)
    for title, predictions in (
        ("New shapes", _ranged(shapes)),
        ("New devices, with ranges from the other devices' errors alone", new_devices),
        ("The same, widened for a new card and architecture", _widened(new_devices, gpus)),
    ):
        make_console().print(title, score_table(scores(predictions)), "", sep="\n")


def _family(residual: Residual) -> str:
    return residual.row.family


def _family_on_device(residual: Residual) -> tuple[str, str]:
    return residual.row.family, residual.device


def _of_known_kinds(residuals: Sequence[Residual]) -> list[Residual]:
    """Work that only one device has is new work when that is held out, not just a new device."""
    devices = defaultdict(set)
    for each in residuals:
        devices[kind_of(each)].add(each.device)
    return [each for each in residuals if len(devices[kind_of(each)]) > 1]


def _write_scores(
    shapes: Sequence[Residual], devices: Sequence[Residual], architectures: Sequence[str]
) -> None:
    """One line for each entry, so that a refit's changes can be read."""
    gpus = {each.device for each in devices}
    kinds: dict[str, Interval] = holdout.intervals((s for s in shapes if s.device in gpus), kind_of)
    kinds |= holdout.intervals(devices, kind_of)
    entries = {
        device: ",\n".join(f"      {scored.model_dump_json()}" for scored in allowed)
        for device, allowed in allow_lists(shapes).items()
    }
    by_device = ",\n".join(f'    "{name}": [\n{text}\n    ]' for name, text in entries.items())
    by_kind = ",\n".join(f'    "{kind}": {list(ends)}' for kind, ends in sorted(kinds.items()))
    SCORED_FILE.write_text(
        f'{{\n  "architectures": {json.dumps(architectures)},\n  "kinds": {{\n{by_kind}\n  }},\n'
        f'  "devices": {{\n{by_device}\n  }}\n}}\n',
        encoding="utf-8",
    )


def _ranged(residuals: Sequence[Residual]) -> list[Prediction]:
    """Each with the range from the other parts' residuals, so that its coverage is unseen too."""
    predictions = []
    for part in dict.fromkeys(each.part for each in residuals):
        others = [each for each in residuals if each.part != part]
        pooled = holdout.intervals(others, _family)
        listed = {
            (device, scored.kind, scored.dtype): scored.interval
            for device, allowed in allow_lists(others).items()
            for scored in allowed
        }
        for each in (each for each in residuals if each.part == part):
            own = listed.get((each.device, kind_of(each), each.signatures[-1].dtype))
            predictions.append(each.prediction(own or pooled.get(_family(each), (1, 1))))
    return predictions


def _widened(
    predictions: Sequence[Prediction], gpus: Mapping[str, DeviceSpec]
) -> Iterator[Prediction]:
    cards = Counter(spec.architecture for spec in gpus.values())
    for each in predictions:
        is_alone, us = cards[gpus[each.device].architecture] == 1, each.predicted_us
        trust = Trust("extrapolated", each.low_us / us, each.high_us / us)
        _, low, high = trust.widened(NEW_CARD, NEW_ARCHITECTURE if is_alone else 1)
        yield replace(each, low_us=us * low, high_us=us * high)


def _parameter_tables(
    problems: Sequence[FitProblem], offsets: Mapping[Offset, float]
) -> dict[str, dict[str, object]]:
    """Each group's values, which include the offsets of the wider groups above it."""
    corrections = {
        p.batch.spec.name: parameter.value(offsets)
        for p in problems
        for parameter in p.parameters
        if parameter.key == _CORRECTION
    }
    # Only the product of an efficiency and a card's correction bears on time, so the correction
    # is made to average 1, and the efficiencies are then true shares of the peak.
    mean = geometric_mean(corrections.values())
    tables: dict[str, dict[str, object]] = defaultdict(dict)
    for problem in problems:
        spec, stack = problem.batch.spec, problem.batch.spec.host.stack
        for parameter in problem.parameters:
            if parameter.key in CALL_KEYS:
                table = f"stack.{stack}.{problem.batch.operator}"
                tables[table][parameter.key] = spell(None, parameter.key, parameter.value(offsets))
                continue
            weights = {}
            for group in (g for g in groups_of(spec).values() if g in parameter.regularisation):
                weights[group] = parameter.regularisation[group]
                if parameter.key not in tables[group]:
                    value = replace(parameter, regularisation=weights).value(offsets)
                    if parameter.key in LOOP_EFFICIENCIES:
                        value = min(1, value * mean)
                    value /= mean if parameter.key == _CORRECTION else 1
                    tables[group][parameter.key] = spell(spec, parameter.key, value)
        for each in call_parameters(stack, None):
            tables[f"stack.{stack}.other"][each.key] = spell(None, each.key, each.value(offsets))
    return defaultdict(dict, {name: dict(sorted(each.items())) for name, each in tables.items()})


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main([Path(name) for name in sys.argv[1:]])
