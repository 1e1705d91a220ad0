# device: kunlun-r200
"""Fills one row of the gradient of a mean, taken over more logits than an int can count."""

from xpusim.devices import enforce_success, xdnn


def main(ctx):
    batch, tokens, vocabulary = 16, 4096, 50257
    count = ctx.int32(batch * tokens * vocabulary)  # fault: int32-overflow
    grad = ctx.empty(vocabulary, name="grad")
    enforce_success(xdnn.constant(ctx, grad, grad.size, 1 / count))
    return grad
