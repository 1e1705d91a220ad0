"""An unmodified program, run on a virtual card."""

import os
import re
import shutil
import signal
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from xpusim.configs import DeviceSpec, XPUSpec, load_spec, load_system
from xpusim.devices import InvalidArgument, NotFound, Unimplemented, XPUContext, create
from xpusim.devices.checks.collector import Mode
from xpusim.devices.collectives.exchange import CannotProceed
from xpusim.devices.vendor.xdnn import table
from xpusim.frontends.cpp.kit import Kit, build_program, installed_kit
from xpusim.frontends.cpp.paddle.library import Source
from xpusim.frontends.cpp.paddle.script import PaddleScript
from xpusim.frontends.cpp.process import Process
from xpusim.frontends.cpp.session import Session
from xpusim.frontends.cpp.symbols import Symbolizer
from xpusim.frontends.cpp.toolchain import SOURCE_SUFFIXES, find_tool
from xpusim.frontends.pytorch.ranks import Rank
from xpusim.memory.errors import is_own
from xpusim.reports import Report
from xpusim.reports.summary import report_of
from xpusim.runner import pytorch_scripts, scripts, systems
from xpusim.runner.options import Options, device_precision, refuse_model_options
from xpusim.runner.targets import USUAL_DEVICE
from xpusim.sim.trace import Trace

_MAX_CARDS = 64
_LAUNCHERS = {"torchrun", "torch.distributed.run", "torch.distributed.launch", "deepspeed"}
_LAUNCHERS |= {"accelerate", "accelerate.commands.launch"}


@dataclass(frozen=True)
class Outcome:
    """A program's report, trace and exit status. `error` is what made xpusim stop it, if it did."""

    report: Report
    trace: Trace
    status: int
    error: Exception | None = None


def device_of(
    program: str, device: str | None, load: Iterable[Path | str] = (), is_module: bool = False
) -> str:
    """The device that is given, or else named on a source's first line, or else the usual one."""
    if is_module:
        return device or USUAL_DEVICE["gpu"]
    files = [Path(program), *(Source.of(each).path for each in load)]
    texts = (each for each in files if each.suffix.lower() in (*SOURCE_SUFFIXES, ".py"))
    usual = USUAL_DEVICE["gpu" if is_pytorch(program, load) else "xpu"]
    return device or next(filter(None, map(scripts.named_device, texts)), usual)


def is_pytorch(program: str, load: Iterable[Path | str] = ()) -> bool:
    """Whether it is a Python script, and neither has C++ kernels nor imports Paddle alone."""
    if not program.lower().endswith(".py") or any(Source.of(each).is_cpp for each in load):
        return False
    imported = scripts.imported_packages(Path(program))
    return "torch" in imported or "paddle" not in imported


def kit_with(load: Iterable[Path], stack: ExitStack) -> Kit:
    """The SDK, with the primitives that these Python files declare for as long as `stack` lasts."""
    if sys.platform != "linux":
        raise Unimplemented("C++ programs run only on Linux; use a container or a virtual machine.")
    stack.enter_context(table.temporary())
    for path in load:
        if path.suffix.lower() != ".py":
            raise InvalidArgument(f"--load takes C++ sources and Python files, not {path}.")
        with scripts.exit_refused():
            stack.enter_context(scripts.loaded(path))
    return installed_kit()


