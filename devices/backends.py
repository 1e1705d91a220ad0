"""The three kinds of context, and making one from a device's name."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from xpusim.configs import DeviceSpec, GPUSpec, XPUSpec, load_spec
from xpusim.configs.units import parse_size
from xpusim.devices.checks.collector import Mode
from xpusim.devices.context import Context
from xpusim.devices.device import Device, Precision
from xpusim.devices.status import CUDAError, XPUError
from xpusim.memory.arena import ARENA_ALIGNMENT, Arena
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.findings import Kind
from xpusim.memory.layouts import Layout
from xpusim.memory.space import AddressSpace
from xpusim.sim.trace import Note


class CPUContext(Context):
    """A CPU, whose launches block the host. `onednn_layout` is oneDNN's current Paddle layout."""

    kind = "cpu"

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.onednn_layout = Layout.NCHW


class _CardContext(Context):
    @cached_property
    def host(self) -> CPUContext:
        return CPUContext(self.device.host)


class GPUContext(_CardContext):
    """A CUDA GPU."""

    kind = "gpu"
    out_of_memory_code = CUDAError.MEMORY_ALLOCATION

    def __init__(self, device: Device) -> None:
        super().__init__(device)

    @property
    def spec(self) -> GPUSpec:
        assert isinstance(self.device.spec, GPUSpec)
        return self.device.spec


class XPUContext(_CardContext):
    """A Kunlun XPU.

    It reserves `l3_size` of the device's L3, by default all that is free, or with `share_l3` uses
    the region of that context. As in Paddle, a context whose reservation fails runs without L3.
    """

    kind = "xpu"
    out_of_memory_code = XPUError.NOMEM

    def __init__(
        self,
        device: Device,
        l3_size: int | str | None = None,
        *,
        share_l3: "XPUContext | None" = None,
    ) -> None:
        if not isinstance(device.spec, XPUSpec):
            raise InvalidArgument(f"XPUContext cannot drive {device.spec.name}.")
        if share_l3 is None:
            arena = Arena(_reserve_l3(device, l3_size))
        elif not isinstance(share_l3, XPUContext) or share_l3.device is not device:
            raise InvalidArgument(f"share_l3 must be a context on this device, not {share_l3!r}.")
        elif l3_size is not None:
            raise InvalidArgument("Give l3_size or share_l3, not both: a shared region has a size.")
        else:
            arena = share_l3._l3_arena
        super().__init__(device, arena.space, device.spec.gm_arena)
        self._l3_arena: Arena = arena
        self._scratch.l3 = arena

    @property
    def spec(self) -> XPUSpec:
        assert isinstance(self.device.spec, XPUSpec)
        return self.device.spec


def _reserve_l3(device: Device, size: int | str | None) -> AddressSpace:
    """A context's region, which is empty if there is no room for it."""
    l3 = device.l3
    assert l3 is not None
    try:
        nbytes = (l3.largest_hole or l3.used_bytes) if size is None else parse_size(size)
    except ValueError as error:
        raise InvalidArgument(f"l3_size: {error}") from None
    if nbytes < 0:
        raise InvalidArgument(f"l3_size: {size} is negative.")
    if region := l3.reserve(nbytes, "context", ARENA_ALIGNMENT):
        return region
    message = f"A context runs without L3. {l3.explain_shortage(nbytes, 'context')}"
    device.trace.record(Note(message))
    device.checks.report(Kind.L3_UNAVAILABLE, message)
    return _reserve_l3(device, 0)


_CONTEXT_BY_KIND: dict[str, type[Context]] = {
    "xpu": XPUContext,
    "gpu": GPUContext,
    "cpu": CPUContext,
}


def create(
    device: str | Path | DeviceSpec,
    overrides: Mapping[str, object] | None = None,
    *,
    values: bool = True,
    checks: Mode = "raise",
    precision: Precision = "native",
    l3_size: int | str | None = None,
) -> Any:
    """A context on a new device: an XPUContext, GPUContext or CPUContext, as its spec says.

    `overrides` maps dotted spec keys to values. With `values=False` the context only estimates.
    `checks` says whether error findings raise at once, are collected, or are not looked for.
    `l3_size` is this context's share of an XPU's L3, for a device that will have several.
    """
    spec = load_spec(device, overrides)
    made = Device(spec, values=values, checks=checks, precision=precision)
    return context_on(made) if l3_size is None else XPUContext(made, l3_size)


def context_on(device: Device) -> Context:
    return _CONTEXT_BY_KIND[device.spec.kind](device)
