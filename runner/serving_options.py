"""The options of a language model's estimate, checked."""

import re
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import TypedDict

from xpusim.configs.errors import suggest
from xpusim.memory.errors import InvalidArgument

USUAL_CARD = "h100-sxm"
MAX_LENGTH, MAX_REQUESTS, MAX_STEP_TOKENS = 2**22, 200_000, 2**20


class ServingOptions(TypedDict, total=False):
    """Each is the option of `xpusim llm` of that name. `overrides` is `--set`."""

    cards: int | None
    system: str | Path | None
    pipeline_parallel: int | None
    expert_parallel: int | None
    precision: str | None
    kv_cache: str | None
    software: str | None
    step_tokens: int | None
    memory_share: float | None
    input_len: int | str | tuple[int, int] | None
    output_len: int | str | tuple[int, int] | None
    batch: int | None
    concurrency: int | None
    rate: float | None
    requests: int | None
    seed: int | None
    overrides: Mapping[str, object] | None
    max_ttft: str | None
    max_tpot: str | None
    max_latency: str | None


class Given:
    """Numbers may come as text, as they do from a sweep."""

    def __init__(self, options: Mapping[str, object]) -> None:
        known = ServingOptions.__annotations__
        for name in options.keys() - known.keys():
            raise InvalidArgument(
                f"A language model has no option '{name}'. {suggest(name, known)}"
            )
        self._values = {name: value for name, value in options.items() if value is not None}

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def text(self, name: str, default: str) -> str:
        return str(self._values.get(name, default))

    def count(self, name: str, default: int, most: int, least: int = 1) -> int:
        return _whole(name, self._values.get(name, default), least, most)

    def number(self, name: str, default: float, least: float, most: float) -> float:
        try:
            if least <= (value := float(self.text(name, str(default)))) <= most:
                return value
        except ValueError:
            pass
        raise InvalidArgument(
            f"{_flag(name)} is '{self._values[name]}'; give a number from {least:g} to {most:g}."
        )

    def lengths(self, name: str, default: int) -> tuple[int, int]:
        """One number, or a range as `512-2048`."""
        value = self._values.get(name, default)
        ends = re.split(r"(?<=\d)\s*(?:-|\.\.)", value) if isinstance(value, str) else value
        ends = ends if isinstance(ends, list | tuple) and 1 <= len(ends) <= 2 else [value]
        least, most = sorted(_whole(name, end, 1, MAX_LENGTH) for end in (ends[0], ends[-1]))
        return least, most


def _whole(name: str, value: object, least: int, most: int) -> int:
    text = str(value).strip()
    is_whole = isinstance(value, Integral | str) and re.fullmatch(r"[0-9]{1,18}", text)
    if not (is_whole and least <= int(text) <= most):
        raise InvalidArgument(
            f"{_flag(name)} is '{value}'; give a whole number from {least} to {most}, in digits."
        )
    return int(text)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
