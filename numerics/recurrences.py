"""LSTM and GRU layers, a step at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xpusim.numerics.arrays import Array

# It may work in place.
Activate = Callable[[Array], Array]


class GRUCell(NamedTuple):
    """With `keeps`, the update gate is the share of the old state; else that of the candidate."""

    act: Activate
    gate: Activate
    keeps: bool
    reverse: bool
    reset_after: bool

    def run(
        self, x: Array, first: Array | None, gates: Array, candidate: Array, lengths: Sequence[int]
    ) -> Array:
        """Sequences of rows (update, reset, candidate) that follow one another, to their states."""
        size, counts = len(candidate), np.array(lengths)
        starts, y = counts.cumsum() - counts, np.empty((len(x), size), x.dtype)
        state = np.zeros((len(counts), size), x.dtype) if first is None else first.copy()
        for step in range(counts.max()):
            live = counts > step
            rows = (starts + (counts - 1 - step if self.reverse else step))[live]
            old = state[live]
            update, reset = np.hsplit(self.gate(x[rows, : 2 * size] + old @ gates), 2)
            recalled = reset * (old @ candidate) if self.reset_after else (reset * old) @ candidate
            new = self.act(x[rows, 2 * size :] + recalled)
            y[rows] = state[live] = new + (update if self.keeps else 1 - update) * (old - new)
        return y


class LSTMPass(NamedTuple):
    """One direction over x [steps, batch, n]. A sequence's state stands still past its length."""

    w_x: Array
    w_h: Array
    lengths: Array
    reverse: bool

    def forward(
        self, x: Array, bias: Array, h: Array, c: Array, act: Activate, gate: Activate
    ) -> tuple[Array, ...]:
        """y, the last h and c, and every step's gates (i, f, g, o) and cell."""
        gates = x @ self.w_x.T + bias
        y, cells = np.empty((2, len(x), *h.shape), x.dtype)
        for t, live in self._steps(len(x)):
            i, f, g, o = np.hsplit(gates[t] + h @ self.w_h.T, 4)
            i, f, g, o = gate(i), gate(f), act(g), gate(o)
            gates[t] = np.hstack([i, f, g, o])
            cells[t] = c = np.where(live, f * c + i * g, c)
            h = np.where(live, o * act(c.copy()), h)
            y[t] = np.where(live, h, 0)
        return y, h, c, gates, cells

    def backward(
        self, x: Array, h: Array, c: Array, kept: Sequence[Array], dy: Array, dh: Array, dc: Array
    ) -> tuple[Array, ...]:
        """The gradients in x, h, c, w_x, w_h and the bias, from y, the gates and the cells."""
        (y, gates, cells), steps = kept, self._steps(len(x))
        before_h, before_c, sums = np.empty_like(y), np.empty_like(y), np.empty_like(gates)
        for t, live in steps:
            before_h[t], before_c[t] = h, c
            h, c = np.where(live, y[t], h), cells[t]
        for t, live in reversed(steps):
            (i, f, g, o), squashed, out = np.hsplit(gates[t], 4), np.tanh(cells[t]), dh + dy[t]
            cell = dc + out * o * (1 - squashed**2)
            parts = [
                cell * g * i * (1 - i),
                cell * before_c[t] * f * (1 - f),
                cell * i * (1 - g * g),
                out * squashed * o * (1 - o),
            ]
            sums[t] = np.where(live, np.hstack(parts), 0)
            dh, dc = np.where(live, sums[t] @ self.w_h, dh), np.where(live, cell * f, dc)
        dw_x, dw_h = (np.tensordot(sums, each, ([0, 1], [0, 1])) for each in (x, before_h))
        return sums @ self.w_x, dh, dc, dw_x, dw_h, sums.sum((0, 1))

    def _steps(self, count: int) -> list[tuple[int, Array]]:
        return [(t, self.lengths[:, None] > t) for t in range(count)[:: -1 if self.reverse else 1]]
