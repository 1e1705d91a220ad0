"""Loading the simulator quickly."""

import gc
from functools import cache
from importlib import import_module


@cache
def load_simulator() -> None:
    """Its modules last as long as the process, so the collector need never scan them.

    That saves about a sixth of a short estimate's time, half of it at the exit.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        import_module("xpusim.runner.job")
        gc.freeze()
    finally:
        if was_enabled:
            gc.enable()
