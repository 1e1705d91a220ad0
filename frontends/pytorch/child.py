"""A script's process: `python -P -m xpusim.frontends.pytorch.child FOLDER SCRIPT ARGUMENTS...`.

It takes its orders from the folder, runs the script as Python would, and leaves a journal there.
"""

import os
import pickle
import runpy
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import NoReturn

import torch

from xpusim.configs import XpusimError
from xpusim.frontends.pytorch.api.limits import as_refusal
from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.api.training import Training
from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.journal import Entry, Journal, Orders
from xpusim.frontends.pytorch.origins import last_users_line
from xpusim.frontends.pytorch.ranks import needs_ranks
from xpusim.frontends.pytorch.session import plugged_in
from xpusim.memory.errors import Unimplemented
from xpusim.memory.origins import Site

# A crash loses at most this many events, and no finding.
_EVENTS_IN_AN_ENTRY = 4096
_PATIENT_STEPS = 64


class _EnoughSteps(BaseException):
    """It passes through a script's `except Exception`."""


class Run:
    def __init__(self, card: Card, journal: Journal) -> None:
        self._card, self._journal, self._process = card, journal, os.getpid()
        self._events = self._objections = 0
        self._has_ended = False

    def keep_up(self) -> None:
        card = self._card
        is_behind = len(card.log.events) >= self._events + _EVENTS_IN_AN_ENTRY
        if is_behind or card.ctx.checks.objections != self._objections:
            self.write()

    def write(
        self,
        stopped_by: str | None = None,
        has_ended: bool = False,
        refusal: Exception | None = None,
    ) -> None:
        if os.getpid() != self._process or self._has_ended:
            return
        card = self._card
        with card.lock:
            trace = replace(card.outline(), events=card.log.events[self._events :])
            self._events += len(trace.events)
            self._objections = card.ctx.checks.objections
            trace, calls = replace(trace, stopped_by=stopped_by), card.collectives * has_ended
            self._journal.write(Entry(trace, has_ended, refusal, calls))
            self._has_ended = has_ended

    def script(self, training: Training, orders: Orders) -> str | int | None:
        """Run it, and give what to exit with."""

        def count(done: list[int]) -> None:
            """A GAN's optimisers take turns unevenly, and one that is spare may never step."""
            if orders.steps and min(done) >= orders.steps:
                self._card.note(f"The script was stopped after {orders.steps:,} steps.")
                raise _EnoughSteps
            if orders.steps and max(done) >= max(orders.steps, _PATIENT_STEPS):
                self._card.note(
                    f"The script was stopped when one optimiser had taken {max(done):,} steps, "
                    f"though another had taken only {min(done):,}."
                )
                raise _EnoughSteps

        training.on_step, status, stopped_by = count, None, None
        refusal: Exception | None = None
        try:
            if orders.is_module:
                runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
            else:
                _run_as_main(sys.argv[0])
        except _EnoughSteps:
            pass
        except SystemExit as stop:
            status = stop.code
        except BaseException as error:
            self._card.explain(error)
            refusal = as_refusal(error) or (error if isinstance(error, XpusimError) else None)
            refusal = refusal or (None if orders.rank else needs_ranks(error))
            status, stopped_by = 1, _summary(refusal or error, last_users_line(error))
            training.label_memory()  # while the traceback keeps the script's variables alive
            if isinstance(error, KeyboardInterrupt):
                status, stopped_by = 128 + signal.SIGINT, signal.strsignal(signal.SIGINT)
            elif refusal:
                refusal = _plain(refusal)
            elif not (orders.is_trial and isinstance(error, torch.OutOfMemoryError)):
                _without_own_frames(error)
                sys.excepthook(type(error), error, error.__traceback__)
        with suppress(KeyboardInterrupt):
            vars(threading)["_shutdown"]()  # as Python does: wait for the script's threads
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        self.write(stopped_by, has_ended=True, refusal=refusal)
        return status


def _run_as_main(script: str) -> None:
    """Unlike `runpy`, it leaves the module in place for the script's threads and exit handlers."""
    module, path = ModuleType("__main__"), str(Path(script).absolute())
    loader = SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __loader__=loader, __cached__=None)
    sys.modules["xpusim_child"], sys.modules["__main__"] = sys.modules["__main__"], module
    exec(compile(loader.get_data(path), script, "exec", dont_inherit=True), vars(module))


def _plain(refusal: BaseException) -> Exception:
    """A copy with only its message, which can be pickled."""
    kind = type(refusal) if len(refusal.args) == 1 else Unimplemented
    made = kind(str(refusal.args[0]))
    assert isinstance(made, Exception)
    return made


def _summary(error: BaseException, site: Site | None) -> str:
    cause = str(error) if isinstance(error, XpusimError) else f"{type(error).__name__}: {error}"
    return f"At {site}: {cause}" if site else cause


def _is_shown(names: dict[str, object]) -> bool:
    module = str(getattr(names.get("__spec__"), "name", names.get("__name__")))
    return module != "runpy" and not module.startswith("xpusim.")


def _without_own_frames(error: BaseException) -> None:
    steps, step = [], error.__traceback__
    while step:
        steps.append(step)
        step = step.tb_next
    kept: TracebackType | None = None
    for step in reversed(steps):
        if _is_shown(step.tb_frame.f_globals):
            kept = TracebackType(kept, step.tb_frame, step.tb_lasti, step.tb_lineno)
    error.__traceback__ = kept


def main() -> NoReturn:
    folder, *sys.argv = sys.argv[1:]
    orders: Orders = pickle.loads(Path(folder, "orders").read_bytes())
    if orders.is_silent:
        with Path(os.devnull).open("r+b") as nothing:
            for standard in range(3):
                os.dup2(nothing.fileno(), standard)
    card = Card(
        orders.spec,
        values=orders.values,
        checks=orders.checks,
        extensions=orders.extensions,
        rank=orders.rank,
    )
    run = Run(card, Journal(Path(folder, "journal")))
    card.observer = run.keep_up
    sys.path.insert(0, str(Path.cwd() if orders.is_module else Path(sys.argv[0]).resolve().parent))

    def exit_at_once(original: Callable[[int], NoReturn], status: int) -> NoReturn:
        run.write(has_ended=True)
        original(status)

    def end_by_signal(number: int, _: object) -> None:
        run.write(signal.strsignal(number), has_ended=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, end_by_signal)
    # The card stays plugged in for the script's exit handlers.
    patches = _KEPT_OPEN
    patches.wrap(os, "_exit", exit_at_once)
    patches.enter_context(card.ctx.allow(*orders.allow))
    training = patches.enter_context(plugged_in(card))
    run.write()
    sys.exit(run.script(training, orders))


_KEPT_OPEN = Patches()

if __name__ == "__main__":
    main()
