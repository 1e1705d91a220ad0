"""The address spaces of one device, as a running context and a placed trace both lay them out."""

from xpusim.configs import CPUSpec, DeviceSpec, SpecError, XPUSpec, load_spec
from xpusim.configs.specs import AcceleratorSpec
from xpusim.memory.allocators import ARENA_ALIGNMENT, Arena, BestFit, Grant
from xpusim.memory.space import AddressSpace, round_up
from xpusim.sim.trace import Block, SpaceUsage

# Far enough apart that no level's addresses reach another's.
_L3_BASE, _GM_BASE, _DEVICE_STRIDE = 1 << 32, 1 << 47, 1 << 48
HOST_PREFIX = "host_"


class Memories:
    """The global memory and any L3 of a system's device with this number."""

    def __init__(self, device: int, spec: DeviceSpec, is_host: bool) -> None:
        self._device, gm, base = device, spec.gm, device * _DEVICE_STRIDE
        name = f"{HOST_PREFIX * is_host}gm"
        self.gm = AddressSpace(name, base + _GM_BASE, gm.size, gm.alignment, gm.segment)
        self.l3: AddressSpace | None = None
        self._gm_arena_bytes = 0
        if isinstance(spec, XPUSpec):
            self.l3 = AddressSpace("l3", base + _L3_BASE, spec.l3.size, ARENA_ALIGNMENT)
            self._gm_arena_bytes = spec.gm_arena
        self.spaces = [self.l3, self.gm] if self.l3 else [self.gm]

    def allocator(self, l3: Arena | None) -> BestFit:
        """The usual policy for a context with this part of L3."""
        return BestFit(self.gm, l3, self._gm_arena_bytes)

    def usage(self) -> dict[tuple[int, str], SpaceUsage]:
        return {
            (self._device, space.name): SpaceUsage(
                space.capacity, space.peak_bytes, space.peak_fragmentation
            )
            for space in self.spaces
        }


def qualified(prefix: str, name: str) -> str:
    """The name of a card's level or engine among those of a whole system, which has one host."""
    return name if name.startswith(HOST_PREFIX) else prefix + name


def block_of(device: int, grant: Grant, nbytes: int) -> Block:
    space, address, l3_free_bytes, footprint = grant
    footprint = footprint or round_up(nbytes, space.alignment)
    offset = address - space.root.base
    return Block(device, space.name, address, offset, footprint, l3_free_bytes, space.is_lent)


def host_of(card: DeviceSpec) -> DeviceSpec:
    """The CPU that a card is plugged into; a CPU is its own host."""
    if not isinstance(card, AcceleratorSpec):
        return card
    spec = load_spec(card.host.cpu)
    if not isinstance(spec, CPUSpec):
        raise SpecError(f"{card.name}: host.cpu: '{card.host.cpu}' is not a CPU")
    return spec
