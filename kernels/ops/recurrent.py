"""`lstm`, `gru` and `simple_rnn`: a product for all inputs, then a product and gates each step."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from xpusim.devices import Context, Guard, Unimplemented, eigen, enforce_not_null
from xpusim.kernels.dispatch import register
from xpusim.kernels.enforce import enforce, enforce_like, enforce_rank
from xpusim.kernels.ops.dynamic_products import dynamic_product
from xpusim.kernels.ops.general import EVERYWHERE, FLOATS
from xpusim.kernels.ops.products import (
    Epilogue,
    checked_activation,
    find_max,
    multiplies_in_int16,
    submit_product,
)
from xpusim.memory import Buffer, Region, Tensor, int8, int32, uint8
from xpusim.numerics.activations import ACTIVATIONS, Function
from xpusim.numerics.arrays import Array, Shape
from xpusim.numerics.cells import Gates
from xpusim.numerics.halves import widen
from xpusim.numerics.products import matrix_product
from xpusim.sim import Gemm, Streaming

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
# From the rows on the left to their sums on the right.
_Product: TypeAlias = Callable[[Region, Region], None]

# Each step is recorded, so a shape alone could otherwise take all of the host's memory.
MAX_STEPS = 2**17


class _Weights(NamedTuple):
    """With a scale they are 8-bit."""

    values: Tensor
    scale: Tensor | None = None
    zero_point: Tensor | None = None

    def check(self, name: str, x: Tensor, shape: Shape, why: str) -> None:
        values, scale, zero_point = self
        is_narrow = scale is not None and values.dtype in (int8, uint8)
        enforce_like(name, values, values.dtype if is_narrow else x.dtype, shape, why)
        enforce(is_narrow or not (scale or zero_point), f"Only an 8-bit {name} takes a scale.")
        for part, each, dtype in (
            ("scale", scale, x.dtype),
            ("zero_point", zero_point, values.dtype),
        ):
            wanted = shape[: 1 if each and each.ndim == 1 else 2]
            enforce_like(f"{name}_{part}", each, dtype, wanted, "one for each direction, or row")


@register("lstm", EVERYWHERE, dtypes=FLOATS, outputs=("out", "hidden", "cell"))
def lstm(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_hidden: Tensor | None = None,
    initial_cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    weight_scale: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    recurrence_scale: Tensor | None = None,
    recurrence_zero_point: Tensor | None = None,
    *,
    direction: Direction = "forward",
    activations: Sequence[str] = ("sigmoid", "tanh", "tanh"),
    activation_params: Sequence[float] = (),
    clip: float | None = None,
    input_forget: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """An LSTM over x [steps, batch, features], with operands laid out as in ONNX.

    `out` is [steps, directions, batch, size], and is zero past a sequence's length. `activations`
    are for one direction or for each, and take their parameters from `activation_params` in turn.
    Weights that have a scale are 8-bit, and what they multiply is quantised by its own range.
    """
    weights = (
        _Weights(weight, weight_scale, weight_zero_point),
        _Weights(recurrence, recurrence_scale, recurrence_zero_point),
    )
    layer = _Layer(ctx, "lstm", 4, x, weights, bias, lengths, direction)
    size = layer.size
    enforce_like("peepholes", peepholes, x.dtype, (layer.directions, 3 * size), "directions, 3 * n")
    rules = _gates(layer, 3, activations, activation_params, clip)
    hidden, cell = layer.state("hidden", initial_hidden), layer.state("cell", initial_cell)
    for run, (gates, ops) in zip(layer.runs(), rules, strict=False):

        def advance(
            inputs: Array,
            recalled: Array,
            hidden: Array,
            cell: Array,
            peepholes: Array | None,
            gates: Gates = gates,
        ) -> Sequence[Array]:
            return gates.lstm(inputs, recalled, cell, peepholes, input_forget)

        states = {"hidden": run.part(hidden), "cell": run.part(cell)}
        own = _entry(peepholes.buffer, run.index, 3, size) if peepholes else None
        recall, recalled = run.recurrent_product(0, 4), run.scratch("recalled", layer.batch, 4)
        cost = 3 * ops[0] + ops[1] + ops[2] + 7 + 3 * bool(peepholes)
        for step in run.steps:
            recall(states["hidden"], recalled)
            run.gate(step, advance, cost, states, recalled=recalled, peepholes=own)
    return layer.out, hidden, cell


@register("gru", EVERYWHERE, dtypes=FLOATS, outputs=("out", "hidden"))
def gru(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_hidden: Tensor | None = None,
    *,
    direction: Direction = "forward",
    activations: Sequence[str] = ("sigmoid", "tanh"),
    activation_params: Sequence[float] = (),
    clip: float | None = None,
    linear_before_reset: bool = False,
) -> tuple[Tensor, Tensor]:
    """A GRU; see `lstm`. Without `linear_before_reset`, each step takes a second product."""
    weights = _Weights(weight), _Weights(recurrence)
    layer = _Layer(ctx, "gru", 3, x, weights, bias, lengths, direction)
    rules = _gates(layer, 2, activations, activation_params, clip)
    hidden = layer.state("hidden", initial_hidden)
    for run, (gates, ops) in zip(layer.runs(), rules, strict=False):
        walk = _gru_resetting_sums if linear_before_reset else _gru_resetting_state
        walk(run, run.part(hidden), gates, ops)
    return layer.out, hidden


@register("simple_rnn", EVERYWHERE, dtypes=FLOATS, outputs=("out", "hidden"))
def simple_rnn(
    ctx: Context,
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_hidden: Tensor | None = None,
    *,
    direction: Direction = "forward",
    activations: Sequence[str] = ("tanh",),
    activation_params: Sequence[float] = (),
    clip: float | None = None,
) -> tuple[Tensor, Tensor]:
    """A recurrent layer with no gates; see `lstm`."""
    weights = _Weights(weight), _Weights(recurrence)
    layer = _Layer(ctx, "simple_rnn", 1, x, weights, bias, lengths, direction)
    rules = _gates(layer, 1, activations, activation_params, clip)
    hidden = layer.state("hidden", initial_hidden)
    for run, (gates, ops) in zip(layer.runs(), rules, strict=False):

        def advance(
            inputs: Array, recalled: Array, hidden: Array, gates: Gates = gates
        ) -> Sequence[Array]:
            return [gates.plain(inputs, recalled)]

        state = run.part(hidden)
        recall, recalled = run.recurrent_product(0, 1), run.scratch("recalled", layer.batch, 1)
        for step in run.steps:
            recall(state, recalled)
            run.gate(step, advance, ops[0] + 1, {"hidden": state}, recalled=recalled)
    return layer.out, hidden


def _gru_resetting_sums(run: "_Run", state: Region, gates: Gates, ops: Sequence[int]) -> None:
    batch, size = state.shape

    def advance(inputs: Array, recalled: Array, hidden: Array) -> Sequence[Array]:
        remembered = gates.reset(inputs, recalled, recalled[:, 2 * size :])
        return [gates.gru(inputs, recalled, remembered, hidden)]

    recall, recalled = run.recurrent_product(0, 3), run.scratch("recalled", batch, 3)
    for step in run.steps:
        recall(state, recalled)
        run.gate(step, advance, 2 * ops[0] + ops[1] + 6, {"hidden": state}, recalled=recalled)


def _gru_resetting_state(run: "_Run", state: Region, gates: Gates, ops: Sequence[int]) -> None:
    def reset(inputs: Array, recalled: Array, hidden: Array, out: Array) -> None:
        out[...] = gates.reset(widen(inputs), widen(recalled), widen(hidden))

    def advance(
        inputs: Array, recalled: Array, remembered: Array, hidden: Array
    ) -> Sequence[Array]:
        return [gates.gru(inputs, recalled, remembered, hidden)]

    batch = state.shape[0]
    recall, remember = run.recurrent_product(0, 2), run.recurrent_product(2, 1)
    recalled = run.scratch("recalled", batch, 2)
    kept, remembered = run.scratch("kept", batch, 1), run.scratch("remembered", batch, 1)
    work = Streaming(state.size, state.dtype, ops[0] + 2)
    for step in run.steps:
        recall(state, recalled)
        reads = {"inputs": run.inputs_at(step), "recalled": recalled, "hidden": state}
        run.layer.ctx.submit(
            "gru_reset", reads=reads, writes={"out": kept}, work=work, compute=reset
        )
        remember(kept, remembered)
        cost = ops[0] + ops[1] + 4
        run.gate(step, advance, cost, {"hidden": state}, recalled=recalled, remembered=remembered)


@dataclass
class _Layer:
    """The checked operands of a layer with so many `gates`, and its result."""

    ctx: Context
    name: str
    gates: int
    x: Tensor
    # Those of the inputs, and those of the state.
    weights: tuple[_Weights, _Weights]
    bias: Tensor | None
    lengths: Tensor | None
    direction: Direction

    def __post_init__(self) -> None:
        x, gates, (weight, recurrence) = self.x, self.gates, self.weights
        enforce_rank("x", x, "steps, batch, features")
        enforce_rank("recurrence", recurrence.values, f"directions, {gates} * size, size")
        (self.steps, self.batch, features), self.size = x.shape, recurrence.values.shape[2]
        self.directions = count = 2 if self.direction == "bidirectional" else 1
        rows, why = gates * self.size, f"directions, {gates} * size"
        recurrence.check("recurrence", x, (count, rows, self.size), f"{why}, size")
        weight.check("weight", x, (count, rows, features), f"{why}, features")
        enforce_like("bias", self.bias, x.dtype, (count, 2 * rows), f"{why} twice over")
        enforce_like("lengths", self.lengths, int32, (self.batch,), "one for each sequence")
        if count * self.steps > MAX_STEPS:
            raise Unimplemented(
                f"{self.name} would take {count * self.steps:,} steps, and the limit is "
                f"{MAX_STEPS:,}; give a shorter sequence. Its time grows in proportion."
            )
        self.out = self.ctx.empty((self.steps, count, self.batch, self.size), x.dtype, name="out")

    def state(self, name: str, initial: Tensor | None) -> Tensor:
        shape = self.out.shape[1:]
        enforce_like(f"initial_{name}", initial, self.x.dtype, shape, "directions, batch, size")
        state = self.ctx.empty(shape, self.x.dtype, name=name)
        if state.size and initial:
            self.ctx.copy(state, initial)
        elif state.size:
            eigen.fill(self.ctx, state, 0)
        return state

    def runs(self) -> Iterator["_Run"]:
        """Each direction in turn. Its scratch lasts until the next is asked for."""
        for index in range(self.directions if self.out.size else 0):
            with self.ctx.guard() as guard:
                yield _Run(self, index, guard)


class _Run:
    """One direction of a layer."""

    def __init__(self, layer: _Layer, index: int, guard: Guard) -> None:
        self.layer, self.index, self._guard = layer, index, guard
        self.steps = range(layer.steps)[:: -1 if index or layer.direction == "reverse" else 1]
        rows, features = layer.steps * layer.batch, layer.x.shape[2]
        self._inputs = self.scratch("inputs", rows, layer.gates)
        project = self._product(0, 0, layer.gates, rows)
        project(layer.x.buffer.view((rows, features)), self._inputs)

    def scratch(self, name: str, rows: int, gates: int) -> Region:
        columns, guard = gates * self.layer.size, self._guard
        buffer = guard.alloc_l3_or_gm(rows * columns, self.layer.x.dtype, name)
        return enforce_not_null(buffer, guard.shortage).view((rows, columns))

    def part(self, state: Tensor) -> Region:
        return _entry(state.buffer, self.index, *state.shape[1:])

    def inputs_at(self, step: int) -> Region:
        return _entry(self._inputs.buffer, step, self.layer.batch, self._inputs.shape[1])

    def recurrent_product(self, first: int, gates: int) -> _Product:
        return self._product(1, first, gates, self.layer.batch)

    def gate(
        self,
        step: int,
        advance: Callable[..., Sequence[Array]],
        ops: int,
        states: dict[str, Region],
        **reads: Region | None,
    ) -> None:
        """The launch that ends a step. `advance` gives the new `states`, the output's first."""
        layer, steps, names = self.layer, self.layer.steps, list(states)

        def compute(out: Array, lengths: Array | None, **arrays: Array) -> None:
            wide = {name: each if each is None else widen(each) for name, each in arrays.items()}
            results = advance(**wide)
            if lengths is None:
                out[...] = results[0]
            else:
                enforce(
                    lengths.min() >= 0 and lengths.max() <= steps,
                    f"lengths run from {lengths.min()} to {lengths.max()}; give ones from 0 to "
                    f"{steps}, the steps of x.",
                )
                live, begun = lengths[:, None] > step, lengths[:, None] > 0
                out[...] = np.where(live, results[0], 0)
                # As in ONNX Runtime, an empty sequence ends in zeros, whatever it began with.
                results = [
                    np.where(live, new, np.where(begun, wide[name], 0))
                    for name, new in zip(names, results, strict=True)
                ]
            for name, new in zip(names, results, strict=True):
                arrays[name][...] = new

        place = step * layer.directions + self.index
        out = _entry(layer.out.buffer, place, layer.batch, layer.size)
        layer.ctx.submit(
            f"{layer.name}_gates",
            reads={"inputs": self.inputs_at(step), "lengths": layer.lengths, **reads},
            updates=states,
            writes={"out": out},
            work=Streaming(out.size, out.dtype, ops),
            compute=compute,
        )

    def _product(self, half: int, first: int, gates: int, m: int) -> _Product:
        """By some gates' weights, plus their biases: the inputs' in `half` 0, the state's in 1."""
        layer, ctx, name = self.layer, self.layer.ctx, f"{self.layer.name}_product"
        weights, scale, zero_point = layer.weights[half]
        (_, rows, k), n, start = weights.shape, gates * layer.size, first * layer.size
        matrix = (weights.buffer + (self.index * rows + start) * k).view((n, k))
        place = (2 * self.index + half) * rows + start
        bias = (layer.bias.buffer + place).view(n) if layer.bias else None
        if scale and k:
            own = {
                "scale": self._own(scale),
                "zero_point": self._own(zero_point, 1) if zero_point else None,
            }
            return dynamic_product(ctx, self._guard, name, m, matrix, bias=bias, **own)
        work = Gemm(m, n, k, weights.dtype, "x", "weight", trans_b=True)
        contract, epilogue, limit = matrix_product(False, True), Epilogue(bias), None
        if multiplies_in_int16(ctx, work.dtype) and k:
            with ctx.preparing():
                limit = find_max(ctx, self._guard, matrix, "weight")
        return lambda x, out: submit_product(
            ctx, name, work, contract, x, matrix, out, epilogue, b_is_weight=True, b_max=limit
        )

    def _own(self, values: Tensor, *ones: int) -> Region:
        """This direction's share of them."""
        count = values.size // self.layer.directions
        return (values.buffer + self.index * count).view((count, *ones))


