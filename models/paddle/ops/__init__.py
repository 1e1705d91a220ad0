"""The Paddle operators that can be read. Importing a module registers its lowerings."""

from xpusim.models.paddle.lowering import LOWERINGS
from xpusim.models.paddle.ops import (
    attention,
    constants,
    elementwise,
    formulas,
    images,
    indexing,
    layers,
    legacy,
    pixels,
    quantisation,
    reductions,
    shapes,
    volumes,
)

__all__ = [
    "LOWERINGS",
    "attention",
    "constants",
    "elementwise",
    "formulas",
    "images",
    "indexing",
    "layers",
    "legacy",
    "pixels",
    "quantisation",
    "reductions",
    "shapes",
    "volumes",
]
