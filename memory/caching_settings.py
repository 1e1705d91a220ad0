"""The options of PyTorch's caching allocator, as `PYTORCH_CUDA_ALLOC_CONF` spells them."""

import re
from dataclasses import dataclass, replace
from math import inf

from xpusim.configs.errors import suggest
from xpusim.memory.errors import InvalidArgument, Unimplemented

MIB = 2**20
_OPTION = re.compile(r"([^:,]+):(\[[^\]]*\]|[^,]*)")
_MODELLED = (
    "expandable_segments",
    "max_split_size_mb",
    "max_non_split_rounding_mb",
    "large_segment_size_mb",
    "roundup_power2_divisions",
    "per_process_memory_fraction",
    "backend",
)
# These change when memory goes back to the driver, or concern pinned memory and CUDA graphs.
_IGNORED = ("garbage_collection_threshold", "release_lock_on_cudamalloc", "pinned_", "graph_")


@dataclass(frozen=True)
class CachingSettings:
    """Sizes are in bytes. `divisions` pairs the size below which each count applies with it."""

    expandable: bool = False
    max_split: float = inf
    max_rounding: int = 20 * MIB
    large_segment: int = 20 * MIB
    divisions: tuple[tuple[float, int], ...] = ()
    fraction: float = 1.0

    def updated(self, text: str) -> "CachingSettings":
        settings, text = self, "".join(text.split())
        if stray := _OPTION.sub("", text).strip(","):
            raise InvalidArgument(f"PYTORCH_CUDA_ALLOC_CONF: write '{stray}' as NAME:VALUE.")
        for name, value in _OPTION.findall(text):
            try:
                settings = settings._with(name, value)
            except (ValueError, KeyError) as error:
                if isinstance(error, InvalidArgument):
                    raise
                raise InvalidArgument(
                    f"PYTORCH_CUDA_ALLOC_CONF: '{value}' is no value for {name}; give a positive "
                    "number, or for a switch True or False."
                ) from None
        return settings

    def _with(self, name: str, value: str) -> "CachingSettings":
        match name:
            case "expandable_segments":
                return replace(self, expandable={"True": True, "False": False}[value])
            case "max_split_size_mb":
                return replace(self, max_split=_positive(value) * MIB)
            case "max_non_split_rounding_mb":
                return replace(self, max_rounding=_positive(value) * MIB)
            case "large_segment_size_mb":
                return replace(self, large_segment=max(10, _positive(value)) * MIB)
            case "per_process_memory_fraction":
                return replace(self, fraction=float(value))
            case "roundup_power2_divisions":
                return replace(self, divisions=_divisions(value))
            case "backend" if value != "native":
                raise Unimplemented(
                    f"The allocator backend {value} is not simulated; remove it from "
                    "PYTORCH_CUDA_ALLOC_CONF."
                )
        if name != "backend" and not name.startswith(_IGNORED):
            raise InvalidArgument(
                f"PYTORCH_CUDA_ALLOC_CONF has no option '{name}'. {suggest(name, _MODELLED)}"
            )
        return self


def _positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _divisions(text: str) -> tuple[tuple[float, int], ...]:
    """`4`, or `[256:1,512:2,>:4]`, in which a size in MiB stands for all below twice that."""
    if not text.startswith("["):
        return ((inf, int(text)),)
    pairs = (each.split(":") for each in text.strip("[]").split(","))
    return tuple((inf if size == ">" else 2 * int(size) * MIB, int(n)) for size, n in pairs)
