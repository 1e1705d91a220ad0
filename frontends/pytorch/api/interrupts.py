"""Ctrl-C, which must not be raised where C++ would abort or Python would ignore it."""

import signal
import threading
from time import monotonic
from types import FrameType

from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.card import Card

# Autograd's device guard, and finalisers.
_UNSAFE = ("type_", "__del__")
_RETRY_SECONDS = 0.001
# Under `exec` one key press arrives twice: from the terminal, and passed on by xpusim.
_ECHO_SECONDS = 0.25


def install(patches: Patches, card: Card) -> None:
    usual, main = signal.getsignal(signal.SIGINT), threading.main_thread()
    if threading.current_thread() is not main or not callable(usual):
        return
    delivered = [-_ECHO_SECONDS]

    def handle(number: int, frame: FrameType | None) -> None:
        if monotonic() - delivered[0] < _ECHO_SECONDS:
            return
        if _is_unsafe(frame):
            threading.Timer(_RETRY_SECONDS, signal.pthread_kill, (main.ident, number)).start()
            return
        delivered[0] = monotonic()
        usual(number, frame)

    def restore() -> None:
        if signal.getsignal(signal.SIGINT) is handle:
            signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, handle)
    patches.callback(restore)


def _is_unsafe(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__", "").startswith("xpusim."):
        if frame.f_code.co_name in _UNSAFE:
            return True
        frame = frame.f_back
    return False
