"""The built-in operators, one file each."""

# Importing a module registers its operators.
from xpusim.kernels.ops import channel_norms  # noqa: F401
