"""Running a kernel in place: its request for an output's memory is answered with an input's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, NamedTuple

from xpusim.configs.errors import suggest
from xpusim.devices import Context, InvalidArgument
from xpusim.kernels.registry import REGISTRY, Kernel
from xpusim.memory import Tensor
from xpusim.memory.allocation import Allocation
from xpusim.testing.operands import flat, grouped, named_outputs, parameter_of


class Alias(NamedTuple):
    """An input, and the output or other input that may have its memory."""

    source: str
    target: str


def declared_aliases(inplace: Mapping[str, str], inputs: Mapping[str, object]) -> list[Alias]:
    if not isinstance(inplace, Mapping) or not all(isinstance(v, str) for v in inplace.values()):
        raise InvalidArgument('inplace maps an input to an output, as in inplace={"x": "out"}.')
    for source, target in inplace.items():
        if parameter_of(source) not in inputs:
            turned = f"Write {{{target!r}: {source!r}}}."
            raise InvalidArgument(
                f"inplace maps an input to an output, and there is no input '{source}'. "
                + (turned if parameter_of(target) in inputs else suggest(source, inputs))
            )
    return [Alias(*pair) for pair in inplace.items()]


def each_tensor(alias: Alias, shapes: Mapping[str, object]) -> list[Alias]:
    """A list's name stands for each of its tensors in turn."""
    names = [name for name in flat(shapes) if alias.source in (name, parameter_of(name))]
    return [Alias(name, alias.target) for name in names]


@dataclass
class Aliasing:
    """A first run finds where the target's memory comes from, and a second gives it the source's.

    Both watch the kernel itself, since the dispatcher may hand it converted copies.
    """

    alias: Alias
    # What the first run found: the number of a call of `ctx.empty`, or the name of an input.
    origin: int | str | None = None
    obstacle: str | None = "the kernel did not return"
    _running: bool = field(default=False, init=False)

    @contextmanager
    def applied_to(self, operator: str) -> Iterator[None]:
        with REGISTRY.temporary():
            for key, kernel in REGISTRY.kernels(operator).items():
                REGISTRY.add(self._watched(kernel), [key], (), replace=True)
            yield

    def _watched(self, kernel: Kernel) -> Kernel:
        @wraps(kernel.function)
        def function(ctx: Context, /, **arguments: Any) -> Any:
            if self._running:  # the kernel has called its own operator
                return kernel.function(ctx, **arguments)
            self._running = True
            try:
                return self._run(kernel, ctx, arguments)
            finally:
                self._running = False

        return replace(kernel, function=function)

    def _run(self, kernel: Kernel, ctx: Context, arguments: dict[str, Any]) -> Any:
        given = {name: each for name, each in arguments.items() if name in kernel.signature.inputs}
        inputs: dict[str, Tensor] = flat(given)
        if self.alias.source not in inputs:
            self.obstacle = f"there is no tensor '{self.alias.source}'"
            return kernel.function(ctx, **arguments)
        source, allocate = inputs[self.alias.source], ctx.empty
        made: list[Allocation] = []

        def over_source(tensor: Tensor) -> Tensor:
            alike = (tensor.shape, tensor.format) == (source.shape, source.format)
            return source if alike else replace(tensor, storage=source.storage)

        def empty(*args: Any, **kwargs: Any) -> Tensor:
            tensor = allocate(*args, **kwargs)
            made.append(tensor.buffer.allocation)
            return over_source(tensor) if len(made) - 1 == self.origin else tensor

        if isinstance(self.origin, str):
            inputs[self.origin] = over_source(inputs[self.origin])
        vars(ctx)["empty"] = empty
        try:
            result = kernel.function(ctx, **arguments | grouped(inputs, given))
        finally:
            del vars(ctx)["empty"]
        if self.origin is None:
            self.obstacle = self._locate(kernel, inputs, result, made)
        return result

    def _locate(
        self, kernel: Kernel, inputs: dict[str, Tensor], result: Any, made: list[Allocation]
    ) -> str | None:
        """Set `origin`, or say why the two cannot share memory in this case."""
        source, name = inputs[self.alias.source], self.alias.target
        # The tensors of two lists pair by position.
        index = self.alias.source.partition("[")[2].rstrip("]")
        spellings = (name, f"{name}[{index}]", f"out{index}" if kernel.outputs == (name,) else name)
        outputs = named_outputs(result, kernel.outputs)
        found = [each[n] for each in (outputs, inputs) for n in spellings if n in each]
        if not found:
            return f"there is no output '{name}', only {', '.join(outputs) or 'none'}"
        target = found[0]
        if (target.size, target.dtype) != (source.size, source.dtype):
            return f"they differ in size or type, as {source!r} and {target!r} do"
        origins: dict[Allocation, int | str] = {each: nth for nth, each in enumerate(made)}
        origins |= {tensor.buffer.allocation: each for each, tensor in inputs.items()}
        allocation = target.buffer.allocation
        if allocation not in origins or allocation.nbytes != source.nbytes:
            return f"'{name}' is not a whole tensor from ctx.empty"
        self.origin = origins[allocation]
        return None
