"""The ONNX operators that can be read. Importing a module registers its lowerings."""

from xpusim.models.onnx.lowering import LOWERINGS
from xpusim.models.onnx.ops import (
    attention,
    convolution,
    dynamic,
    elementwise,
    indexing,
    normalisation,
    pooling,
    products,
    quantisation,
    reductions,
    resizing,
    shapes,
)

__all__ = [
    "LOWERINGS",
    "attention",
    "convolution",
    "dynamic",
    "elementwise",
    "indexing",
    "normalisation",
    "pooling",
    "products",
    "quantisation",
    "reductions",
    "resizing",
    "shapes",
]
