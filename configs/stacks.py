"""Software stacks: the host time that each spends around an operator."""

import tomllib
from functools import cache
from typing import NamedTuple

from pydantic import Field

from xpusim.configs.errors import SpecError, suggest
from xpusim.configs.fields import Duration, Section
from xpusim.configs.files import BUILTIN
from xpusim.configs.fitted import fitted_tables


class OwnKernel(NamedTuple):
    """What a stack's own kernel costs beyond the one that the spec models."""

    element_cycles: float = 0.0
    """On a GPU, an SM's cycles for each element of a pass over memory; absorbs slower code."""
    repack_cycles: float = 0.0
    """On a CPU, cycles for each byte of weights that every call copies into the kernel's layout."""
    page_fault_cycles: float = 0.0
    """On a CPU, further cycles for each byte of a copy so large that its pages are newly mapped."""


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
    calls: dict[str, CallCosts] = Field(default_factory=dict)
    """Its coefficients by operator, with `other` for the rest."""

    def costs(self, operator: str | None) -> CallCosts:
        return self.calls.get(operator or "") or self.calls.get("other") or _FREE


_FREE = CallCosts.model_construct()


@cache
def _described() -> dict[str, dict[str, object]]:
    return tomllib.loads((BUILTIN / "models" / "stacks.toml").read_text(encoding="utf-8"))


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
