"""Kernels by name, backend, layout and type, found in Paddle's order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache, cached_property, reduce
from importlib import import_module
from itertools import chain
from pkgutil import iter_modules
from typing import Any, NamedTuple, TypeVar

from xpusim.configs.errors import suggest
from xpusim.kernels.signature import Signature
from xpusim.memory.dtypes import DType, float32
from xpusim.memory.errors import AlreadyExists, NotFound
from xpusim.memory.layouts import Layout

F = TypeVar("F", bound=Callable[..., Any])


class Backend(StrEnum):
    """Where a kernel runs. On a GPU a GPUDNN kernel is preferred to a GPU one."""

    XPU = "xpu"
    GPUDNN = "gpudnn"
    GPU = "gpu"
    CPU = "cpu"

    @property
    def kind(self) -> str:
        """The kind of device."""
        return self[:3]


class KernelKey(NamedTuple):
    backend: Backend
    layout: Layout
    dtype: DType


@dataclass(frozen=True)
class Kernel:
    """One implementation of an operator."""

    name: str
    function: Callable[..., Any]
    outputs: tuple[str, ...]
    cast_inputs: bool

    @cached_property
    def built_in(self) -> bool:
        return _definition(self)[0].startswith("xpusim.")

    @cached_property
    def strided_inputs(self) -> tuple[str, ...]:
        """The inputs that it takes as views."""
        return getattr(self.function, "strided_inputs", ()) if self.built_in else ()

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.name, self.function)


def reads_views(*inputs: str) -> Callable[[F], F]:
    """Mark a built-in kernel as one that follows the strides of these inputs."""

    def mark(function: F) -> F:
        vars(function)["strided_inputs"] = inputs
        return function

    return mark


class Candidates:
    """An operator's kernels on some backends, in their order. It remembers each choice."""

    def __init__(
        self, name: str, backends: Sequence[Backend], kernels: dict[KernelKey, Kernel]
    ) -> None:
        self._name = name
        self._backends = backends
        self.kernels = kernels
        # Its signature stands for the operator's before any type is known.
        self.first = next(iter(kernels.items()))
        self._chosen: dict[tuple[Layout, DType], tuple[KernelKey, Kernel]] = {}

    def choose(self, layout: Layout, dtype: DType, operand: str) -> tuple[KernelKey, Kernel]:
        """On each backend in turn the exact layout, then any; failing all, another layout.

        The type never falls back.
        """
        if known := self._chosen.get((layout, dtype)):
            return known
        table = self.kernels
        preferred = (KernelKey(b, at, dtype) for b in self._backends for at in (layout, Layout.ANY))
        for key in chain(preferred, table):
            if key in table and key.dtype == dtype:
                return self._chosen.setdefault((layout, dtype), (key, table[key]))
        dtypes = list(dict.fromkeys(key.dtype for key in table))
        raise NotFound(
            f"{self._name} has no kernel for {dtype} here; it takes "
            f"{' or '.join(map(str, dtypes))}. "
            + conversion_hint(operand, float32 if float32 in dtypes else dtypes[0])
        )


@dataclass
class _Layer:
    """The kernels of modules whose names start with `prefix`."""

    prefix: str = ""
    kernels: dict[str, dict[KernelKey, Kernel]] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    by_users: list[Kernel] = field(default_factory=list)
    # What `candidates` has answered while this was the top layer, and at which revision.
    answers: dict[tuple[object, ...], Candidates] = field(default_factory=dict)


