"""The built-in operators, one file each."""

# Importing a module registers its operators.
from xpusim.kernels.ops import (  # noqa: F401
    append,
    attention,
    channel_norms,
    conv2d_transpose,
    filling,
    grouped_matmul,
    indexing,
    integer_products,
    logic,
    ordering,
    quantize_linear,
    resize,
    rotary_embedding,
    selection,
    slicing,
    uncosted,
    xpu_fc,
)
