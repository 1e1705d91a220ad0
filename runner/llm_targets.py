"""Telling a language model from the other targets, some of which are JSON files or folders too."""

from contextlib import suppress
from pathlib import Path

from xpusim.configs.files import expand_home

_SNIFFED_BYTES = 2**20


def llm_config(target: str) -> Path | None:
    """The Hugging Face config that a target is, or holds."""
    with suppress(OSError, ValueError):
        path = expand_home(target)
        if target and path.is_dir() and not any(path.glob("*.pdiparams")):
            path /= "config.json"
        if path.suffix.lower() == ".json" and path.is_file():
            with path.open("rb") as file:
                if path.name == "config.json" or b'"model_type"' in file.read(_SNIFFED_BYTES):
                    return path
    return None


def llm_files(target: str) -> list[Path]:
    """All that is read for it, the config first; none for another kind of target."""
    if not (config := llm_config(target)):
        return []
    from xpusim.models.llm.catalogue import config_files

    return config_files(config)


def is_builtin_llm(target: str) -> bool:
    from xpusim.models.llm.catalogue import builtin_name

    return builtin_name(target) is not None and not expand_home(target).exists()


def is_llm(target: str) -> bool:
    return is_builtin_llm(target) or llm_config(target) is not None
