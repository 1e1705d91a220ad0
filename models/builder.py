"""Writing a graph node by node, with each result's shape known at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from xpusim.configs import XpusimError
from xpusim.configs.units import format_size
from xpusim.devices import InvalidArgument, PreconditionNotMet, Unimplemented
from xpusim.memory.buffer import MAX_RANK, as_shape
from xpusim.memory.dtypes import DType, as_dtype
from xpusim.models.evaluation import SMALL_BYTES, evaluate, evaluate_each, pick_from_fills, steps_to
from xpusim.models.graph import RESHAPE, Loader, Node, Value
from xpusim.models.recording import Recorder
from xpusim.numerics.arrays import Array, Shape

Operand: TypeAlias = Value | Sequence[Value] | None

# What may be computed while a model is read, to learn a shape: one tensor, such as an attention
# mask; that many times as much for all those behind one shape; and a list of sizes or axes.
_MAX_TENSOR_BYTES = 2**24
_MAX_TENSORS = 16
# A run computes its activations anyway, so it follows its data much further.
_MAX_RUN_BYTES = 2**29
_MAX_LIST = 2**16
# A tensor may also be as large as the stored ones behind it would be in the widest type.
_WIDENING = 8


class Builder:
    """New nodes belong to `layer`. `notes` are for the report.

    `assumed` has the numbers that a user has given for nodes and tensors, by name.
    """

    def __init__(self, recorder: Recorder, assumed: Iterable[tuple[str, float]] = ()) -> None:
        self.assumed, self.assumptions_used = dict(assumed), set[str]()
        # What is computed though no output needs it. The host reads back those that decide
        # something, and they have the values that the graph was written for.
        self.required: dict[Value, Array | None] = {}
        self._read_back: set[Value] = set()
        # How often an activation has been computed to decide something, and all loops' rounds.
        self._evaluations = self.rounds = 0
        self.recorder = recorder
        self.nodes: list[Node] = []
        self.notes: list[str] = []
        self.layer = ""
        # The operator that the model's file gives for each layer.
        self.written_as: dict[str, str] = {}
        # Whether the graph holds only for the values that its inputs now have.
        self.has_read_inputs = False
        # Whether it rests on samples of the weights, which will not do for a run.
        self.has_sampled_weights = False

    def op(self, op: str, /, *operands: Operand, **attrs: object) -> Value:
        """Call a registry operator, with its inputs by position. Gives its first result."""
        return self.ops(op, *operands, **attrs)[0]

    def ops(self, op: str, /, *operands: Operand, **attrs: object) -> tuple[Value, ...]:
        args = tuple(a if a is None or isinstance(a, Value) else tuple(a) for a in operands)
        plain = {name: _hashable(value) for name, value in attrs.items()}
        node = Node(op, args, plain, (), self.layer)
        constant = all(value.constant for value in node.inputs)
        node.outputs = tuple(
            Value(self.layer, output.shape, output.dtype, node, constant)
            for output in self.recorder.of(node).outputs
        )
        self.nodes.append(node)
        return node.outputs

    def reshape(self, x: Value, shape: Iterable[int]) -> Value:
        """A view, which costs nothing. One dimension may be -1."""
        dims = asked = [int(dim) for dim in shape]
        if dims.count(-1) == 1 and (rest := -prod(dims)) > 0:
            dims = [x.size // rest if dim == -1 else dim for dim in dims]
        if min(dims, default=0) < 0 or prod(dims) != x.size:
            raise InvalidArgument(f"{x} has {x.size:,} elements, so it cannot become {asked}.")
        return x if tuple(dims) == x.shape else self.op(RESHAPE, x, shape=as_shape(dims))

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        """A view where no element moves."""
        axes = [int(axis) for axis in perm]
        if sorted(axes) == list(range(x.ndim)):
            moved = [axis for axis in axes if x.shape[axis] != 1]
            if moved == sorted(moved):
                return self.reshape(x, [x.shape[axis] for axis in axes])
        return self.op("transpose", x, perm=axes)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype is dtype else self.op("cast", x, dtype=dtype.name)

    def constant(self, values: ArrayLike, dtype: DType | None = None) -> Value:
        array = np.asarray(values, dtype.numpy if dtype else None)
        value = self.weight(self.layer, array.shape, as_dtype(array.dtype), lambda: array)
        value.stored = True
        return value

    def weight(self, name: str, shape: Shape, dtype: DType, load: Loader) -> Value:
        """A constant whose values are read only when they are needed."""
        return Value(name, shape, dtype, load, constant=True)

    def known(self, value: Value) -> Array:
        """The values of a tensor that follows from constants and from the inputs given."""
        is_small = value.stored and value.constant and value.nbytes <= SMALL_BYTES
        if value.cached is None and is_small and callable(value.source):
            value.cached = value.source()  # as most shapes and scalars are
        try:
            if value.cached is None:
                self._evaluations += not value.constant
                self._require_computable(value)
            values = evaluate(self.recorder.evaluator, value)
        except (InvalidArgument, PreconditionNotMet) as error:
            if self.recorder.values or value.constant or not (name := _assumable(value)):
                raise
            hint = f"An estimate can do without, given --assume '{name}=N'."
            raise type(error)(f"{error.args[0]} {hint}") from None
        self.wait_for(value, values)
        return values

    def decided(self, value: Value, default: int, what: str, follows_invented: bool = False) -> int:
        """A number that the present node's work depends on. With no data it is assumed."""
        number = self.assumption(what)
        if number is None and self.has_data(value, follows_invented):
            return int(self.known(value).item())
        if number is None:
            self.assume(what, number := default)
        self.wait_for(value)
        return number

    def has_data(self, value: Value, follows_invented: bool = False) -> bool:
        """Whether it can be known. An estimate has only the inputs and weights it is given."""
        if self.recorder.values or value.cached is not None:
            return True
        steps = list(steps_to([value]))
        leaves = [step for step in steps if isinstance(step, Value) and step.cached is None]
        if any(isinstance(step, Node) and step.op == "uncosted" for step in steps):
            return False
        if not follows_invented and not all(each.constant or each.stored for each in leaves):
            return False
        self.has_read_inputs |= not value.constant
        try:
            self._require_computable(value)
            for each in leaves:
                if each.constant and each.stored and callable(each.source):
                    each.source()
        except XpusimError:
            if value.constant:
                raise
            return False
        return True

    def assumption(self, what: str) -> int | None:
        """The number that the user has given for the present node."""
        if (number := self.assumed.get(self.layer)) is None:
            return None
        if number < 0 or number % 1:
            raise InvalidArgument(
                f"--assume needs a whole number from 0 for {what}, not {number:g}."
            )
        self.assumptions_used.add(self.layer)
        self.note(f"For '{self.layer}', {what} is {int(number):,}, as --assume says.")
        return int(number)

    def assume(self, what: str, number: int) -> None:
        self.has_read_inputs = True  # another job may have the data
        self.note(
            f"For '{self.layer}', {what} depends on data, and is assumed to be {number:,}. Set it "
            f"with --assume '{self.layer}=N'."
        )

    def assume_tensor(self, name: str, value: Value) -> None:
        if value.constant or value.nbytes > SMALL_BYTES:
            raise InvalidArgument(
                f"--assume takes a small tensor that depends on an input, not {value}."
            )
        value.cached = np.full(value.shape, self.assumed[name]).astype(value.dtype.numpy)
        self.assumptions_used.add(name)
        self.note(f"The tensor '{name}' is {self.assumed[name]:g}, as --assume says.")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def require(self, value: Value) -> None:
        """Keep the work behind it, though no output may need it."""
        if not value.constant and isinstance(value.source, Node):
            self.required.setdefault(value, None)

    @contextmanager
    def keeping(self) -> Iterator[Callable[[Sequence[Value], bool], None]]:
        """A function for each round of a loop, which has the round's values at hand until the next.

        Without it, each decision would compute all the rounds before it again. It does nothing
        unless it is told that one is coming, or the last round made one.
        """
        held: list[Value] = []
        decisions = self._evaluations

        def keep(values: Sequence[Value], is_deciding: bool) -> None:
            nonlocal decisions
            is_needed, decisions = is_deciding or self._evaluations > decisions, self._evaluations
            wanted = [x for x in values if is_needed and not x.constant and self.has_data(x, True)]
            wanted = [each for each in wanted if each.cached is None or each in held]
            for each in wanted:
                self._require_computable(each)
            arrays = dict(evaluate_each(self.recorder.evaluator, wanted))
            for each in held:
                each.cached = None
            held[:] = [each for each in arrays if each.nbytes > SMALL_BYTES]
            for each in held:
                each.cached = arrays[each]

        try:
            yield keep
        finally:
            keep([], False)

    def _require_computable(self, value: Value) -> None:
        self.has_read_inputs |= not value.constant
        if _beyond_limits(value):
            pick_from_fills(self.recorder.evaluator, value)
            follows_data = self.recorder.values and not value.constant
            _require_little_expansion(value, _MAX_RUN_BYTES if follows_data else _MAX_TENSOR_BYTES)

    def wait_for(self, value: Value, values: Array | None = None) -> None:
        """The device computes it, and the host reads it before it can go on."""
        is_computed = not value.constant and isinstance(value.source, Node)
        if is_computed and value not in self._read_back:
            self._read_back.add(value)
            self.required[self.op("read_back", value)] = values

    def is_fixed(self, value: Value) -> bool:
        """Whether it follows from small constants alone, so that it can become an attribute."""
        return value.constant and (value.cached is not None or not _beyond_limits(value))

    def numbers(self, value: Value) -> list[Any]:
        """A list of sizes, scales or axes."""
        if value.size > _MAX_LIST:
            raise InvalidArgument(
                f"{value} stands for a list of sizes or axes, and the limit is {_MAX_LIST:,} "
                "numbers; export the model again."
            )
        return list(self.known(value).reshape(-1).tolist())

    def ints(self, value: Value) -> list[int]:
        return [int(each) for each in self.numbers(value)]


