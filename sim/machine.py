"""The machine that a spec describes, which all specs that cost alike share."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from xpusim.configs.accuracy import Accuracy
from xpusim.configs.fields import Section
from xpusim.configs.specs import DeviceSpec, Host
from xpusim.sim.costs.hardware import Machine
from xpusim.sim.costs.kinds import BUILDERS

__all__ = ["Machine", "Same", "describe"]

# The parts of a spec that no launch's cost depends on, as a machine's spec holds them.
_BLANK: dict[str, Any] = {
    **dict.fromkeys(("name", "description", "architecture"), ""),
    "cache": "cold",
    "host": Host.model_construct(),
    "accuracy": Accuracy.model_construct(),
    "origins": {},
}


def describe(spec: DeviceSpec, prefix: str = "") -> Machine:
    """The machine for a spec. A card's host takes a prefix, to keep its names apart.

    Specs that are equal in all that bears on a launch's cost share one machine, and so its
    remembered costs. The machine's own `spec` is blank in the rest, which callers read elsewhere.
    """
    return _machine_of(Same(spec), prefix)


class Same:
    """A spec by identity, which is far quicker to compare than its values."""

    def __init__(self, spec: DeviceSpec) -> None:
        self.spec = spec

    def __hash__(self) -> int:
        return id(self.spec)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.spec is self.spec


_machines: WeakValueDictionary[Hashable, Machine] = WeakValueDictionary()


@lru_cache(maxsize=64)
def _machine_of(same: Same, prefix: str) -> Machine:
    spec = same.spec
    values = {name: getattr(spec, name) for name in type(spec).model_fields if name not in _BLANK}
    # Capacities decide where operands lie, which a launch is told. Only having no L3 at all shows
    # in a cost, since partial results must then meet in global memory.
    for name in values.keys() & {"gm", "l3"}:
        values[name] = values[name].model_copy(update={"size": min(1, values[name].size)})
    key = prefix, _hashable(values)
    if (machine := _machines.get(key)) is None:
        plain = type(spec).model_construct(**values, **_BLANK)
        machine = _machines[key] = BUILDERS[spec.kind](plain, prefix)
    return machine


def _hashable(values: Mapping[str, object]) -> Hashable:
    return tuple([_hashable(vars(v)) if isinstance(v, Section) else v for v in values.values()])
