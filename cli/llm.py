"""`xpusim llm`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from xpusim.cli import options
from xpusim.cli.failures import FOUND_ERRORS
from xpusim.cli.options import option

if TYPE_CHECKING:
    from xpusim.cli.destinations import Destinations
    from xpusim.reports.serving import ServingReport

# Numbers stay text here, so that Python, sweeps and this command all check them alike.
_Text = str | None
_MODEL = "A Hugging Face config.json, its folder, or a built-in name such as llama-3.1-8b."
_PRECISIONS = (
    "The weights: native, float32, float16, bfloat16, int8, fp8, fp8_block, nvfp4, mxfp4, w8a16 "
    "or w4a16."
)
_SOFTWARE = "vllm (the default), sglang, trtllm, trtllm-1.0, vllm-2024, trtllm-2024 or ideal."


def llm(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL)],
    device: options.Device = None,
    cards: Annotated[
        _Text, option("--cards", metavar="N", help="The cards, which slice each layer among them.")
    ] = None,
    system: options.System = None,
    pipeline_parallel: Annotated[
        _Text, option("--pipeline-parallel", metavar="N", help="Divide the cards into N stages.")
    ] = None,
    expert_parallel: Annotated[
        _Text,
        option("--expert-parallel", metavar="N", help="Share out the experts among N groups."),
    ] = None,
    precision: Annotated[_Text, option("--precision", metavar="NAME", help=_PRECISIONS)] = None,
    kv_cache: Annotated[
        _Text, option("--kv-cache", metavar="TYPE", help="The cache: native, float or fp8.")
    ] = None,
    software: Annotated[_Text, option("--software", metavar="NAME", help=_SOFTWARE)] = None,
    input_len: Annotated[
        _Text, option("--input-len", metavar="TOKENS", help="Of a prompt: 1024, or 512-2048.")
    ] = None,
    output_len: Annotated[
        _Text, option("--output-len", metavar="TOKENS", help="Of an answer: 256, or 64-512.")
    ] = None,
    batch: Annotated[
        _Text, option("--batch", metavar="N", help="Send N requests at once; by default 1.")
    ] = None,
    concurrency: Annotated[
        _Text, option("--concurrency", metavar="N", help="Keep N requests in progress.")
    ] = None,
    rate: Annotated[
        _Text, option("--rate", metavar="PER_SECOND", help="Send requests at random, at this rate.")
    ] = None,
    requests: Annotated[
        _Text, option("--requests", metavar="N", help="How many, with --rate or --concurrency.")
    ] = None,
    seed: Annotated[
        _Text, option("--seed", metavar="N", help="For the arrivals and the lengths.")
    ] = None,
    step_tokens: Annotated[
        _Text, option("--step-tokens", metavar="N", help="The most tokens in a server's step.")
    ] = None,
    memory_share: Annotated[
        _Text, option("--memory-share", metavar="SHARE", help="Of a card, for the server: 0.9.")
    ] = None,
    settings: options.Settings = None,
    power_limit: options.PowerLimit = None,
    max_ttft: options.MaxTtft = None,
    max_tpot: options.MaxTpot = None,
    max_latency: options.MaxLatency = None,
    json: options.Json = None,
    html: options.Html = None,
) -> None:
    """Serve a language model: whether it fits, its first token, and tokens a second."""
    given = dict(locals())

    from xpusim import runner
    from xpusim.configs.files import read_chain
    from xpusim.models.llm.catalogue import config_files, config_path
    from xpusim.reports import serving_views
    from xpusim.reports.console import plain, show
    from xpusim.runner import outputs, systems, values
    from xpusim.runner.serving_options import ServingOptions

    destinations = serving_destinations(json, html)
    specs = [file.path for file in read_chain(device)] if device else []
    configs = config_files(path) if (path := config_path(model)) else []
    read = [*configs, *systems.files_of({"system": system}), *specs]
    outputs.check_destinations(destinations.paths, filter(None, read))
    given["overrides"] = values.overrides(settings, None, None, power_limit)
    chosen = cast(Any, {name: given[name] for name in ServingOptions.__annotations__})
    report = runner.estimate_llm(model, device, **chosen)
    show_serving(report, destinations)
    problems = [serving_views.limit_text(each) for each in report.budgets if not each.met]
    is_behind = report.budgets and report.queue and report.queue.is_overloaded
    problems += report.notes[:1] if is_behind or not report.fits else []
    if problems and destinations.prints:
        show(plain("\n".join(problems)), stderr=True)
    if problems:
        raise typer.Exit(FOUND_ERRORS)


def serving_destinations(json: Path | None, html: Path | None) -> "Destinations[ServingReport]":
    from xpusim.cli.destinations import Destinations
    from xpusim.reports.serving import ServingReport

    return Destinations(
        {"--json": (json, ServingReport.to_json), "--html": (html, ServingReport.to_html)}
    )


def show_serving(report: "ServingReport", destinations: "Destinations[ServingReport]") -> None:
    from xpusim.reports.console import show
    from xpusim.reports.serving_views import render

    destinations.write(report)
    if not destinations.prints:
        show(render(report))
