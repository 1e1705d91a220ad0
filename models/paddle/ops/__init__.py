"""The Paddle operators that can be read. Importing a module registers its lowerings."""

from xpusim.models.paddle.lowering import LOWERINGS

__all__ = ["LOWERINGS"]
