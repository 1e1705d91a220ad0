"""Software stacks: the host time that each spends around an operator."""

import tomllib
from functools import cache

from pydantic import Field

from xpusim.configs.errors import SpecError, suggest
from xpusim.configs.fields import Duration, PositiveRate, Section
from xpusim.configs.files import BUILTIN
from xpusim.configs.fitted import fitted_tables


class CallCosts(Section):
    """Host time before an operator's first launch and after its last, which overlaps the device.

    `kernel` is how much longer the stack's own kernel is busy than the one that the spec models.
    """

    before: Duration = 0.0
    after: Duration = 0.0
    kernel: PositiveRate = 1.0


class Stack(Section):
    """With `driver`, each launch also costs the spec's `launch.issue`."""

    description: str
    driver: bool = False
    calls: dict[str, CallCosts] = Field(default_factory=dict)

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