def _assumable(wanted: Value) -> str | None:
    """The earliest single number behind it that all its dependence on data passes through."""
    value, name = wanted, None
    while True:
        name = value.name if value.size == 1 else name
        sources = value.source.inputs if isinstance(value.source, Node) else []
        varying = {each for each in sources if not each.constant}
        if len(varying) != 1 or (value := varying.pop()).size > MAX_RANK:
            return name


def _require_little_expansion(wanted: Value, least: int) -> None:
    stored = [step for step in steps_to([wanted]) if isinstance(step, Value) and step.stored]
    limit = max(least, _WIDENING * sum(value.nbytes for value in stored))
    if excess := _beyond_limits(wanted, limit):
        raise Unimplemented(
            f"A shape depends on the values of {excess}. Shapes must follow from the inputs' "
            "shapes, from stored tensors and from small ones; cut the model before this node with "
            f"--cut-to, or estimate it with --assume '{_assumable(wanted) or wanted.name}=N'."
        )
    for value in stored:
        if callable(value.source):
            value.source()  # one whose file lacks it must fail before anything is expanded


def _beyond_limits(wanted: Value, limit: int = _MAX_TENSOR_BYTES) -> str | None:
    """What is too large to compute for it, from the shapes alone. `limit` is for one tensor."""
    total, total_limit = 0, _MAX_TENSORS * limit
    for step in steps_to([wanted]):
        for value in step.outputs if isinstance(step, Node) else (step,):
            total += value.nbytes
            if value.nbytes > limit:
                return f"{value}, which is over the limit of {format_size(limit)}"
            if total > total_limit:
                return f"tensors that together are over the limit of {format_size(total_limit)}"
    return None


def _hashable(value: Any) -> Any:
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    return tuple(map(_hashable, value)) if isinstance(value, (list, tuple, range)) else value
