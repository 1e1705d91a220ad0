"""Which tensors and scratch go in L3, and at which offsets."""

from xpusim.memory.placement.lifetimes import Item
from xpusim.memory.placement.planner import Strategy, plan
from xpusim.memory.placement.problem import Problem, Term

__all__ = ["Item", "Problem", "Strategy", "Term", "plan"]
