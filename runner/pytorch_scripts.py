"""A PyTorch script, run in a process of its own on a virtual card."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from xpusim.configs import DeviceSpec
from xpusim.devices.checks.collector import Mode
from xpusim.frontends.cpp.process import Process
from xpusim.frontends.pytorch.distributed.agreement import RankBranches, disagreement
from xpusim.frontends.pytorch.journal import Orders, read_journal
from xpusim.frontends.pytorch.ranks import CollectiveCall, Rank
from xpusim.frontends.pytorch.support import require_card, require_torch
from xpusim.frontends.triton.support import with_triton
from xpusim.memory.errors import (
    InvalidArgument,
    NotFound,
    PreconditionNotMet,
    Unavailable,
)
from xpusim.memory.findings import as_kind
from xpusim.runner.batch_search import largest_batch
from xpusim.runner.options import Options, precision_of
from xpusim.sim.steps import STEPS_TO_THE_PEAK
from xpusim.sim.trace import Alloc, Note, OutOfMemory, Trace

BATCH = "{batch}"
# A script may catch Ctrl-C, to save a checkpoint or to evaluate its model.
_GRACE_SECONDS = 60
_UNUSED = 'The script put no tensor on "cuda", so nothing was simulated.'
_NO_GROUP = "The script started no process group, so it used only one of the cards."
_CUT_SHORT = "The process ended without warning, so its last operators may be missing."


class Ending(NamedTuple):
    """A script's trace and exit status. `error` is what made xpusim stop it, if it did."""

    trace: Trace
    status: int
    error: Exception | None
    collectives: Sequence[CollectiveCall] = ()


def orders_for(
    spec: DeviceSpec, options: Options, values: bool, rank: Rank | None, steps: int | None
) -> Orders:
    if precision_of(options) != "native" or options.get("load"):
        raise InvalidArgument("--precision and --load do not go with a PyTorch script.")
    if steps is not None and steps < 1:
        raise InvalidArgument(f"--steps must be 1 or more, not {steps}.")
    allow = tuple(map(as_kind, options.get("allow", ())))
    checks: Mode = "collect" if options.get("checks", True) else "off"
    return Orders(spec, values, checks, allow, steps, extensions=(with_triton,), rank=rank)


def at_largest_batch(script: str, arguments: Sequence[str], orders: Orders) -> tuple[Ending, int]:
    """Estimates at several batches, and the ending of the largest that fits, or else of 1."""
    if not any(BATCH in each for each in arguments):
        raise InvalidArgument(
            f"--largest-batch needs {BATCH} where the script takes its batch, as in: "
            f"xpusim exec --largest-batch {script} --batch-size {BATCH}"
        )
    orders = orders._replace(values=False, steps=orders.steps or STEPS_TO_THE_PEAK)
    endings: dict[bool, Ending] = {}

    def needs(batch: int) -> int | None:
        given = [each.replace(BATCH, str(batch)) for each in arguments]
        ending = run_script(script, given, orders._replace(is_trial=True), subprocess.DEVNULL)
        if ending.status > 128:
            raise SystemExit(ending.status)
        fits = not any(type(each) is OutOfMemory for each in ending.trace.events)
        if fits and ending.status:
            cause = ending.trace.stopped_by or f"It exited with status {ending.status}."
            raise PreconditionNotMet(f"{script} fails with a batch of {batch:,}. {cause}")
        endings[fits] = ending
        print(f"Batch {batch:,} {'fits' if fits else 'does not fit'}.", file=sys.stderr)
        return ending.trace.needed_bytes if fits else None

    batch = largest_batch(needs, orders.spec.gm.size)
    return endings[batch > 0], batch


def run_job(script: str, arguments: Sequence[str], orders: Orders, stdout: int | None) -> Ending:
    """Run a script. If its ranks may call different collectives, run rank 1 too, and compare."""
    ending, rank = run_script(script, arguments, orders, stdout), orders.rank
    if not rank or rank.system.cards == 1 or ending.status:
        return ending
    if ending.trace.framework and ending.trace.framework.rank is None:
        return _noted(ending, _NO_GROUP)
    branches = RankBranches()
    if rank.is_chosen or orders.checks == "off":
        return ending
    if not branches.may_differ(script, ending.collectives):
        return ending
    print("A collective depends on the rank, so rank 1 is run too.", file=sys.stderr)
    second = orders._replace(rank=rank._replace(number=1), is_silent=True)
    peer, trace = run_script(script, arguments, second, subprocess.DEVNULL), ending.trace
    if peer.status > 128:
        return ending._replace(status=peer.status)
    found = disagreement(ending.collectives, peer.collectives, branches, not peer.status)
    if found and found.kind not in orders.allow:
        return ending._replace(trace=replace(trace, findings=[*trace.findings, found]))
    if peer.status:
        cause = peer.trace.stopped_by or f"It exited with status {peer.status}."
        return _noted(ending, f"Rank 1 did not finish, so not all its calls were compared. {cause}")
    return ending


def _noted(ending: Ending, text: str) -> Ending:
    return ending._replace(trace=replace(ending.trace, events=[*ending.trace.events, Note(text)]))


def run_script(script: str, arguments: Sequence[str], orders: Orders, stdout: int | None) -> Ending:
    if not (orders.is_module or Path(script).is_file()):
        raise NotFound(f"There is no script {script}.")
    require_card(orders.spec)
    require_torch()
    with tempfile.TemporaryDirectory(prefix="xpusim-") as folder:
        Path(folder, "orders").write_bytes(pickle.dumps(orders))
        child = [sys.executable, "-P", "-m", "xpusim.frontends.pytorch.child", folder]
        # Torch's threads would spin between operators, and take the simulator's core from it.
        environment = {"OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "PASSIVE")}
        with Process([*child, script, *arguments], environment, stdout, _GRACE_SECONDS) as process:
            status = process.wait()
        entry = read_journal(Path(folder, "journal"))
    number = process.interrupted_by or (-status if status < 0 else None)
    if entry is None:
        if number:
            raise SystemExit(128 + number)
        raise Unavailable("PyTorch could not be started; the error above says why.")
    trace, notes = replace(entry.trace, target=script), []
    if number:
        status = 128 + number
        trace = replace(trace, stopped_by=signal.strsignal(number) or f"Signal {number}")
    if not entry.has_ended:
        notes.append(Note(_CUT_SHORT))
    elif not (status or any(type(each) is Alloc for each in trace.events)):
        notes.append(Note(_UNUSED))
    trace = replace(trace, events=[*trace.events, *notes])
    return Ending(trace, status, entry.refusal, entry.collectives)
