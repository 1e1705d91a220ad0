"""Libraries of attention kernels for GPUs: how each cuts up the work, and its fitted costs."""

from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

from xpusim.configs import libraries
from xpusim.configs.fields import Count, Section
from xpusim.configs.files import BUILTIN
from xpusim.configs.libraries import AUTOMATIC as AUTOMATIC

_DESIGNS = BUILTIN / "models" / "attention.toml"
ATTENTION_FIT_FILE = BUILTIN / "models" / "attention_fitted.toml"

Phase: TypeAlias = Literal["prefill", "decode"]


class KernelName(NamedTuple):
    """One of a library's kernels."""

    library: str
    """The library's name in attention.toml."""
    generation: str
    """The matrix instruction that it is written for."""
    phase: Phase
    """Whether it is for many queries, or for a few against a cache."""

    def groups(self) -> dict[str, str]:
        """The tables of coefficients that it shares, by how widely."""
        return {
            "all": "all",
            "generation": self.generation,
            "library": self.library,
            "kernel": " ".join(self),
        }


class KernelDesign(Section):
    """How a kernel cuts attention into blocks. Nothing here is fitted."""

    query_tiles: tuple[Count, ...]
    """The rows that a block may have. It takes the first that holds them all, or else the last."""
    key_tile: Count
    """The keys in one step, for heads of up to 128 channels; wider heads take fewer."""
    packs_groups: bool = True
    """Whether the heads that share their keys are rows of one block."""
    splitting: Literal["by_steps", "by_blocks"] = "by_blocks"
    """Keys are split to give each SM its share of the steps, or as far as the blocks fit a wave."""
    blocks_per_sm: Count = 1
    """The blocks for each SM that splitting aims at."""
    most_splits: Count = 128
    """The most parts that it splits the keys into."""
    skips_window: bool = True
    """Whether a block leaves out the keys before its window."""
    fp8_products: bool = False
    """Whether it multiplies an fp8 cache as it is, on a card that can, rather than widening it."""
    always_casts: bool = False
    """Whether it casts new tokens for an fp8 cache even when they come in fp8."""


class KernelCosts(NamedTuple):
    """A kernel's fitted coefficients. The defaults are where the fit starts. Shares stop at 1."""

    efficiency: Any = 0.75
    """The share of the peak rate that the two products reach; absorbs operand loads."""
    fp8_efficiency: Any = 0.8
    """A further share for products in fp8; absorbs transposing the values on chip."""
    softmax_ops: Any = 10.0
    """Lane operations for each score; absorbs the exponential, masking and rescaling."""
    exposed: Any = 0.4
    """The share of the shorter of a step's products and softmax that the longer does not hide."""
    widen_ops: Any = 6.0
    """Lane operations to widen one element of an fp8 cache; absorbs its extra trip on chip."""
    load_bytes_per_cycle: Any = 48.0
    """The rate at which one SM can fetch keys and values; absorbs latency and page tables."""
    block_cycles: Any = 1500.0
    """An SM's cycles to start and end a block; absorbs filling and draining its pipeline."""
    channel_cycles: Any = 5.0
    """A block's further cycles for each channel of keys and values; absorbs its first loads."""
    output_cycles: Any = 0.1
    """Further cycles for each element of a block's result; absorbs reading its queries."""
    straggle: Any = 0.5
    """The share of the longest block's excess over the mean that is left to run at the end."""
    read_recovery: Any = 0.4
    """The share of memory's usual loss that long reads avoid; absorbs not turning the bus round."""
    stall: Any = 0.5
    """As `launch.stall`, for this kernel; absorbs the depth of its prefetching."""
    combine_launches: Any = 1.5
    """The time to merge split keys' results, in launches; absorbs that kernel's latency."""
    paging_launches: Any = 2.0
    """A paged layer's fixed time, in launches; absorbs storing new tokens and planning blocks."""
    sequence_cycles: Any = 5.0
    """A paged layer's serial cycles for each sequence; absorbs the search for a block's work."""
    store_efficiency: Any = 0.7
    """The share of the bandwidth that storing new tokens reaches; absorbs scattering them."""
    cast_launches: Any = 2.5
    """The fixed time to cast new tokens to fp8, in launches; absorbs scaling them."""
    cast_efficiency: Any = 0.6
    """The share of the bandwidth that those casts reach; absorbs their arithmetic."""


def library_names() -> list[str]:
    return list(libraries.tables(_DESIGNS)["library"])


def check_library(name: str) -> None:
    libraries.check_name(_DESIGNS, "attention", name)


@cache
def kernel_name(library: str, compute_capability: float, phase: Phase) -> KernelName:
    check_library(library)
    generation = libraries.generation_of(_DESIGNS, compute_capability)
    chosen = generation["default"] if library == AUTOMATIC else library
    return KernelName(chosen, generation["name"], phase)


@cache
def kernel_design(name: KernelName) -> KernelDesign:
    values = libraries.design_values(_DESIGNS, name.library, name.phase, name.generation)
    return KernelDesign.model_validate(values)


@cache
def kernel_costs(name: KernelName) -> KernelCosts:
    keys = KernelCosts._fields
    return KernelCosts(*libraries.fitted_values(ATTENTION_FIT_FILE, name.groups(), keys))
