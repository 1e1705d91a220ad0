"""Software stacks: the host time that each spends around an operator."""

import tomllib
from functools import cache
from typing import NamedTuple

from pydantic import Field

from xpusim.configs.accuracy import Interval
from xpusim.configs.errors import SpecError, suggest
from xpusim.configs.fields import Duration, Section
from xpusim.configs.files import BUILTIN
from xpusim.configs.fitted import fitted_tables

STEP_FIT_FILE = BUILTIN / "models" / "pytorch.toml"


class OwnKernel(NamedTuple):
    """What a stack's own kernel costs beyond the one that the spec models."""

    element_cycles: float = 0.0
    """On a GPU, an SM's cycles for each element of a pass over memory; absorbs slower code."""
    repack_cycles: float = 0.0
    """On a CPU, cycles for each byte of weights that every call copies into the kernel's layout."""
    page_fault_cycles: float = 0.0
    """On a CPU, further cycles for each byte of a copy so large that its pages are newly mapped."""
    operation_cycles: float = 0.0
    """On a GPU, an SM's cycles for each lane operation of a pass; absorbs its loads and indices."""
    row_cycles: float = 0.0
    """On a GPU, an SM's cycles for each row that takes a block; absorbs its barriers."""
    main_loop_excess: float = 0.0
    """On a GPU, the share by which a product's main loop is slower than the library's best."""
    warpgroup_excess: float = 0.0
    """From compute capability 9, a further share, for making poor use of warpgroup instructions."""


class CallCosts(Section):
    """A software stack's fitted coefficients for one operator."""

    before: Duration = 0.0
    """The host's seconds before the first launch; absorbs dispatch and the timer's own cost."""
    after: Duration = 0.0
    """The host's seconds after the last launch, beside the device; absorbs the return path."""
    kernel: OwnKernel = OwnKernel()


class Stack(Section):
    """The software that calls a device."""

    description: str
    """Which software it is, and how it was timed."""
    driver: bool = False
    """Whether each launch also costs `launch.issue`."""
    queue_depth: int | None = None
    """The most launches that the host may be ahead of the device, if that is modelled."""
    own_kernels: tuple[str, ...] = ()
    """The operators for which it has a kernel unlike the library's."""
    step_interval: Interval | None = None
    """The interval of held-out errors on whole steps on GPUs, if it was fitted to those."""
    step_kernels: frozenset[str] = frozenset()
    """The operators that took a noticeable part of those steps."""
    calls: dict[str, CallCosts] = Field(default_factory=dict)
    """Its coefficients by operator, with `other` for the rest."""

    def costs(self, operator: str | None) -> CallCosts:
        return self.calls.get(operator or "") or self.calls.get("other") or _FREE


_FREE = CallCosts.model_construct()


@cache
def _described() -> dict[str, dict[str, object]]:
    stated, fitted = (
        tomllib.loads(path.read_text(encoding="utf-8"))
        for path in (BUILTIN / "models" / "stacks.toml", STEP_FIT_FILE)
    )
    found = {name: values | fitted.get(name, {}) for name, values in stated.items()}
    for name, own in found.items():
        if base := found.get(own.pop("extends", None)):
            calls = {key: base["calls"].get(key, {}) | each for key, each in own["calls"].items()}
            found[name] = base | own | {"calls": base["calls"] | calls}
    return found


def stack_names() -> list[str]:
    return list(_described())


@cache
def load_stack(name: str) -> Stack:
    if name not in _described():
        raise SpecError(f"unknown software stack '{name}'. {suggest(name, stack_names())}")
    calls = (
        {} if _described()[name].get("driver") else fitted_tables().get("stack", {}).get(name, {})
    )
    return Stack.model_validate({"calls": calls} | _described()[name])
