"""The values of the fused LSTM and GRU cells, which torch has only for a card.

Each forward gives a `workspace`, which holds what its backward needs.
"""

import torch
from torch import Tensor


def lstm(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    gates = _biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)
    i, f, g, o = gates.chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cy = f * cx + i * g
    return o * cy.tanh(), cy, torch.cat([i, f, g, o], 1)


def lstm_backward(
    grad_hy: Tensor | None,
    grad_cy: Tensor | None,
    cx: Tensor,
    cy: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    i, f, g, o = workspace.chunk(4, 1)
    h_grad, squashed = torch.zeros_like(cy) if grad_hy is None else grad_hy, cy.tanh()
    c_grad = _biased(h_grad * o * (1 - squashed**2), grad_cy)
    parts = [c_grad * g * i * (1 - i), c_grad * cx * f * (1 - f), c_grad * i * (1 - g**2)]
    gates = torch.cat([*parts, h_grad * squashed * o * (1 - o)], 1)
    return gates, c_grad * f, gates.sum(0) if has_bias else None


def gru(
    input_gates: Tensor,
    hidden_gates: Tensor,
    hx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    x_reset, x_update, x_new = _biased(input_gates, input_bias).chunk(3, 1)
    h_reset, h_update, h_new = _biased(hidden_gates, hidden_bias).chunk(3, 1)
    reset, update = (x_reset + h_reset).sigmoid(), (x_update + h_update).sigmoid()
    new = (x_new + reset * h_new).tanh()
    return new + update * (hx - new), torch.cat([reset, update, new, hx, h_new], 1)


def gru_backward(grad_hy: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, update, new, hx, h_new = workspace.chunk(5, 1)
    new_grad = grad_hy * (1 - update) * (1 - new**2)
    shared = [new_grad * h_new * reset * (1 - reset), grad_hy * (hx - new) * update * (1 - update)]
    of_input, of_hidden = (torch.cat([*shared, last], 1) for last in (new_grad, new_grad * reset))
    of_biases = (each.sum(0) if has_bias else None for each in (of_input, of_hidden))
    return of_input, of_hidden, grad_hy * update, *of_biases


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias
