"""Kernels by name, backend, layout and type, found in Paddle's order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from xpusim.configs.errors import suggest
from xpusim.kernels.signature import Signature
from xpusim.memory.dtypes import DType, float32
from xpusim.memory.errors import AlreadyExists, NotFound
from xpusim.memory.layouts import Layout


class Backend(StrEnum):
    """Where a kernel runs. On a GPU a GPUDNN kernel is preferred to a GPU one."""

    XPU = "xpu"
    GPUDNN = "gpudnn"
    GPU = "gpu"
    CPU = "cpu"

    @property
    def kind(self) -> str:
        """The kind of device."""
        return self.value[:3]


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
    def signature(self) -> Signature:
        return Signature(self.name, self.function)


class Registry:
    def __init__(self) -> None:
        self._kernels: dict[str, dict[KernelKey, Kernel]] = {}
        self._aliases: dict[str, str] = {}

    def add(
        self, kernel: Kernel, keys: Sequence[KernelKey], aliases: Sequence[str], replace: bool
    ) -> None:
        name = self.canonical(kernel.name)
        for alias in aliases:
            if self.canonical(alias) != name and self.canonical(alias) in self._kernels:
                raise AlreadyExists(f"The alias '{alias}' already names an operator; pick another.")
        table = self._kernels.get(name, {})
        for key in keys:
            # Running the same definition again, as a notebook cell does, is no conflict.
            if key in table and not replace and _definition(table[key]) != _definition(kernel):
                raise AlreadyExists(
                    f"{name} already has a {key.backend.name} kernel for {key.dtype}; register "
                    "yours under another name or with replace=True."
                )
        self._kernels[name] = table | dict.fromkeys(keys, kernel)
        self._aliases |= dict.fromkeys(aliases, name)

    def canonical(self, name: str) -> str:
        return self._aliases.get(name, name)

    def names(self) -> list[str]:
        return sorted(self._kernels)

    def aliases(self, name: str) -> list[str]:
        return [alias for alias, target in self._aliases.items() if target == name]

    def kernels(self, name: str) -> dict[KernelKey, Kernel]:
        table = self._kernels.get(self.canonical(name))
        if table is None:
            known = [*self._kernels, *self._aliases]
            raise NotFound(f"There is no operator '{name}'. {suggest(name, known)}")
        return table

    def reachable(self, name: str, backends: Sequence[Backend]) -> dict[KernelKey, Kernel]:
        """The operator's kernels on these backends, in their order; there is at least one."""
        table = self.kernels(name)
        found = {key: table[key] for backend in backends for key in table if key.backend is backend}
        if not found:
            kinds = " or ".join(sorted({key.backend.kind.upper() for key in table}))
            raise NotFound(
                f"{name} has no {backends[0].kind.upper()} kernel. It runs on a device of kind "
                f"{kinds}; `xpusim devices` lists them."
            )
        return found

    def lookup(
        self, name: str, backends: Sequence[Backend], layout: Layout, dtype: DType, operand: str
    ) -> tuple[KernelKey, Kernel]:
        """On each backend in turn the exact layout, then any; failing all, another layout.

        The type never falls back.
        """
        table = self.reachable(name, backends)
        preferred = [KernelKey(b, each, dtype) for b in backends for each in (layout, Layout.ANY)]
        for key in [*preferred, *table]:
            if key in table and key.dtype == dtype:
                return key, table[key]
        dtypes = list(dict.fromkeys(key.dtype for key in table))
        raise NotFound(
            f"{name} has no kernel for {dtype} here; it takes {' or '.join(map(str, dtypes))}. "
            + conversion_hint(operand, float32 if float32 in dtypes else dtypes[0])
        )

    @contextmanager
    def temporary(self) -> Iterator[None]:
        """Forget, on exit, whatever was registered inside."""
        saved = dict(self._kernels), dict(self._aliases)
        try:
            yield
        finally:
            self._kernels, self._aliases = saved


def conversion_hint(operand: str, dtype: DType) -> str:
    module = "ml_dtypes" if dtype.name == "bfloat16" else "np"
    return (
        f"Convert it with {operand}.astype({module}.{dtype}) before saving or uploading it, or "
        f"end its --shape with :{dtype}."
    )


def _definition(kernel: Kernel) -> tuple[str, str]:
    return kernel.function.__module__, getattr(kernel.function, "__qualname__", "")


REGISTRY = Registry()
