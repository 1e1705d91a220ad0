"""Ctrl-C, which must not be raised where C++ would abort or Python would ignore it.

Torch's C++ calls the card's guard where no exception may pass, and a signal can be handled there.
So an interrupt waits for the start of the next operator, unless none comes soon.
"""

import signal
import threading
from time import monotonic
from types import FrameType

from xpusim.frontends.pytorch.api.patches import Patches
from xpusim.frontends.pytorch.card import Card

_PATIENCE_SECONDS = 0.05
# Under `exec` one key press arrives twice: from the terminal, and passed on by xpusim.
_ECHO_SECONDS = 0.25


def install(patches: Patches, card: Card) -> None:
    usual, main = signal.getsignal(signal.SIGINT), threading.main_thread()
    if threading.current_thread() is not main or not callable(usual):
        return
    latest = -_ECHO_SECONDS

    def deliver(frame: FrameType | None = None) -> None:
        nonlocal latest
        if threading.current_thread() is main:
            card.interrupt, latest = None, monotonic()
            usual(signal.SIGINT, frame)

    def remind() -> None:
        if card.interrupt and main.ident:
            signal.pthread_kill(main.ident, signal.SIGINT)

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal latest
        since = monotonic() - latest
        if card.interrupt is None:
            if since < _ECHO_SECONDS:
                return
            card.interrupt, latest = deliver, monotonic()
        elif since >= _PATIENCE_SECONDS and not _is_in_guard_or_finaliser(frame):
            deliver(frame)
            return
        threading.Timer(_PATIENCE_SECONDS, remind).start()

    def restore() -> None:
        if signal.getsignal(signal.SIGINT) is handle:
            signal.signal(signal.SIGINT, usual)
        if card.interrupt:
            deliver()

    signal.signal(signal.SIGINT, handle)
    patches.callback(restore)


def _is_in_guard_or_finaliser(frame: FrameType | None) -> bool:
    while frame:
        is_own = frame.f_globals.get("__name__", "").startswith("xpusim.")
        if is_own and frame.f_code.co_name in ("type_", "__del__"):
            return True
        frame = frame.f_back
    return False
