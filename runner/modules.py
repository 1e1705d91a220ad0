"""A PyTorch module as a target. Importing this imports torch."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from xpusim.configs import DeviceSpec
from xpusim.devices import InvalidArgument, ResourceExhausted
from xpusim.devices.checks.collector import Mode
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.module_steps import ModuleRun, Recipe
from xpusim.frontends.triton.support import with_triton
from xpusim.memory.buffer import as_shape
from xpusim.memory.errors import is_own
from xpusim.memory.origins import ScriptSite, user_site
from xpusim.numerics.arrays import Array
from xpusim.runner import batch_search
from xpusim.runner.module_inputs import Binder
from xpusim.runner.module_targets import ModuleTarget
from xpusim.runner.options import Options, autocast_of, optimizer_of, precision_of
from xpusim.runner.references import check_outputs
from xpusim.sim.trace import ModelStart, Note, Trace


class Attempt(NamedTuple):
    """`error` is what ended it, where a finding or a lack of memory explains that."""

    trace: Trace
    outputs: dict[str, Array]
    error: Exception | None
    largest_batch: int | None = None


def run_module(target: ModuleTarget, spec: DeviceSpec, options: Options, values: bool) -> Attempt:
    """The largest batch takes several estimates, so unasked it is sought only after a failure."""
    batch = options.get("dims", {}).get("batch")
    batch = None if batch is None else as_shape([batch])[0]
    if batch == 0:
        raise InvalidArgument("A batch of 0 leaves nothing to compute; start from 1.")
    attempt = _attempt(target, spec, options, batch, values)
    is_full = isinstance(attempt.error, ResourceExhausted)
    starts = [each for each in attempt.trace.events if type(each) is ModelStart]
    if not options.get("what_if", is_full) or (starts and starts[0].batch is None):
        return attempt
    try:
        most = _largest_batch(target, spec, options)
    except InvalidArgument as error:
        note = Note(f"The largest batch was not found. {error.args[0]}")
        return attempt._replace(trace=replace(attempt.trace, events=[*attempt.trace.events, note]))
    if attempt.error and is_full:
        advice = f"The largest batch that fits is {most:,}." if most else _no_batch_fits(options)
        error_with_advice = ResourceExhausted(f"{attempt.error.args[0]} {advice}")
        trace = replace(attempt.trace, stopped_by=str(error_with_advice))
        attempt = attempt._replace(trace=trace, error=error_with_advice)
    return attempt._replace(largest_batch=most)


def _no_batch_fits(options: Options) -> str:
    narrower = "--precision bfloat16 or " * (precision_of(options) in ("native", "float32"))
    return f"Not even a batch of 1 fits; try {narrower}a larger device."


def _largest_batch(target: ModuleTarget, spec: DeviceSpec, options: Options) -> int:
    trial = options | Options(checks=False, expected={})

    def needs(batch: int) -> int | None:
        try:
            trace, _, error, _ = _attempt(target, spec, trial, batch, values=False)
        except InvalidArgument:
            if batch > 1:
                raise
            return needs(2)  # batch normalisation cannot train on one row
        return None if error else trace.needed_bytes

    return batch_search.largest_batch(needs, spec.gm.size)


def _attempt(
    target: ModuleTarget, spec: DeviceSpec, options: Options, batch: int | None, values: bool
) -> Attempt:
    precision, attributes = precision_of(options), options.get("attrs", {})
    dtype = None if precision == "native" else precision
    recipe = Recipe(dtype, autocast_of(options), optimizer_of(options), options.get("seed", 0))
    for_factory = target.for_factory(attributes)
    for_forward = {name: value for name, value in attributes.items() if name not in for_factory}
    checks: Mode = "collect" if options.get("checks", True) else "off"
    card = Card(spec, values=values, checks=checks, extensions=[with_triton])
    card.origins.outer_site = ScriptSite(*(user_site() or (target.name, 0)))
    bind = Binder(target, options, for_forward, batch, values, card.note)
    run = ModuleRun(target.name, card, recipe)
    try:
        with card.ctx.allow(*options.get("allow", ())):
            run.carry_out(partial(target.build, for_factory), bind)
            check_outputs(card.ctx, dict.fromkeys(run.outputs), run.arrays, options)
    except Exception as error:
        if not (card.ctx.checks.errors or run.ran_out_of_memory):
            raise
        stopped_by = str(error) if is_own(error) else repr(error)
        return Attempt(replace(card.trace(), stopped_by=stopped_by), {}, error)
    return Attempt(replace(card.trace(), outputs=run.outputs), run.arrays, None)
