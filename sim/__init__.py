"""Descriptions of work, which a launch hands to the cost models and the timeline."""

from xpusim.sim.work import Gemm, Permutation, Reduction, Streaming, Tile

__all__ = ["Gemm", "Permutation", "Reduction", "Streaming", "Tile"]