def _entry(buffer: Buffer, position: int, rows: int, columns: int) -> Region:
    return (buffer + position * rows * columns).view((rows, columns))


def _gates(
    layer: _Layer, each: int, names: Sequence[str], parameters: Sequence[float], clip: float | None
) -> list[tuple[Gates, list[int]]]:
    """Each direction's gates, and the lane operations of their `each` activations."""
    enforce(
        len(names) in (each, each * layer.directions),
        f"{layer.name} takes {each} activations, or as many for each direction: {list(names)}.",
    )
    enforce(clip is None or clip > 0, f"clip must be positive, not {clip}.")

    def bound(function: Function, given: tuple[float, ...]) -> Callable[[Array], Array]:
        return lambda x: function(x, *given)

    functions = [ACTIVATIONS[checked_activation(name, (), layer.x.dtype)] for name in names]
    rest = iter(parameters)
    calls = [bound(f, tuple(islice(rest, len(f.defaults)))) for f in functions]
    enforce(next(rest, None) is None, f"{list(names)} take fewer parameters than {parameters}.")
    ops = [function.ops + 2 * (clip is not None) for function in functions]
    starts = [index * each % len(names) for index in range(layer.directions)]
    return [(Gates(calls[i : i + each], clip), ops[i : i + each]) for i in starts]
