"""A target, a device and inputs to a report."""

from xpusim.runner.cards import VirtualCard
from xpusim.runner.inputs import Shaped, load_arrays
from xpusim.runner.job import Model, Result, estimate, record, run

__all__ = ["Model", "Result", "Shaped", "VirtualCard", "estimate", "load_arrays", "record", "run"]
