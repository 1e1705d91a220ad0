"""Measured runs of PyTorch models, built again in torch and run on a virtual card.

`runs`, `shapes`, `libraries` and `prediction` can be imported without torch.
"""
