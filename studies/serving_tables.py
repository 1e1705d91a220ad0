"""A measured run of a language model, estimated as it was run."""

import re
from pathlib import Path

from xpusim.configs import DeviceSpec, load_spec
from xpusim.configs.serving import DEFAULT_SOFTWARE, software_names
from xpusim.memory.errors import InvalidArgument
from xpusim.models.llm.catalogue import load_decoder, tabled_decoder
from xpusim.models.llm.decoder import Decoder
from xpusim.models.llm.deployment import Deployment
from xpusim.models.llm.families import FAMILIES
from xpusim.models.llm.precision import NATIVE, in_precision, precision_named
from xpusim.models.llm.workload import Workload
from xpusim.runner.serving_options import Given
from xpusim.runner.serving_plan import deployment_of, require_few_steps, workload_of
from xpusim.runner.serving_summary import summarize
from xpusim.studies.experiments import Rigs
from xpusim.studies.measurements import Row
from xpusim.studies.power_tables import at_limit
from xpusim.studies.pytorch.shapes import listed_models, shape_in
from xpusim.studies.scores import Prediction

# The sources that ran the software of that year, and did not record its version.
_YEARS = {"llm-inference-bench": "2024"}
_MODES = {"batch": "batch", "server": "concurrency"}


def predict_serving(row: Row, rigs: Rigs, folder: Path) -> Prediction:
    deployment, workload = run_of(row, rigs, folder)
    report = summarize(deployment, workload)
    if not (report.latency_us and report.latency_range_us and report.energy):
        raise InvalidArgument(f"{report.model.name} is far too large for {report.device}.")
    figures = {"ttft_us": report.ttft_us, "tpot_us": report.tpot_us}
    others = {name: us for name, us in figures.items() if us}
    others["watts"] = report.energy.watts / report.cards
    return Prediction(
        row, report.device, report.latency_us, *report.latency_range_us, others=others
    )


def run_of(row: Row, rigs: Rigs, folder: Path) -> tuple[Deployment, Workload]:
    if (mode := row.text("mode")) not in _MODES:
        raise InvalidArgument(f"mode is '{mode}'; write batch or server.")
    precision, spec = precision_named(row.dtype), at_limit(rigs.card(row, folder), row)
    decoder = _decoder(row, folder)
    has_narrow_cache = _has_narrow_activations(in_precision(decoder, precision, NATIVE, spec))
    options = {
        _MODES[mode]: row.integer("concurrency"),
        **{name: row.integer(name) for name in ("input_len", "output_len")},
        **{name: row.integer(name, default=1) for name in ("cards", "expert_parallel")},
        "pipeline_parallel": row.integer("pipeline_parallel", default=1),
        "precision": precision,
        # No source records the cache's type. Those who quantise activations usually quantise it.
        "kv_cache": row.text("kv_cache") or ("fp8" if has_narrow_cache else "float"),
        "software": software_of(row),
    }
    given = Given(options)
    workload, deployment = workload_of(given), deployment_of(decoder, spec, given, {})
    require_few_steps(deployment, workload)
    if not deployment.fullest(workload).sequences(workload.most_tokens):
        deployment = deployment_of(decoder, _roomy(spec), given, {})
    return deployment, workload


def software_of(row: Row) -> str:
    """The profile of its version; else that of its name; else the default of its year."""
    name, *version = re.split(r"[-.]", row.text("software").replace("tensorrt-llm", "trtllm"))
    year = _YEARS.get(row.text("source"))
    choices = f"{name}-{'.'.join(version[:2]) or year}", name, f"{DEFAULT_SOFTWARE}-{year}"
    return next((each for each in choices if each in software_names()), DEFAULT_SOFTWARE)


def _has_narrow_activations(decoder: Decoder) -> bool:
    levels = decoder.quantisation.format.activations if decoder.quantisation else None
    return bool(levels and levels.is_float)


def _roomy(spec: DeviceSpec) -> DeviceSpec:
    """A row that was measured did fit, whatever variant of the card that took."""
    return load_spec(spec, {"gm.size": 2 * spec.gm.size})


def _decoder(row: Row, folder: Path) -> Decoder:
    name = row.text("model")
    if (listed := listed_models(folder).get(name)) is None:
        return load_decoder(name)
    shape = shape_in(listed)._asdict()
    # The table's columns describe a model of any family well enough.
    family = shape["family"] if shape["family"] in (*FAMILIES, "bert") else "llama"
    gated = listed.integer(
        "gated", least=0, default=int(family != "bert" and FAMILIES[family].style.gated)
    )
    return tabled_decoder(name, family, shape | {"gated": gated})
