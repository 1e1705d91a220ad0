"""The built-in operators, one file each."""

# Importing a module registers its operators.
from xpusim.kernels.ops import (  # noqa: F401
    channel_norms,
    filling,
    indexing,
    logic,
    ordering,
    slicing,
    xpu_fc,
)
