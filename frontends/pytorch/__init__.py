"""Unmodified PyTorch on a virtual card. Only `support` and `journal` import without torch."""
