"""The Paddle operators that can be read. Importing a module registers its lowerings."""

from xpusim.models.paddle.lowering import LOWERINGS
from xpusim.models.paddle.ops import constants, elementwise, images, layers, reductions, shapes

__all__ = ["LOWERINGS", "constants", "elementwise", "images", "layers", "reductions", "shapes"]
