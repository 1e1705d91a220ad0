"""Paddle's XPU kernels and custom operators, run on the virtual card from inside its CPU wheel."""
