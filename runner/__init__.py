"""A target, a device and inputs to a report."""

from xpusim.runner.cards import VirtualCard
from xpusim.runner.inputs import Shaped, load_arrays
from xpusim.runner.job import Model, Result, estimate, record, run
from xpusim.runner.serving import estimate_llm

__all__ = [
    "Model",
    "Result",
    "Shaped",
    "VirtualCard",
    "estimate",
    "estimate_llm",
    "load_arrays",
    "record",
    "run",
]
