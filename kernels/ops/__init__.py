"""The built-in operators, one file each."""

# Importing a module registers its operators.
from xpusim.kernels.ops import (  # noqa: F401
    attention,
    channel_norms,
    conv2d_transpose,
    filling,
    indexing,
    integer_products,
    logic,
    ordering,
    quantised_linear,
    quantize_linear,
    resize,
    rotary_embedding,
    selection,
    slicing,
    uncosted,
    xpu_fc,
)
