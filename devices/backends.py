"""The three kinds of context, and making one from a device's name."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from xpusim.configs import DeviceSpec, GPUSpec, SystemSpec, XPUSpec, load_spec, load_system
from xpusim.configs.units import parse_size
from xpusim.devices.checks.collector import Mode
from xpusim.devices.context import Context
from xpusim.devices.context_memory import L3Share
from xpusim.devices.device import Device, Precision, System
from xpusim.devices.status import CUDAError, XPUError
from xpusim.memory.allocators import l3_arena, l3_request
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.findings import Kind
from xpusim.memory.layouts import Layout
from xpusim.sim.trace import Note

MAX_SIMULATED_CARDS = 256


class CPUContext(Context):
    """A CPU, whose launches block the host. `onednn_layout` is the layout, such as NCHW, that
    Paddle currently gives to oneDNN's tensors.
    """

    kind = "cpu"

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.onednn_layout = Layout.NCHW


class _CardContext(Context):
    @cached_property
    def host(self) -> CPUContext:
        return CPUContext(self.device.host)

    @property
    def cards(self) -> Sequence[Context]:
        system = self.device.system
        if system.spec is None or system.is_implied:
            return [self]
        if not system.cards:
            if system.spec.cards > MAX_SIMULATED_CARDS:
                raise InvalidArgument(
                    f"At most {MAX_SIMULATED_CARDS} cards can each have a context, not "
                    f"{system.spec.cards:,}. Let one stand for them all, as the operator "
                    "all_reduce does."
                )
            made = {each.rank: each for each in system.devices if not each.is_cpu}
            system.cards = tuple(
                self
                if rank == self.device.rank
                else context_on(made.get(rank) or system.add(self.spec))
                for rank in range(system.spec.cards)
            )
        return system.cards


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
            share = _reserve_l3(device, l3_size)
        elif not isinstance(share_l3, XPUContext) or share_l3.device is not device:
            raise InvalidArgument(f"share_l3 must be a context on this device, not {share_l3!r}.")
        elif l3_size is not None:
            raise InvalidArgument("Give l3_size or share_l3, not both: a shared region has a size.")
        else:
            share = L3Share(share_l3.memory.l3, shares=share_l3.memory.context)
        super().__init__(device, share)

    @property
    def spec(self) -> XPUSpec:
        assert isinstance(self.device.spec, XPUSpec)
        return self.device.spec


def _reserve_l3(device: Device, size: int | str | None) -> L3Share:
    """A context's part, which is empty if there is no room for it."""
    l3 = device.l3
    assert l3 is not None
    try:
        nbytes = None if size is None else parse_size(size)
    except ValueError as error:
        raise InvalidArgument(f"l3_size: {error}") from None
    if nbytes and nbytes < 0:
        raise InvalidArgument(f"l3_size: {size} is negative.")
    if arena := l3_arena(l3, nbytes):
        return L3Share(arena, nbytes)
    message = f"A context runs without L3. {l3.explain_shortage(l3_request(l3, nbytes), 'context')}"
    device.log.record(Note(message))
    device.checks.report(Kind.L3_UNAVAILABLE, message)
    return L3Share(l3_arena(l3, 0), nbytes)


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
    beside: Context | None = None,
    cards: int | SystemSpec | None = None,
) -> Any:
    """A context on a new device: an XPUContext, GPUContext or CPUContext, as its spec says.

    `overrides` maps dotted spec keys to values. With `values=False` the context only estimates.
    `checks` says whether error findings raise at once, are collected, or are not looked for.
    `l3_size` is this context's share of an XPU's L3, for a device that will have several. A card
    made `beside` another's context joins its system: they share a host, a trace and those three
    settings, and their streams can wait for each other. With `cards`, it is the first card of
    that system, or of the device's usual system of so many.
    """
    spec = load_spec(device, overrides)
    if beside is None:
        system = System(values=values, checks=checks, precision=precision)
        if cards is not None:
            given = cards if isinstance(cards, SystemSpec) else load_system(spec, cards)
            system.spec = given.with_card(spec)
    elif cards is not None:
        raise InvalidArgument("Give cards or beside, not both: a system's cards are its ctx.cards.")
    elif isinstance(beside, _CardContext) and spec.kind != "cpu":
        system = beside.device.system
    else:
        raise InvalidArgument(
            f"beside takes a card's context and adds a card, not {spec.name} to {beside!r}. "
            "The CPU beside a card is its ctx.host."
        )
    made = system.add(spec)
    return context_on(made) if l3_size is None else XPUContext(made, l3_size)


def unlimited_context(
    spec: DeviceSpec, *, values: bool, precision: Precision, checks: Mode = "off"
) -> Context:
    """A context whose global memory, and whose host's, never runs out."""
    system = System(values=values, checks=checks, precision=precision, unlimited=True)
    return context_on(system.add(spec))


def context_on(device: Device) -> Context:
    return _CONTEXT_BY_KIND[device.spec.kind](device)
