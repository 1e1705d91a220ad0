"""Descriptions of work, which a launch hands to the cost models and the timeline."""

from xpusim.sim.trace import Trace
from xpusim.sim.work import Convolution, Gemm, Permutation, Reduction, Streaming

__all__ = ["Convolution", "Gemm", "Permutation", "Reduction", "Streaming", "Trace"]
