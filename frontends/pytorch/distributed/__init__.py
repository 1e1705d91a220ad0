"""torch.distributed on one card, which stands for all the ranks that do the same work."""
