"""The libraries that run collectives, and the fitted figures of their kernels."""

import tomllib
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from xpusim.configs.errors import SpecError, suggest
from xpusim.configs.files import BUILTIN

FITTED_FILE = BUILTIN / "models" / "collectives.toml"
# `sglang` has its own all-reduce for small messages, and leaves the rest to NCCL.
LIBRARIES = ("auto", "nccl", "bkcl", "sglang")


class Tuning(NamedTuple):
    """Times are in microseconds. A `hops` scales a link's latency; a `share`, NVLink's rate."""

    # Starting the library's kernel, and seeing it end.
    startup_us: float
    # One hop over each kind of link, and the share of its peak that a large message gets.
    nvlink_us: float
    nvlink_efficiency: float
    xpulink_us: float
    xpulink_efficiency: float
    pcie_us: float
    pcie_efficiency: float
    network_us: float
    network_efficiency: float
    # The protocols: LL sends a flag with each word, LL128 one with each line, and Simple fences.
    # The last two take time to set up, and add time to each hop.
    ll_share: float
    ll128_setup_us: float
    ll128_step_us: float
    ll128_share: float
    simple_setup_us: float
    simple_step_us: float
    # The share of its memory's peak rate at which a card copies its own chunk.
    own_chunk_share: float
    # Sends straight to each peer: the hops of a small and of a large one, and each further peer's.
    direct_ll_hops: float
    direct_ll_share: float
    direct_hops: float
    direct_peer_hops: float
    # An all-reduce that the switch adds up.
    switch_hops: float
    switch_share: float
    # A server's own all-reduce, which reads its peers' memory once or twice.
    one_shot_us: float
    two_shot_us: float
    shot_bytes_per_cycle: float


@cache
def fitted_tables() -> dict[str, Any]:
    return tomllib.loads(FITTED_FILE.read_text(encoding="utf-8"))


def tuning_from(tables: Mapping[str, Any], architecture: str) -> Tuning:
    return Tuning(**tables["all"] | tables.get("architecture", {}).get(architecture, {}))


@cache
def tuning_for(architecture: str) -> Tuning:
    return tuning_from(fitted_tables(), architecture)


def check_library(name: str) -> str:
    if (known := str(name).strip().lower()) not in LIBRARIES:
        raise SpecError(f"unknown library of collectives '{name}'. {suggest(known, LIBRARIES)}")
    return known
