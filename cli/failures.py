"""Exit statuses, and what a failure prints."""

import traceback
from types import TracebackType

FOUND_ERRORS = 1
BAD_INPUT = 2
INTERRUPTED = 130
# What a shell shows for a program that SIGPIPE ended.
CLOSED_PIPE = 141


def explain(error: Exception) -> str:
    """Our own errors need only their message and the user's line; others keep their traceback."""
    from xpusim.memory.errors import is_own
    from xpusim.memory.origins import is_users
    from xpusim.reports.console import inert
    from xpusim.runner.scripts import MODULE_PREFIX

    script = error.__traceback__
    while script and not script.tb_frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX):
        script = script.tb_next
    if is_own(error):
        lines = [(frame, line) for frame, line in traceback.walk_tb(script) if is_users(frame)]
        where = f"\n  at {lines[-1][0].f_code.co_filename}:{lines[-1][1]}" if lines else ""
        return inert(f"error: {error}{where}")
    if isinstance(error, MemoryError):
        return "error: this machine ran out of memory; give smaller shapes."
    if isinstance(error, OSError) and error.strerror and not script:
        return inert(f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror}.")
    if script or isinstance(error, SyntaxError):
        error.__traceback__ = script
    cause: BaseException | None = error
    seen: list[BaseException] = []
    while cause and cause not in seen:
        seen.append(cause)
        cause.__traceback__ = _users_part(cause.__traceback__, keep_tail=not is_own(cause))
        cause = cause.__cause__ or cause.__context__
    return inert("".join(traceback.format_exception(error)).rstrip(), keep="\n\t")


def _users_part(first: TracebackType | None, keep_tail: bool) -> TracebackType | None:
    """Without our frames. Those after the user's last may hold the bug, and are the tail."""
    from xpusim.memory.origins import is_users

    steps = []
    while first:
        steps.append(first)
        first = first.tb_next
    kept, is_tail = None, keep_tail
    for step in reversed(steps):
        is_tail = is_tail and not is_users(step.tb_frame)
        if is_tail or is_users(step.tb_frame):
            kept = TracebackType(kept, step.tb_frame, step.tb_lasti, step.tb_lineno)
    return kept
