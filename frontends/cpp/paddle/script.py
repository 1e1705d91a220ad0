"""A user's Paddle script, whose calls of the loaded kernels go to the card."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from xpusim.frontends.cpp.kit import Kit
from xpusim.frontends.cpp.paddle.agreement import Agreement
from xpusim.frontends.cpp.paddle.library import Library, Source, build_library
from xpusim.frontends.cpp.paddle.loaded import LoadedKernel, LoadedKernels
from xpusim.frontends.cpp.paddle.staging import Staging
from xpusim.frontends.cpp.paddle.wheel import installed_wheel
from xpusim.frontends.cpp.session import Session
from xpusim.memory.errors import EnforceNotMet, InvalidArgument, NotFound, PreconditionNotMet

_ESTIMATED = (
    "An estimate computes no values on the card, so nothing was compared. The script was given the "
    "results of Paddle's CPU kernels instead, or zeros where there are none."
)


def child_command(library: Library) -> list[str]:
    """A script and its arguments may follow."""
    sources = json.dumps([str(each.path) for each in library.sources])
    child = Path(__file__).with_name("child.py")
    return [sys.executable, "-P", str(child), str(library.path), sources]


class PaddleScript:
    """`command` runs it, and `framework` is Paddle's folder, whose lines are not the user's."""

    def __init__(self, script: str, sources: Sequence[Source], kit: Kit) -> None:
        if not Path(script).is_file():
            raise NotFound(f"There is no script {script}.")
        library = build_library(installed_wheel(), kit, sources)
        self.command, self.framework = [*child_command(library), script], library.wheel.root
        self._script, self._loaded = script, LoadedKernels(library)

    def attach(self, session: Session) -> None:
        self._session, self._staging = session, Staging(session, self._loaded)
        session.handlers |= {
            **self._loaded.handlers(),
            **self._staging.handlers(),
            **Agreement(self._staging, session.channel).handlers(),
            "paddle_started": self._require_callable,
        }

    def conclude(self, has_failed: bool) -> EnforceNotMet | None:
        """Add the notes, and give the error if a script that succeeded left a kernel uncalled."""
        self._staging.end()
        ctx, loaded = self._staging.ctx, self._loaded
        for kernel in (each for each in loaded.kernels if each.calls):
            if kernel.counterpart == "view":
                ctx.note(f"{kernel.name} made copies, where Paddle would usually make views.")
            if kernel.counterpart == "custom":
                ctx.note(f"{kernel.name} was not compared, as a custom operator has no CPU kernel.")
        if not ctx.device.values:
            ctx.note(_ESTIMATED)
        if has_failed:
            return None
        if not self._session.has_connected:
            return PreconditionNotMet(
                f"{self._script} never imported paddle, so no loaded kernel was called."
            )
        uncalled = [
            each
            for each in loaded.kernels
            if not (each.calls or each.is_optional or each.file in loaded.library.suppliers)
        ]
        if not uncalled:
            return None
        text = "\n".join(map(self._why_uncalled, uncalled))
        if called := [
            each for each in loaded.kernels if each.calls and each.file == uncalled[0].file
        ]:
            names = ",".join(each.name for each in called)
            text += f"\nTo load only some of a file's kernels: --load {called[0].site.file}:{names}"
        if ctx.checks.errors:
            ctx.note(text)
            return None
        return PreconditionNotMet(text)

    def _require_callable(self) -> None:
        if mistake := self._loaded.mistake():
            raise mistake
        for kernel in self._loaded.kernels:
            if kernel.counterpart == "different":
                raise InvalidArgument(
                    f"{kernel.name} at {kernel.site} takes other parameters than Paddle "
                    f"{self._loaded.library.wheel.version} passes to it. Give it those in Paddle's "
                    "header for that kernel."
                )

    def _why_uncalled(self, kernel: LoadedKernel) -> str:
        if kernel.counterpart == "absent":
            why = (
                "Paddle's CPU wheel has no kernel of that name, so no script can reach it. Correct "
                "the name, or test it with testing.check_kernel"
            )
        elif kernel.counterpart == "custom":
            why = f"Call it, after `import {kernel.file.stem}` or paddle.utils.cpp_extension.load"
        else:
            types = ", ".join(kernel.dtypes)
            why = "Make the script use that operator"
            why += ", with a backward pass" * kernel.name.endswith("_grad")
            why += f". It is registered for {types}; other types go to the CPU" * bool(types)
        return f"{self._script} never called {kernel.name} ({kernel.site}). {why}."