class Registry:
    def __init__(self) -> None:
        self._layers: ContextVar[tuple[_Layer, ...]] = ContextVar("layers")
        self._lasting = (_Layer(),)
        self._revision = 0

    @property
    def layers(self) -> tuple[_Layer, ...]:
        return self._layers.get(self._lasting)

    def add(
        self, kernel: Kernel, keys: Sequence[KernelKey], aliases: Sequence[str], replace: bool
    ) -> None:
        if not kernel.built_in:
            _import_built_ins()
        name = self._meaning(kernel.name)
        for alias in aliases:
            if self._meaning(alias) != name and self._table(self._meaning(alias)):
                raise AlreadyExists(f"The alias '{alias}' already names an operator; pick another.")
        table = self._table(name)
        for key in keys:
            # Running a definition again, as a notebook cell does, is no conflict. Nor is taking a
            # built-in's name, or each new built-in would break somebody's program.
            taken = key in table and not table[key].built_in
            if taken and not replace and _definition(table[key]) != _definition(kernel):
                raise AlreadyExists(
                    f"{name} already has a {key.backend.name} kernel for {key.dtype}; register "
                    "yours under another name or with replace=True."
                )
        module = _definition(kernel)[0]
        # A built-in may first be imported inside a temporary block, and must outlast it.
        layers = self._lasting if kernel.built_in and not replace else self.layers
        layer = next(each for each in reversed(layers) if module.startswith(each.prefix))
        layer.kernels[name] = _users_first(layer.kernels.get(name, {}), dict.fromkeys(keys, kernel))
        layer.by_users += [kernel] * (not kernel.built_in)
        layer.aliases |= dict.fromkeys(aliases, name)
        self._revision += 1

    def canonical(self, name: str) -> str:
        if name not in self._lasting[0].kernels:
            _import_built_ins()
        return self._meaning(name)

    def _meaning(self, name: str) -> str:
        return next((layer.aliases[name] for layer in self.layers if name in layer.aliases), name)

    def user_kernels(self) -> tuple[Kernel, ...]:
        return tuple(dict.fromkeys(kernel for layer in self.layers for kernel in layer.by_users))

    def names(self) -> list[str]:
        _import_built_ins()
        return sorted({name for layer in self.layers for name in layer.kernels})

    def aliases(self, name: str) -> list[str]:
        return [alias for layer in self.layers for alias, to in layer.aliases.items() if to == name]

    def kernels(self, name: str) -> dict[KernelKey, Kernel]:
        table = self._table(self.canonical(name))
        if not table:
            known = [each for layer in self.layers for each in (*layer.kernels, *layer.aliases)]
            raise NotFound(f"There is no operator '{name}'. {suggest(name, known)}")
        first, last = next(iter(table.values())), next(reversed(table.values()))
        if last.built_in and not first.built_in and not first.signature.is_within(last.signature):
            # It is another operator under the same name, to which the built-in is no fallback.
            return {key: kernel for key, kernel in table.items() if not kernel.built_in}
        return table

    def _table(self, name: str) -> dict[KernelKey, Kernel]:
        tables = [layer.kernels[name] for layer in self.layers if name in layer.kernels]
        return reduce(_users_first, tables) if tables else {}

    def candidates(self, name: str, backends: tuple[Backend, ...]) -> Candidates:
        """The operator's kernels on these backends; there is at least one."""
        answers = self._layers.get(self._lasting)[-1].answers
        question = (self._revision, name, backends)
        if (found := answers.get(question)) is None:
            found = answers[question] = Candidates(name, backends, self._reachable(name, backends))
        return found

    def _reachable(self, name: str, backends: Sequence[Backend]) -> dict[KernelKey, Kernel]:
        table = self.kernels(name)
        found = {
            key: kernel
            for backend in backends
            for key, kernel in table.items()
            if key.backend is backend
        }
        if not found:
            kinds = " or ".join(sorted({key.backend.kind.upper() for key in table}))
            raise NotFound(
                f"{name} has no {backends[0].kind.upper()} kernel. It runs on a device of kind "
                f"{kinds}; `xpusim devices` lists them."
            )
        return found

    @contextmanager
    def temporary(self, module_prefix: str = "") -> Iterator[None]:
        """Keep what modules with this prefix register inside to this thread, and to the block."""
        token = self._layers.set((*self.layers, _Layer(module_prefix)))
        try:
            yield
        finally:
            self._layers.reset(token)


@cache
def _import_built_ins() -> None:
    """Those that `xpusim.kernels` does not export wait for this, so that a command starts soon."""
    package = import_module("xpusim.kernels.ops")
    for module in iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")


def _users_first(
    older: dict[KernelKey, Kernel], newer: dict[KernelKey, Kernel]
) -> dict[KernelKey, Kernel]:
    """Users' kernels come first, so that theirs is the signature that calls are read by."""
    return dict(sorted((older | newer).items(), key=lambda entry: entry[1].built_in))


def conversion_hint(operand: str, dtype: DType) -> str:
    module = "ml_dtypes" if dtype.name == "bfloat16" else "np"
    return (
        f"Convert it with {operand}.astype({module}.{dtype}) before saving or uploading it, or "
        f"end its --shape with :{dtype}."
    )


def _definition(kernel: Kernel) -> tuple[str, str]:
    return kernel.function.__module__ or "", getattr(kernel.function, "__qualname__", "")


REGISTRY = Registry()