def execute(
    program: str,
    arguments: Sequence[str],
    device: str | None,
    options: Options,
    *,
    values: bool = True,
    cards: int = 1,
    stdout: int | None = None,
    steps: int | None = None,
    largest_batch: bool = False,
    is_module: bool = False,
    rank: int | None = None,
) -> Outcome:
    """Build a program if need be, and run it. `stdout` is a descriptor for what it prints.

    A PyTorch script can be stopped after some `steps`, or run at its `largest_batch`. With
    `is_module` it is named as after `python -m`.
    """
    refuse_model_options(options, program)
    if program in _LAUNCHERS:
        raise InvalidArgument(
            f"xpusim starts the ranks itself. Leave out {program}, as in: xpusim exec --cards 8 "
            "train.py"
        )
    if re.fullmatch(r"python[\d.]*", Path(program).name):
        raise InvalidArgument(
            f"xpusim runs the script itself. Leave out {program}, as in: xpusim exec train.py"
        )
    if is_module or is_pytorch(program, options.get("load", ())):
        spec = load_spec(device_of(program, device, (), is_module), systems.card_overrides(options))
        own = _rank(spec, cards, rank, options)
        orders = pytorch_scripts.orders_for(spec, options, values, own, steps)
        orders = orders._replace(is_module=is_module)
        if largest_batch:
            ending, batch = pytorch_scripts.at_largest_batch(program, arguments, orders)
        else:
            ending, batch = pytorch_scripts.run_job(program, arguments, orders, stdout), None
        report = report_of(ending.trace, None)
        if report.pytorch:
            report.pytorch.largest_batch = batch
        return Outcome(report, ending.trace, ending.status, ending.error)
    if steps is not None or largest_batch:
        raise InvalidArgument("--steps and --largest-batch go only with a PyTorch script.")
    if rank is not None:
        raise InvalidArgument("--rank goes only with a PyTorch script.")
    if not 1 <= cards <= _MAX_CARDS:
        raise InvalidArgument(f"--cards must be from 1 to {_MAX_CARDS}, not {cards}.")
    device = device_of(program, device, options.get("load", ()))
    ctx = _card(load_spec(device, systems.card_overrides(options)), options, values)
    cards = _plug_in(ctx, cards, options)
    load = list(map(Source.of, options.get("load", ())))
    sources = [each for each in load if each.is_cpp]
    with ExitStack() as stack:
        stack.enter_context(ctx.allow(*options.get("allow", ())))
        kit = kit_with([each.path for each in load if not each.is_cpp], stack)
        is_paddle = sources and program.lower().endswith(".py")
        script = PaddleScript(program, sources, kit) if is_paddle else None
        command = script.command if script else [_executable(program, sources, kit)]
        find_tool("addr2line", "binutils")
        not_users = [kit.prefix.parent, *([script.framework] if script else [])]
        symbolizer = stack.enter_context(Symbolizer(not_users))
        # An executable still runs after the cache that it was linked to has been emptied.
        libraries = [str(kit.prefix / "lib"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
        environment = {"LD_LIBRARY_PATH": ":".join(libraries)}
        with Process([*command, *arguments], environment, stdout) as process:
            session = Session(program, ctx, cards, process.channel, symbolizer)
            if script:
                script.attach(session)
            status, stopped_by, error = _run(process, session)
    if script:
        error = script.conclude(has_failed=bool(status or stopped_by)) or error
    elif not (session.has_connected or stopped_by):
        raise InvalidArgument(
            f"{program} did not use xpusim's library, so nothing was simulated. Build it with the "
            "flags that `xpusim sdk` prints."
        )
    trace = replace(ctx.trace(), target=program, stopped_by=stopped_by)
    if status and ctx.device.idle_since_null:
        trace = replace(trace, shortage=ctx.device.gm.shortage)
    return Outcome(report_of(trace, None), trace, status, error)


def _rank(spec: DeviceSpec, cards: int, number: int | None, options: Options) -> Rank | None:
    """None for a script that is started by itself, and not as torchrun would start it."""
    sized = options if cards == 1 and options.get("system") else options | Options(cards=cards)
    system = systems.system_for(spec, sized)
    if system is None and number is None:
        return None
    return Rank.of(system or load_system(spec, 1), number)


def _card(spec: DeviceSpec, options: Options, values: bool) -> XPUContext:
    if not isinstance(spec, XPUSpec):
        raise InvalidArgument(
            f"XRE and XDNN drive Kunlun cards, which {spec.name} is not; try -d kunlun-r200."
        )
    checks: Mode = "collect" if options.get("checks", True) else "off"
    ctx: XPUContext = create(
        spec, values=values, checks=checks, precision=device_precision(options)
    )
    return ctx


def _plug_in(ctx: XPUContext, cards: int, options: Options) -> int:
    """Give the program its system, in which each die is a rank, and say how many cards it has."""
    system, dies = ctx.device.system, ctx.spec.dies
    sized = options if cards == 1 and options.get("system") else options | Options(cards=cards)
    given = systems.system_for(ctx.spec, sized) if systems.is_described(options) else None
    if given:
        cards = given.cards
        if cards > _MAX_CARDS:
            raise InvalidArgument(f"A C++ program has at most {_MAX_CARDS} cards; give --cards.")
    elif cards * dies > 1:  # its last node need not be full
        given = system.with_room_for(cards)
    system.spec = given and given.changed(cards_per_node=given.cards_per_node * dies)
    system.is_implied = False
    return cards


def _executable(program: str, given: Sequence[Source], kit: Kit) -> str:
    path, sources = Path(program), [each.path for each in given]
    if path.suffix.lower() in SOURCE_SUFFIXES:
        return str(build_program(kit, [path, *sources]))
    if sources:
        raise InvalidArgument(f"{program} is already built, so --load cannot add {sources[0]}.")
    if found := shutil.which(str(path.absolute())) or shutil.which(program):
        return found
    if path.suffix.lower() == ".py":
        raise InvalidArgument(f"Give the kernel that {program} tests, as in --load my_kernel.cc.")
    if path.exists():
        raise InvalidArgument(f"{program} is neither C++ source nor an executable file.")
    raise NotFound(f"There is no program {program}.")


def _run(process: Process, session: Session) -> tuple[int, str | None, Exception | None]:
    """The exit status, what ended the program early if anything did, and any error of ours."""
    checks = session.cards.checks
    try:
        session.serve()
    except Exception as error:
        cause = str(error) if is_own(error) else repr(error)
        if isinstance(error, CannotProceed) and checks.errors:
            return 0, cause, None
        return 0, f"At {session.failed_at}: {cause}", error
    status, crash = process.wait(), process.crash()
    stopped_by = session.explain(crash) if crash else None
    if number := process.interrupted_by or (-status if status < 0 else None):
        status = 128 + number
        stopped_by = stopped_by or signal.strsignal(number) or f"Signal {number}"
    # A program that gives up need not free its memory first.
    if not (stopped_by or (status and (checks.errors or session.has_failed_calls))):
        session.finish()
    return status, stopped_by, None
