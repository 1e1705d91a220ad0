"""A model's part of a report in the terminal."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Group, RenderableType

from xpusim.configs.units import format_size
from xpusim.reports import wording
from xpusim.reports.console import format_us, labelled, plain, table
from xpusim.reports.schema import LayerReport, ModelReport, PassReport, ReportData
from xpusim.reports.terminal_terms import bounds_legend

_MAX_ROWS = 8
_SPARK_WIDTH = 56
_SPARKS = "_.:-=+*#"


def model_headline(report: ReportData, model: ModelReport) -> Iterator[tuple[str, str]]:
    if model.batch and report.latency_us:
        rate = model.batch / report.latency_us * 1e6
        most = model.largest_batch
        room = f"; there is memory for a batch of {most:,}" if most else ""
        yield (
            "Batch",
            f"{model.batch:,}, at {rate:,.{0 if rate >= 100 else 2}f} items a second{room}",
        )
    yield (
        "Holds",
        f"weights {format_size(model.weight_bytes)}, activations "
        f"{format_size(model.activation_bytes)}, scratch {format_size(model.scratch_bytes)}",
    )


def model_sections(report: ReportData, model: ModelReport) -> Iterator[RenderableType]:
    if model.layers:
        if len(model.layers) > _MAX_ROWS:
            yield labelled([("Activations", _over_time(model.layers))])
        yield _operators(report)
        yield _layers(model.layers)
    if errors := [layer for layer in model.layers if layer.error is not None]:
        yield _errors(errors)
    if passes := [each for each in model.passes if _is_telling(each)]:
        yield _passes(passes)
    if report.latency_us and len({point.latency_us for point in model.l3_curve}) > 1:
        yield table(
            [f"L3, planned as {model.l3_plan}", ">Latency", ">Change"],
            [
                [format_size(point.l3_bytes), format_us(point.latency_us), change]
                for point, change in wording.l3_rows(report, model)
            ],
        )


def _is_telling(each: PassReport) -> bool:
    return bool(each.saved_launches or each.saved_bytes or each.saved_us or not each.enabled)


def _passes(passes: list[PassReport]) -> RenderableType:
    rows = [
        [each.name, *(wording.pass_savings(each) if each.enabled else ["off", "", ""])]
        for each in passes
    ]
    return Group(
        table(["Pass", ">Launches saved", ">Traffic saved", ">Time saved"], rows),
        plain(
            "A pass rewrites the model before it runs, as a runtime would. These savings are "
            "already in the latency. Passes that saved nothing are not listed.",
            "dim",
        ),
    )


def _over_time(layers: list[LayerReport]) -> str:
    peak = max(layers, key=lambda layer: layer.activation_bytes)
    end = max(layer.start_us + layer.duration_us for layer in layers) or 1
    columns = [0] * _SPARK_WIDTH
    for layer in layers:
        first, last = (
            min(_SPARK_WIDTH - 1, int(us / end * _SPARK_WIDTH))
            for us in (layer.start_us, layer.start_us + layer.duration_us)
        )
        level = layer.activation_bytes * (len(_SPARKS) - 1) // max(1, peak.activation_bytes)
        columns[first : last + 1] = [max(level, old) for old in columns[first : last + 1]]
    line = "".join(_SPARKS[level] for level in columns)
    return f"{line}\nover time; the peak is at {peak.name}"


def _operators(report: ReportData) -> RenderableType:
    times: dict[str, float] = {}
    counts = Counter(launch.operator or launch.name for launch in report.launches)
    for launch in report.launches:
        name = launch.operator or launch.name
        times[name] = times.get(name, 0) + launch.duration_us
    ranked = sorted(times, key=times.__getitem__, reverse=True)
    rows = [(name, counts[name], times[name]) for name in ranked[:_MAX_ROWS]]
    if rest := ranked[_MAX_ROWS:]:
        rows.append(
            (f"{len(rest)} more", sum(counts[n] for n in rest), sum(times[n] for n in rest))
        )
    total = sum(times.values()) or 1
    return table(
        ["Operator", ">Launches", ">Time", ">Share"],
        [[name, f"{n:,}", format_us(us), f"{us / total:.1%}"] for name, n, us in rows],
    )


def _layers(layers: list[LayerReport]) -> RenderableType:
    longest = sorted(layers, key=lambda layer: -layer.duration_us)[:_MAX_ROWS]
    rows = table(
        ["Layer", "Operators", ">Time", "Bound by"],
        [
            [
                each.name,
                ", ".join(each.operators),
                format_us(each.duration_us),
                each.bound_by,
            ]
            for each in longest
        ],
    )
    legend = bounds_legend(each.bound_by for each in longest)
    if len(layers) <= _MAX_ROWS:
        return Group(rows, legend)
    return Group(
        rows, plain(f"The longest {_MAX_ROWS} of {len(layers):,}; --json has all."), legend
    )


def _errors(layers: list[LayerReport]) -> RenderableType:
    worst = sorted(layers, key=lambda layer: -(layer.added_error or 0))[:_MAX_ROWS]
    shown = {layer.name for layer in (*worst, layers[-1])}
    return Group(
        table(
            ["Layer", ">Error added", ">Error"],
            [
                [layer.name, f"{layer.added_error or 0:.1e}", f"{layer.error:.1e}"]
                for layer in layers
                if layer.name in shown
            ],
        ),
        plain("Against float32, over the peak: the layers that add most, and the last."),
    )
