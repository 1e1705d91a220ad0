"""What a kernel's source says that its binary does not: its parameters' names, and its line."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from xpusim.frontends.cpp.paddle.twins import split_list

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)
_NAME = re.compile(r"[\w>][\s&*]+(\w+)(?:\s+UNUSED)?\s*(?:=.*)?$", re.DOTALL)


class Definition(NamedTuple):
    """The names after the context. `line` is None where the source does not define it itself."""

    names: list[str]
    line: int | None


def find_definition(source: Path, function: str, count: int, include: Path) -> Definition:
    """A macro may have made it, and then a header that the source includes has the names."""
    bare = function.partition("<")[0].rpartition(":")[2].strip()
    head = re.compile(rf"\b{re.escape(bare)}\s*\(([^;{{}}()]*)\)\s*([;{{])")
    for number, text in enumerate(_texts(source, include)):
        for match in sorted(head.finditer(text), key=lambda each: each[2] == ";"):
            found = [_NAME.search(each) for each in split_list(match[1])[1:]]
            if len(found) == count and any(found):
                names = [each[1] if each else f"argument{i}" for i, each in enumerate(found, 1)]
                line = text.count("\n", 0, match.start()) + 1
                return Definition(names, None if number else line)
    return Definition([f"argument{i + 1}" for i in range(count)], None)


def _texts(source: Path, include: Path) -> Iterator[str]:
    yield (text := _without_comments(source))
    for name in _INCLUDE.findall(text):
        yield _without_comments(source.parent / name) or _without_comments(include / name)


def _without_comments(file: Path) -> str:
    with suppress(OSError):
        text = file.read_text(errors="replace")
        return _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    return ""
