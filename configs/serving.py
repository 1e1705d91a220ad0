"""Serving software: how each batches requests, which kernels it calls, and its fitted times."""

from functools import cache
from typing import NamedTuple

from xpusim.configs.errors import SpecError, suggest
from xpusim.configs.fields import Fraction, Section, Size
from xpusim.configs.files import BUILTIN
from xpusim.configs.libraries import fitted_values, tables

DEFAULT_SOFTWARE = "vllm"
_DESIGNS = BUILTIN / "models" / "serving.toml"
FITTED_FILE = BUILTIN / "models" / "serving_fitted.toml"


class ServingCosts(NamedTuple):
    """Fitted to whole runs, so each also absorbs errors that its name does not describe."""

    products: float = 1.0
    """The factor on the busy time of linear layers."""
    experts: float = 1.0
    """The same for experts; absorbs uneven routing."""
    prefill_attention: float = 1.0
    """The same for attention over prompts."""
    decode_attention: float = 1.0
    """The same for attention in decoding."""
    passes: float = 1.0
    """The same for norms, activations and sampling; absorbs fusion."""
    collectives: float = 1.0
    """The same for collectives."""
    launch: float = 1.0
    """The factor on each launch's fixed time; absorbs fusion, and kernels that start early."""
    collective_launch: float = 1.0
    """The same for collectives."""
    step_us: float = 0.0
    """The host's time for each step, which the cards wait for."""
    sequence_us: float = 0.0
    """The same for each sequence in a step."""
    prompt_us: float = 0.0
    """The same for each prompt in a step."""
    operator_us: float = 0.0
    """The host's time to issue a launch, beside the cards, in a step that is no captured graph."""
    workers_us: float = 0.0
    """The least time for a step on several cards, which their processes take to keep in step."""
    request_us: float = 0.0
    """The time that a request spends outside the engine before its first token is seen."""


class Software(Section):
    name: str
    description: str
    step_tokens: int
    """The most tokens in a step."""
    sequences: int
    """The most sequences that run at once."""
    splits_prompts: bool
    """Whether a prompt may span several steps."""
    mixes_phases: bool
    """Whether prompts share a step with decoding, which otherwise waits for them."""
    reserves_answers: bool
    """Whether a request waits until its whole answer has room, and so is never evicted."""
    page_tokens: int
    memory_share: Fraction
    """The share of a card's memory that it takes."""
    runtime: Size
    """The part of that which goes to the driver, to libraries and to captured graphs."""
    quantised_library: str
    collective_library: str
    era: str
    """Servers of one time have much the same kernels and host loop."""
    is_fitted: bool

    def groups(self, architecture: str) -> dict[str, str]:
        """Those that share its fitted factors on a kind of card, the widest first."""
        groups = {"all": "software", "architecture": architecture.lower(), "era": self.era}
        return groups | {"project": self.name.partition("-")[0], "software": self.name}

    def costs(self, architecture: str) -> ServingCosts:
        if not self.is_fitted:
            return ServingCosts()
        values = fitted_values(FITTED_FILE, self.groups(architecture), ServingCosts._fields)
        return ServingCosts(*values)


class Scored(NamedTuple):
    """Runs that were measured, and the least and the most of each of their sizes."""

    device: str
    software: str
    mode: str
    precision: str
    has_experts: bool
    cards: list[int]
    at_once: list[int]
    input_len: list[int]
    output_len: list[int]
    parameters: list[int]


def scored_runs() -> list[Scored]:
    return [Scored(**each) for each in tables(FITTED_FILE)["scored"]["runs"]]


def scored_intervals(basis: str) -> dict[str, list[float]]:
    """For `ttft`, `tpot` and `latency`, the central 90% of held-out runs over their estimates."""
    intervals: dict[str, list[float]] = tables(FITTED_FILE)[basis]
    return intervals


def software_names() -> list[str]:
    return list(tables(_DESIGNS)["software"])


@cache
def load_software(name: str) -> Software:
    designs, name = tables(_DESIGNS), name.strip().lower()
    name = designs["aliases"].get(name, name)
    if name not in designs["software"]:
        raise SpecError(f"unknown serving software '{name}'. {suggest(name, software_names())}")
    return Software.model_validate(designs["usual"] | designs["software"][name] | {"name": name})
