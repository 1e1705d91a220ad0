"""Exit statuses, and what a failure prints."""

import traceback

FOUND_ERRORS = 1
BAD_INPUT = 2
INTERRUPTED = 130


def explain(error: Exception) -> str:
    """Our own errors need only their message and the user's line; others keep their traceback."""
    from xpusim.configs import XpusimError
    from xpusim.memory.sites import is_users
    from xpusim.reports.console import plain
    from xpusim.runner.scripts import MODULE_PREFIX

    script = error.__traceback__
    while script and not script.tb_frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX):
        script = script.tb_next
    if isinstance(error, XpusimError):
        lines = [(frame, line) for frame, line in traceback.walk_tb(script) if is_users(frame)]
        where = f"\n  at {lines[-1][0].f_code.co_filename}:{lines[-1][1]}" if lines else ""
        return plain(f"error: {error}{where}").plain
    if isinstance(error, MemoryError):
        return "error: this machine ran out of memory; use `xpusim estimate`, or smaller shapes."
    shown = script if script or isinstance(error, SyntaxError) else error.__traceback__
    return "".join(traceback.format_exception(type(error), error, shown)).rstrip()
