"""Calling a primitive with the arguments that C++ sent."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np

from xpusim.devices import Context, InvalidArgument, XDNNError
from xpusim.devices.checks import contents, operands
from xpusim.devices.request import Request
from xpusim.devices.vendor.calls import Refused
from xpusim.devices.vendor.xdnn.table import Argument, Declaration
from xpusim.devices.vendor.xdnn.types import Activation
from xpusim.frontends.cpp.cards import Cards, FailedCall, Handler
from xpusim.frontends.cpp.channel import Channel
from xpusim.frontends.cpp.contexts import Contexts
from xpusim.frontends.cpp.headers import is_host_result
from xpusim.memory import Buffer, Region
from xpusim.memory.dtypes import DTYPE_BY_NAME
from xpusim.sim.work import Streaming

# A primitive reads these on the device, where they may be alone.
_INDICES = "const VectorParam<TID>&"


class HostResults:
    """What each context's last primitive has for the host, until the program has fetched it."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.waiting: dict[int, list[list[float]]] = {}

    def handlers(self) -> dict[str, Handler]:
        return {"result_length": self._length, "result": self._send}

    def _length(self, context: int) -> int:
        return len(self.waiting[context][0])

    def _send(self, context: int) -> None:
        if values := self.waiting[context].pop(0):
            self._channel.attach(np.array(values, np.float64))


class PrimitiveCall:
    """The handler of one primitive."""

    def __init__(
        self, declaration: Declaration, cards: Cards, contexts: Contexts, results: HostResults
    ) -> None:
        self._declaration, self._cards, self._contexts = declaration, cards, contexts
        arguments = declaration.arguments
        self._results = results
        self._filled = [index for index, each in enumerate(arguments) if is_host_result(each)]
        self._types = [each.name for each in reversed(arguments) if each.is_type]
        decoders = ((index, self._decoder(each)) for index, each in enumerate(arguments))
        self._decoders = [(index, decode) for index, decode in decoders if decode]
        self._decoders.sort(key=lambda each: not arguments[each[0]].is_output)

    def __call__(self, context: int, stream: int, *sent: Any) -> None:
        declaration, values = self._declaration, list(sent)
        if len(values) != len(declaration.arguments):
            raise InvalidArgument(
                f"The program was built for another declaration of {declaration.cpp_name}; "
                "build it again, with the flags that `xpusim sdk` now prints."
            )
        try:
            # The outputs come first, so that they are known even if an input is refused.
            for index, decode in self._decoders:
                values[index] = decode(values[index])
            ctx = self._contexts.driver(context, stream)
            ctx.memory.null = self._cards.null
            types = {name: values.pop() for name in self._types} if self._types else {}
            status = declaration.function(ctx, *values, **types)
            if not status.code:
                if self._filled:
                    self._results.waiting[context] = [values[index] for index in self._filled]
                return
            code, reason = status.code, status.reason
        except Refused as error:
            code = error.code if isinstance(error.code, XDNNError) else XDNNError.INVALID_PARAM
            reason = error.reason
        read = {each.allocation for each in self._pointers(values, outputs=False)}
        outputs = [(each, each.allocation in read) for each in self._pointers(values, outputs=True)]
        raise FailedCall(code, reason, outputs)

    def _pointers(self, values: list[Any], outputs: bool) -> Iterator[Buffer]:
        for argument, value in zip(self._declaration.arguments, values, strict=False):
            if argument.is_output == outputs:
                given = value if isinstance(value, list) else [value]
                yield from (each for each in given if isinstance(each, Buffer))

    def _decoder(self, argument: Argument) -> Callable[[Any], Any] | None:
        if "Activation_t" in argument.cpp_type:
            return _activation
        what = f"The {argument.name} of {self._declaration.cpp_name}"
        if "Vector" in argument.cpp_type:
            one: Callable[[Any], Any] = partial(self._vector, argument, what)
        elif "*" in argument.cpp_type and argument.passed == argument.name:
            one = partial(self._pointer, what)
        else:
            return None
        return (lambda each: list(map(one, each))) if "std::vector" in argument.cpp_type else one

    def _vector(self, argument: Argument, what: str, sent: list[Any]) -> list[float] | Region:
        """The values of a VectorParam, whose copy on the device a card would read instead."""
        values: list[float] = sent[0]
        checks, copy = self._cards.checks, self._pointer(f"{what}, on the device,", sent[1])
        if copy is None:
            return values
        region = copy.view(max(0, sent[2]))
        if argument.cpp_type == _INDICES:
            return region
        if checks.enabled:
            request = Request(self._declaration.cpp_name, Streaming(0, copy.dtype), None)
            request.on(reads={argument.name: region})
            operands.check(checks, cast(Context, copy.ref.owner).device, request)
            contents.check(checks, request)
        return values

    def _pointer(self, what: str, sent: tuple[int, str]) -> Buffer | None:
        cards, dtype = self._cards, DTYPE_BY_NAME[sent[1]]
        if buffer := cards.addresses.find(sent[0], dtype):
            cards.element_types[buffer.ref.allocation] = dtype
            return buffer
        return None if cards.is_null(sent[0]) else cards.pointer(sent[0], what)


def _activation(sent: tuple[int, float]) -> tuple[Activation, float]:
    if sent[0] not in list(Activation):
        raise Refused(XDNNError.NOT_IMPLEMENT, f"xpusim has no activation with the code {sent[0]}")
    return Activation(sent[0]), sent[1]
