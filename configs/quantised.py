"""Libraries of quantised products for GPUs: how each cuts up the work, and its fitted costs."""

from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

from xpusim.configs import libraries
from xpusim.configs.fields import Count, Section
from xpusim.configs.files import BUILTIN
from xpusim.configs.libraries import AUTOMATIC

_DESIGNS = BUILTIN / "models" / "quantised.toml"
QUANTISED_FIT_FILE = BUILTIN / "models" / "quantised_fitted.toml"

# `weights` are narrow and widened on chip. `blocks` are 8-bit operands with scales along k.
Scheme: TypeAlias = Literal["weights", "int8", "fp8", "blocks", "fp4"]


class ProductName(NamedTuple):
    """One of a library's kernels."""

    library: str
    """The library's name in quantised.toml."""
    generation: str
    """The matrix instruction that it is written for."""
    scheme: Scheme
    """How its operands are quantised."""
    profiled: bool = False
    """Whether its time includes the events that a layer profiler records round it."""

    def groups(self) -> dict[str, str]:
        """The tables of coefficients that it shares, by how widely."""
        return {
            "all": "all",
            "generation": self.generation,
            "library": self.library,
            "scheme": f"{self.library} {self.scheme}",
            "kernel": f"{self.library} {self.scheme} {self.generation}",
        }


class ProductDesign(Section):
    """How a kernel cuts a product into blocks. Nothing here is fitted."""

    tiles: tuple[tuple[Count, Count], ...]
    """The rows and columns that a block may have. It takes the fastest, but for `tile_rows`."""
    tile_rows: tuple[Count, ...] = ()
    """Where the rows alone choose the tile: the most that each but the last is used for."""
    splits: tuple[Count, ...] = (1,)
    """The ways in which it may split k."""
    order: Literal["groups", "columns", "shorter_side"] = "groups"
    """Blocks start in groups of rows, down whole columns, or along the output's shorter side."""
    vector_rows: int = 0
    """Up to this many rows, it also has a kernel that streams the weights past the CUDA cores."""
    packs_scales: bool = False
    """Whether every call first rewrites the blocks' scales as the tensor cores read them."""
    own_quantiser: bool = False
    """Whether it quantises activations with a kernel of its own, and not an ideal pass."""


class ProductCosts(NamedTuple):
    """A kernel's fitted coefficients. The defaults are where the fit starts. Shares stop at 1."""

    efficiency: Any = 0.85
    """The share of the peak rate that the main loop reaches; absorbs operand loads."""
    small_tile: Any = 0.15
    """As a spec's `small_tile`: the slowdown from loading more for each product."""
    widen_ops: Any = 1.5
    """Lane operations, not hidden by products, to widen one weight; absorbs scaling it."""
    rescale_ops: Any = 1.0
    """Lane operations on each sum for each block of k, where tensor cores cannot apply scales."""
    load_bytes_per_cycle: Any = 48.0
    """The rate at which one SM can fetch operands; absorbs the depth of its prefetching."""
    step_latency: Any = 2.0
    """The least time for a block's step of k, in the spec's `tensor_gemm.step_cycles`."""
    prologue_cycles: Any = 9.0
    """Cycles to start and end a wave of blocks, for each term of `tensor_gemm.prologue`."""
    output_cycles: Any = 0.15
    """An SM's cycles to scale and store each result."""
    long_draw: Any = 0.5
    """What a long product of narrow floats adds to its energy, in `energy.matrix_cycle`."""
    draw_onset: Any = 0.003
    """The seconds of a product that adds half of that; absorbs a slow power controller."""
    profiled_draw: Any = 0.5
    """Joules over `energy.matrix_cycle` under a profiler; absorbs a limit with no time to act."""
    drift_steps: Any = 15000.0
    """The steps of k after which blocks have drifted half as far as they will."""
    drift: Any = 0.25
    """The bus time that shared fetches take when blocks fall out of step, as a share of them."""
    read_recovery: Any = 0.4
    """The share of memory's usual loss that long reads avoid; absorbs not turning the bus round."""
    stall: Any = 0.3
    """As `launch.stall`, for this kernel."""
    launches: Any = 1.0
    """Its fixed time, in launches; absorbs descriptors, barriers and clusters."""
    combine_launches: Any = 1.0
    """The time to add up a split k's parts, in launches; absorbs clearing their locks."""
    vector_ops: Any = 1.0
    """Lane operations for each weight and row in the kernel for a few rows."""
    packing_launches: Any = 4.0
    """The fixed time to rewrite scales, in launches."""
    packing_cycles: Any = 1.0
    """An SM's cycles to rewrite one row's scale for one block."""
    profiler_launches: Any = 1.5
    """The time that a layer profiler's events add, in launches; absorbs cold instruction caches."""
    quantise_launches: Any = 0.8
    """The fixed time of its own kernel that quantises, in launches."""
    quantise_cycles: Any = 0.15
    """An SM's cycles for each element that its own kernel quantises."""
    quantise_row_cycles: Any = 0.4
    """Cycles for each element of a row that one block of that kernel walks alone."""


def library_names() -> list[str]:
    return list(libraries.tables(_DESIGNS)["library"])


def check_library(name: str) -> None:
    libraries.check_name(_DESIGNS, "quantised", name)


@cache
def product_name(library: str, compute_capability: float, scheme: Scheme) -> ProductName:
    check_library(library)
    stated = libraries.tables(_DESIGNS)
    chosen = stated["default"][scheme] if library == AUTOMATIC else library
    table = stated["library"][chosen]
    generation = libraries.generation_of(_DESIGNS, compute_capability)["name"]
    return ProductName(table.get("like", chosen), generation, scheme, table.get("profiled", False))


@cache
def product_design(name: ProductName) -> ProductDesign:
    values = libraries.design_values(_DESIGNS, name.library, name.scheme, name.generation)
    return ProductDesign.model_validate(values)


@cache
def product_costs(name: ProductName) -> ProductCosts:
    keys = ProductCosts._fields
    return ProductCosts(*libraries.fitted_values(QUANTISED_FIT_FILE, name.groups(), keys))
