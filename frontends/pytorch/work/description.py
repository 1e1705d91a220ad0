"""What a description of an operator is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from torch import Tensor

from xpusim.sim.work import Work


class Traits(NamedTuple):
    """What a description may depend on besides the arguments: the card, and torch's settings."""

    is_gpu: bool
    capability: float
    # Whether its matrix engines have no floats, and so take them as 16-bit integers.
    multiplies_in_int16: bool
    matmul_tf32: bool = False
    convolution_tf32: bool = False


@dataclass(frozen=True)
class Call:
    """One call, on meta tensors. `name` lacks the underscore of an operator that works in place.

    `results` are the tensors that it returns or changes, and `inputs` those that it reads.
    """

    name: str
    arguments: Mapping[str, Any]
    inputs: Sequence[Tensor]
    results: Sequence[Tensor]
    returned: Any
    traits: Traits

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]


class Part(NamedTuple):
    """A tensor of which a kernel touches only this share, or with more than 1 some parts again."""

    tensor: Tensor
    coverage: float


Touched: TypeAlias = Tensor | Part | None


class Kernel(NamedTuple):
    """One launch of an operator.

    `family` is what the software stack's coefficients and the list of measured work know it by.
    Operands go by position, or by name where the work names them. `scratch_bytes` are allocated
    around the launch, and `workspace_bytes` likewise if there is room.
    """

    family: str
    work: Work
    reads: Sequence[Touched] | Mapping[str, Touched]
    writes: Sequence[Touched]
    suffix: str = ""
    scratch_bytes: int = 0
    workspace_bytes: int = 0
    uses_blas: bool = False
    assumed: bool = False


Description: TypeAlias = Callable[[Call], Sequence[Kernel]]
DESCRIPTIONS: dict[str, Description] = {}
_D = TypeVar("_D", bound=Description)


def describes(*names: str) -> Callable[[_D], _D]:
    def register(description: _D) -> _D:
        DESCRIPTIONS.update(dict.fromkeys(names, description))
        return description

    return register
