"""The built-in operators, one file each."""

# Importing a module registers its operators.
from xpusim.kernels.ops import (  # noqa: F401
    attention,
    caches,
    channel_norms,
    conv2d_transpose,
    determinant,
    filling,
    fourier,
    indexing,
    integer_products,
    logic,
    ordering,
    packed_linear,
    quantize_linear,
    quantized,
    recurrent,
    resize,
    roi_align,
    rotary_embedding,
    sampling,
    skip_norm,
    slicing,
    vector_norms,
    xpu_fc,
)
