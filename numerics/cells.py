"""What LSTM, GRU and plain recurrent cells do between their products, in ONNX's order of gates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from xpusim.numerics.arrays import Array


@dataclass(frozen=True, slots=True)
class Gates:
    """`inputs` and `recalled` are a step's products of x and of the state, with their biases."""

    activations: Sequence[Callable[[Array], Array]]
    clip: float | None

    def plain(self, inputs: Array, recalled: Array) -> Array:
        return self._activate(0, inputs + recalled)

    def lstm(
        self, inputs: Array, recalled: Array, cell: Array, peepholes: Array | None, coupled: bool
    ) -> tuple[Array, Array]:
        """The new state and cell, from the gates (input, output, forget, candidate)."""
        admit, emit, keep, candidate = np.hsplit(inputs + recalled, 4)
        if peepholes is not None:
            admit, keep = admit + peepholes[0] * cell, keep + peepholes[2] * cell
        admit = self._activate(0, admit)
        keep = 1 - admit if coupled else self._activate(0, keep)
        cell = keep * cell + admit * self._activate(1, candidate)
        if peepholes is not None:
            emit = emit + peepholes[1] * cell
        return self._activate(0, emit) * self.activations[2](cell), cell

    def reset(self, inputs: Array, recalled: Array, values: Array) -> Array:
        """`values` times a GRU's second gate."""
        size = values.shape[1]
        gate = self._activate(0, inputs[:, size : 2 * size] + recalled[:, size : 2 * size])
        return np.asarray(gate * values)

    def gru(self, inputs: Array, recalled: Array, remembered: Array, state: Array) -> Array:
        """The new state. `remembered` is the state's share of the candidate, after the reset."""
        size = state.shape[1]
        update = self._activate(0, inputs[:, :size] + recalled[:, :size])
        candidate = self._activate(1, inputs[:, 2 * size :] + remembered)
        return np.asarray((1 - update) * candidate + update * state)

    def _activate(self, position: int, sums: Array) -> Array:
        bounded = sums if self.clip is None else sums.clip(-self.clip, self.clip)
        return self.activations[position](bounded)
