"""The place of a virtual card among the processes of a distributed job."""

from typing import NamedTuple

from xpusim.configs import SystemSpec
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.origins import Site

_TORCHRUNS = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


class CollectiveCall(NamedTuple):
    """One rank's call on the group of these `ranks`. `operand` is the size and type it reduces."""

    name: str
    operand: str | None
    ranks: tuple[int, ...]
    site: Site | None

    def __str__(self) -> str:
        return f"{self.name}{f' of {self.operand}' if self.operand else ''} at {self.site}"


class Rank(NamedTuple):
    """The one process that is run. Unless it `is_chosen` by the user, it stands for all."""

    system: SystemSpec
    number: int = 0
    is_chosen: bool = False

    @classmethod
    def of(cls, system: SystemSpec, number: int | None) -> "Rank":
        if number is not None and not 0 <= number < system.cards:
            raise InvalidArgument(
                f"There is no rank {number:,}; with --cards {system.cards} the last is "
                f"{system.cards - 1}."
            )
        return cls(system, number or 0, number is not None)

    @property
    def local(self) -> int:
        """Its card's index in its node."""
        return self.number % self.system.cards_per_node

    @property
    def environment(self) -> dict[str, str]:
        """What torchrun sets. Nothing listens at the address."""
        system = self.system
        variables = {
            **dict.fromkeys(("RANK", "ROLE_RANK"), self.number),
            **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), system.cards),
            "LOCAL_RANK": self.local,
            "LOCAL_WORLD_SIZE": system.cards_per_node,
            "GROUP_RANK": self.number // system.cards_per_node,
            "GROUP_WORLD_SIZE": system.nodes,
            "ROLE_NAME": "default",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": 29500,
            "TORCHELASTIC_RUN_ID": "none",
            "TORCHELASTIC_RESTART_COUNT": 0,
            "TORCHELASTIC_MAX_RESTARTS": 0,
        }
        return {name: str(value) for name, value in variables.items()}


def needs_ranks(error: BaseException) -> InvalidArgument | None:
    """The cause of an error that ended a script which was started by itself, if that is it."""
    if isinstance(error, KeyError) and str(error).strip("'") in _TORCHRUNS:
        return InvalidArgument(
            f"The script reads {error}, which torchrun sets. Say how many cards it has, as in "
            "--cards 8, or give --rank 0 for one."
        )
    if type(error).__name__ == "ProcessRaisedException" and "NCCL" in str(error):
        return InvalidArgument(
            "The script starts a process for each card. Say how many cards it has, as in --cards "
            "8, or give --rank 0 for one."
        )
    return None
