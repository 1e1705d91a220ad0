"""A language model, its cards and its requests to a report."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from xpusim.configs import DeviceSpec
from xpusim.runner.serving_options import Given, ServingOptions

if TYPE_CHECKING:
    from xpusim.reports.serving import ServingReport


def estimate_llm(
    model: str | Path,
    device: str | Path | DeviceSpec | None = None,
    **options: Unpack[ServingOptions],
) -> "ServingReport":
    """What `xpusim llm` gives for a config.json, its folder or a built-in name.

    The options are the command's, with underscores. A model that does not fit raises nothing, and
    its report's `fits` is false.
    """
    from xpusim.reports.serving_limits import Limits
    from xpusim.runner.serving_plan import deployment_of, require_few_steps, workload_of
    from xpusim.runner.serving_summary import summarize

    given = Given(options)
    limits = Limits.parse(*map(options.get, ("max_ttft", "max_tpot", "max_latency")))
    workload = workload_of(given)
    deployment = deployment_of(model, device, given, options.get("overrides") or {})
    require_few_steps(deployment, workload)
    report = summarize(deployment, workload)
    report.budgets = limits.check(report)

    def overview() -> object:
        from xpusim.runner.serving_changes import priced_overview

        return priced_overview(report, deployment, workload)

    return report.defer(overview=overview)
