"""Unmodified Triton kernels, on the virtual card that PyTorch's tensors lie on."""
