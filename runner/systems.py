"""The system that a job's options ask for."""

from collections.abc import Mapping
from pathlib import Path

from xpusim.configs import DeviceSpec, SpecError, SystemSpec, load_system
from xpusim.configs.files import flatten
from xpusim.configs.system_files import named_card, system_chain
from xpusim.runner.options import Options

# Overrides with this before their keys are the system's, and the rest are its card's.
_PREFIX = "system."
_OWN_KEYS = ("links", "nodes", "cards_per_node")


def card_overrides(options: Options) -> Mapping[str, object]:
    given = flatten(options.get("overrides") or {})
    for key in (key for key in given if key.partition(".")[0] in _OWN_KEYS):
        raise SpecError(f"override: {key}: belongs to the system; write it as {_PREFIX}{key}")
    return {key: value for key, value in given.items() if not key.startswith(_PREFIX)}


def _own_overrides(options: Options) -> dict[str, object]:
    given = flatten(options.get("overrides") or {})
    return {key[len(_PREFIX) :]: value for key, value in given.items() if key.startswith(_PREFIX)}


def is_described(options: Options) -> bool:
    """Whether they say more of it than how many cards it has."""
    return bool(options.get("system") or _own_overrides(options))


def card_of(options: Options) -> str | None:
    """The card that the system's file names, if there is one."""
    return named_card(system_chain(system)) if (system := options.get("system")) else None


def files_of(options: Options) -> list[Path]:
    return [file.path for file in system_chain(system)] if (system := options.get("system")) else []


def system_for(card: DeviceSpec, options: Options) -> SystemSpec | None:
    """None where they ask for one card alone."""
    cards = options.get("cards")
    if not is_described(options) and cards in (None, 1):
        return None
    return load_system(card, cards, system=options.get("system"), overrides=_own_overrides(options))
