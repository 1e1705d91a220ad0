"""Where an operator comes from: the user's line, the module, and the phase of the step."""

import re
import sys
import sysconfig
import threading
import traceback
from bisect import bisect_right
from enum import Enum, auto
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch

from xpusim.devices.streams import Stream
from xpusim.frontends.pytorch.tensors import C
from xpusim.memory.origins import Frame, Origin, ScriptSite, Site, StepPhase, caller_text

_TORCH, _HERE = Path(torch.__file__).parent, Path(__file__).parent
_OWN = _HERE.parent.parent
_STANDARD = Path(sysconfig.get_path("stdlib"))
_OPTIMIZING = ("optim", "amp/grad_scaler.py", "nn/utils/clip_grad.py")
# The number of every node that only adds up a parameter's gradient.
_ACCUMULATING = 2**64 - 1
# Where each of these keeps the module that it wraps.
_WRAPPERS = {
    "OptimizedModule": "_orig_mod",
    "DistributedDataParallel": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
}
_WRAPPED = re.compile(r"\.(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\b")


class _Code(Enum):
    USERS = auto()
    LIBRARY = auto()
    HIDDEN = auto()
    OPTIMIZER = auto()
    ENGINE = auto()
    LAUNCHER = auto()


@cache
def _code(file: str, module: str) -> _Code:
    path = Path(file)
    if path.is_relative_to(_TORCH):
        if any(path.is_relative_to(_TORCH / part) for part in _OPTIMIZING):
            return _Code.OPTIMIZER
        return _Code.ENGINE if module == "torch.autograd" else _Code.HIDDEN
    if module.startswith("triton."):
        return _Code.HIDDEN
    if module.startswith(("_pytest.", "IPython.")) or module in ("runpy", "xpusim.runner.modules"):
        return _Code.LAUNCHER
    if path.is_relative_to(_OWN) and (module.startswith("xpusim.") or path.parent == _HERE):
        return _Code.HIDDEN
    if {"site-packages", "dist-packages"} & set(path.parts) and module != "__main__":
        return _Code.LIBRARY
    is_standard = path.is_relative_to(_STANDARD) or file.startswith("<frozen")
    return _Code.HIDDEN if is_standard else _Code.USERS


def is_users(frame: FrameType) -> bool:
    return _code(frame.f_code.co_filename, frame.f_globals.get("__name__", "")) is _Code.USERS


def last_users_line(error: BaseException) -> Site | None:
    steps = traceback.walk_tb(error.__traceback__)
    own = [(frame.f_code.co_filename, line) for frame, line in steps if is_users(frame)]
    return Site(*own[-1]) if own else None


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.modules: list[str] = []
        # Of each autograd node from this number on: its forward operator's origin and stream.
        self.numbers: list[int] = []
        self.forward: list[tuple[Origin, Stream]] = []
        self.latest: tuple[Origin, Stream] | None = None


class Origins:
    """A launch of the backward pass takes the line and the module of its forward operator."""

    def __init__(self) -> None:
        self.thread = _PerThread()
        self.names: WeakKeyDictionary[torch.nn.Module, str] = WeakKeyDictionary()
        # For a module that is a target: the site of what no line of its own does.
        self.outer_site: ScriptSite | None = None
        self._sites: dict[tuple[Any, ...], ScriptSite | None] = {}

    def name_modules(self, root: torch.nn.Module, caller: str | None = None) -> None:
        """Each goes by its path from the root's class. Torch's own wrappers are left out."""
        wrappers = [root]
        while (inner := _wrapped_by(wrappers[-1])) is not None:
            wrappers.append(inner)
        own = type(wrappers[-1]).__name__
        prefix = f"{caller}.{own}" if caller else own
        self.names.update(dict.fromkeys(wrappers, prefix))
        for name, module in wrappers[-1].named_modules(prefix=prefix):
            self.names[module] = _WRAPPED.sub("", name)

    def find(self, stream: Stream) -> tuple[Origin, Stream]:
        """The present operator's origin, and its stream, which in a backward pass is that one's."""
        thread, node = self.thread, C._current_autograd_node()
        module = thread.modules[-1] if thread.modules else None
        site: Site | None
        site, optimizing = self._walk(node is not None)
        phase: StepPhase = "optimizer" if optimizing else "backward" if node else "forward"
        if node and (forward := self._forward_of(node._sequence_nr())):
            site, module = site or forward[0].site, module or forward[0].layer
            stream = forward[1]
        found = Origin(site, module, phase), stream
        newest = C._autograd._get_sequence_nr() - 1
        if not thread.numbers or newest > thread.numbers[-1]:
            thread.numbers.append(newest)
            thread.forward.append(found)
        return found

    def site(self) -> ScriptSite | None:
        return self._walk(False)[0]

    def _forward_of(self, number: int) -> tuple[Origin, Stream] | None:
        thread = self.thread
        if number != _ACCUMULATING and thread.numbers:
            thread.latest = thread.forward[max(0, bisect_right(thread.numbers, number) - 1)]
        return thread.latest

    def _walk(self, in_backward: bool) -> tuple[ScriptSite | None, bool]:
        """The site, and whether an optimiser is on the stack.

        In a backward pass there is a site only if the engine has called the user's own code.
        """
        frame: FrameType | None = sys._getframe(2)
        stack: list[tuple[str, int, str, bool]] = []
        optimizing = has_users = False
        while frame:
            code = frame.f_code
            kind = _code(code.co_filename, frame.f_globals.get("__name__", ""))
            if kind is _Code.HIDDEN:
                pass
            elif kind is _Code.USERS or kind is _Code.LIBRARY:
                has_users |= kind is _Code.USERS
                stack.append((code.co_filename, frame.f_lineno, code.co_name, kind is _Code.USERS))
            elif kind is _Code.OPTIMIZER:
                optimizing = True
            elif kind is _Code.LAUNCHER:
                break
            elif in_backward:
                if not has_users:
                    return None, optimizing
                in_backward = optimizing = False
            frame = frame.f_back
        key = tuple(stack)
        if key not in self._sites:
            self._sites[key] = _site_of(stack) or self.outer_site
        return self._sites[key], optimizing


def _wrapped_by(module: torch.nn.Module) -> torch.nn.Module | None:
    name = _WRAPPERS.get(type(module).__name__)
    return module._modules.get(name) if name else None


def _site_of(stack: list[tuple[str, int, str, bool]]) -> ScriptSite | None:
    """The innermost line that is the user's own, or failing that a library's."""
    frames = [Frame(*each[:3]) for each in stack]
    own = [frame for frame, each in zip(frames, stack, strict=True) if each[3]] or frames
    if not own:
        return None
    callers = (caller_text(*each) for each in own[1:])
    site = ScriptSite(own[0].file, own[0].line, callers)
    site.frames = tuple(frames)
    return site
