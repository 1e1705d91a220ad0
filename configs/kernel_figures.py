"""Another name for the library kernels' coefficients, which `coefficients` declares."""

from xpusim.configs.coefficients import MainLoop

__all__ = ["MainLoop"]
