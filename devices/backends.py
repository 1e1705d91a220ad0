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
from xpusim.memory.arena import ARENA_ALIGNMENT
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.layouts import Layout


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

    It reserves `l3_size` of the device's L3, by default all that is free. As in Paddle, a context
    whose reservation fails runs without L3.
    """

    kind = "xpu"
    out_of_memory_code = XPUError.NOMEM

    def __init__(self, device: Device, l3_size: int | str | None = None) -> None:
        spec, l3 = device.spec, device.l3
        if l3 is None or not isinstance(spec, XPUSpec):
            raise InvalidArgument(f"XPUContext cannot drive {spec.name}.")
        try:
            nbytes = l3.largest_hole if l3_size is None else parse_size(l3_size)
        except ValueError as error:
            raise InvalidArgument(f"l3_size: {error}") from None
        if nbytes < 0:
            raise InvalidArgument(f"l3_size: {l3_size} is negative.")
        reserved = l3.reserve(nbytes, "context", ARENA_ALIGNMENT)
        super().__init__(device, reserved or l3.reserve(0, "", ARENA_ALIGNMENT), spec.gm_arena)
        if reserved is None:
            self.note(f"A context runs without L3. {l3.explain_shortage(nbytes, 'context')}")

    @property
    def spec(self) -> XPUSpec:
        assert isinstance(self.device.spec, XPUSpec)
        return self.device.spec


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
