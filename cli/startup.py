"""Loading the simulator quickly."""

import gc
from importlib import import_module


def load_simulator() -> None:
    """Its modules last as long as the process, so the collector need never scan them.

    That saves about a sixth of a short estimate's time, half of it at the exit. It also hides all
    that exists so far from `gc.get_referrers`, so it is only for a process of the command's own.
    """
    gc.disable()
    try:
        import_module("xpusim.runner.job")
        gc.freeze()
    finally:
        gc.enable()
