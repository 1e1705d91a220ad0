"""Calling a Paddle kernel from Python, on any card and with tensors that are already there."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from xpusim.devices import XPUContext, create
from xpusim.frontends.cpp.kit import installed_kit
from xpusim.frontends.cpp.paddle.library import Source, build_library
from xpusim.frontends.cpp.paddle.loaded import LoadedKernel, LoadedKernels
from xpusim.frontends.cpp.paddle.script import child_command
from xpusim.frontends.cpp.paddle.staging import Staging
from xpusim.frontends.cpp.paddle.wheel import installed_wheel
from xpusim.frontends.cpp.process import Process
from xpusim.frontends.cpp.session import Session
from xpusim.frontends.cpp.symbols import Symbolizer
from xpusim.memory import Buffer, DType, Tensor, as_dtype
from xpusim.memory.errors import Fatal, InvalidArgument, ResourceExhausted
from xpusim.numerics.arrays import Shape

# The registrations are heard before any card has been given.
_ANY_CARD = "kunlun-r200"


class Output(NamedTuple):
    """What Paddle would have inferred of a result before calling the kernel."""

    shape: Shape
    dtype: DType


Outputs: TypeAlias = Mapping[str, Output | list[Output]]


class KernelRaised(RuntimeError):
    """A C++ exception, or a crash."""


class _Waiting(Exception):
    """The child has asked for its next order, and has not been answered."""


class DrivenKernel:
    """One kernel in a process that lasts for the `with` block, and is started again if it dies."""

    _session: Session

    def __init__(self, source: Source) -> None:
        wheel, kit = installed_wheel(), installed_kit()
        self._library = build_library(wheel, kit, [source])
        self._symbolizer = Symbolizer([kit.prefix.parent, wheel.root])
        self._process: Process | None = None
        self._running = ExitStack()

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._symbolizer.__exit__()

    @property
    def kernel(self) -> LoadedKernel:
        return self._loaded[1]

    def call(
        self, ctx: XPUContext, dtype: DType, arguments: Mapping[str, Any], outputs: Outputs
    ) -> dict[str, Tensor]:
        """The results, as `out` or `outs[0]`. An output that is not in `outputs` is null."""
        if self._process is None:
            self._start()
        self._session = session = self._session.continued_on(ctx)
        staging, results, raised = Staging(session, self._loaded), {}, list[str]()
        staging.kernel = kernel = self.kernel
        words = [1, dtype.name]
        for name, role in zip(kernel.names, kernel.roles, strict=True):
            given = (outputs if "output" in role else arguments).get(name)
            words += _attribute(name, given) if role == "attribute" else _tensors(given, staging)
        order = np.frombuffer(" ".join(map(str, words)).encode(), np.uint8)

        def take_result(parameter: int, index: int, at: int, held: str, shape: list[int]) -> None:
            buffer = session.cards.addresses.find(at, as_dtype(held))
            staging.kept.update([buffer.allocation] if buffer else [])
            results[kernel.label(parameter, index)] = tuple(shape), as_dtype(held), buffer

        session.handlers |= staging.handlers() | {
            "paddle_order": lambda: session.channel.attach(order),
            "paddle_result": take_result,
            "paddle_raised": raised.append,
        }
        try:
            ending = self._serve(first_reply=order.size)
        finally:
            staging.end()
        if ending:
            pairs = zip(kernel.names, kernel.roles, strict=True)
            null = [name for name, role in pairs if "output" in role and name not in outputs]
            why = f" The reference leaves out {', '.join(null)}, so it was given null for those."
            raise KernelRaised(f"{ending}.{why * bool(null)}")
        if raised:
            kind = ResourceExhausted if ctx.device.failed_allocations else KernelRaised
            raise kind(raised[0].strip())
        return {name: _result(ctx, name, *each) for name, each in results.items()}

    def _start(self) -> None:
        command, source = child_command(self._library), self._library.sources[0]
        self._process = self._running.enter_context(Process(command, {"PYTHONWARNINGS": "ignore"}))
        self._loaded = loaded = LoadedKernels(self._library)
        card = create(_ANY_CARD, values=False)
        self._session = Session(str(source.path), card, 1, self._process.channel, self._symbolizer)
        self._session.handlers |= loaded.handlers() | {"paddle_started": lambda: None}
        if ending := self._serve():
            raise Fatal(f"Paddle did not load {source.path}: {ending}. See what it printed.")
        if mistake := loaded.mistake():
            raise mistake
        names = [each.name for each in loaded.kernels if each.counterpart != "custom"]
        if not names:
            raise InvalidArgument(f"{source.path} has only custom operators; use `xpusim exec`.")
        if len(names) > 1:
            raise InvalidArgument(
                f"{source.path} registers {', '.join(names)}; choose one, as in "
                f"'{source.path}:{names[0]}'."
            )

    def _stop(self) -> None:
        self._process = None
        self._running.close()

    def _serve(self, first_reply: int | None = None) -> str | None:
        """Until the child waits for an order, or else has ended in the way that is returned."""
        process, session = self._process, self._session
        assert process is not None
        session.handlers["paddle_next_order"] = _wait
        try:
            with suppress(_Waiting):
                if first_reply:
                    session.channel.reply(0, first_reply)
                session.serve()
                status, crash = process.wait(), process.crash()
                ending = session.explain(crash) if crash else f"the exit status {status}"
                self._stop()
                return f"The kernel's process ended with {ending}"
        except BaseException:
            self._stop()
            raise
        finally:
            if process.interrupted_by:
                raise KeyboardInterrupt
        return None


def _wait() -> None:
    raise _Waiting


def _tensors(given: Any, staging: Staging) -> list[Any]:
    tensors = given if isinstance(given, list | tuple) else [given]
    tensors = (
        [given] if isinstance(given, Output) else [each for each in tensors if each is not None]
    )
    words: list[Any] = [len(tensors)]
    for each in tensors:
        has_memory = isinstance(each, Tensor) and each.size
        words += [each.dtype.name, len(each.shape), *each.shape]
        words.append(staging.address_of(each.buffer) if has_memory else 0)
        staging.kept.update([each.buffer.allocation] if has_memory else [])
    return words


def _attribute(name: str, value: object) -> list[Any]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    items: Iterable[object] = value if isinstance(value, list | tuple) else [value]
    words = [_word(name, each.item() if isinstance(each, np.generic) else each) for each in items]
    return [len(words), *words]


def _word(name: str, value: object) -> str:
    if isinstance(value, bool | int | float):
        return repr(value + 0)
    if isinstance(value, str | DType | np.dtype):
        return '"{}"'.format(str(value).replace("\\", "\\\\").replace('"', '\\"'))
    raise InvalidArgument(
        f"The attribute '{name}' is {value!r}; give a number, a bool, a string or a list of them."
    )


def _result(
    ctx: XPUContext, name: str, shape: Sequence[int], dtype: DType, buffer: Buffer | None
) -> Tensor:
    if buffer is None and 0 not in shape:
        raise KernelRaised(f"Its result '{name}' is never allocated.")
    return ctx.empty(shape, dtype) if buffer is None else Tensor(tuple(shape), dtype, buffer)
