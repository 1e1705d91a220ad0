"""From the frames of a program's stack to the lines of its source, by way of `addr2line`."""

import linecache
import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

from xpusim.frontends.cpp.toolchain import find_tool
from xpusim.memory.origins import CallSite, caller_text

# Code that lies under these is not the user's.
_SYSTEM = re.compile(r"/(usr/)?(lib|lib64|include)/|.*/(site-packages|include/c\+\+|lib-dynload)/")
_PYTHON = re.compile(r"/(lib)?python[\d.]*(\.so[\d.]*)?$")
_PLACE = re.compile(r"(?P<file>.+):(?P<line>[1-9]\d*)( \(discriminator \d+\))?")
_BY_ADDRESS = re.compile(r"\bxpu_(?:malloc|stream_create)\s*\([^&;]*&\s*(?:\w+(?:\.|->))*(\w+)")
_ASSIGNED = re.compile(r"(\w+)(?:\[[^]]*\])?\s*=(?!=)")
_CALL_ALONE = re.compile(r"(?:\w*::)*(\w+)\s*(?:<[^;()]*>)?\s*\([^;|&?]*(?:&\w[^;|&?]*)*(?:\);|,)")
_POINTER_DECLARED = re.compile(r"(?:\*|\bauto)\s*(?:const\s+)?(\w+)\s*=(?!=)")


class Frame(NamedTuple):
    """A line of the user's C++, and the function that it is in."""

    file: str
    line: int
    function: str


class Symbolizer:
    """It keeps an `addr2line` running for each module. `libraries` hold headers to leave out."""

    def __init__(self, libraries: Iterable[Path]) -> None:
        self._libraries = tuple(f"{os.path.realpath(each)}/" for each in libraries)
        self._tools: dict[str, subprocess.Popen[str]] = {}
        self._known: dict[tuple[str, int], list[Frame]] = {}
        self._running = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def site(self, places: Iterable[tuple[str, int]]) -> CallSite | None:
        """The user's innermost line in a stack of (module, offset) pairs, with its callers."""
        frames = [frame for place in places for frame in self._frames(*place)]
        if not frames:
            return None
        callers = [caller_text(each.file, each.line, each.function) for each in frames[1:]]
        site = CallSite(frames[0].file, frames[0].line, callers)
        site.variable, site.discards = _variable(frames), _discarded(frames[0])
        return site

    def _frames(self, module: str, offset: int) -> list[Frame]:
        """Several, where calls were inlined."""
        if not module or _SYSTEM.match(module) or _PYTHON.search(module):
            return []
        if (module, offset) not in self._known:
            self._known[module, offset] = self._look_up(module, offset)
        return self._known[module, offset]

    def _look_up(self, module: str, offset: int) -> list[Frame]:
        if module not in self._tools:
            command = [find_tool("addr2line", "binutils"), "-e", module, "-afiC"]
            pipe = subprocess.PIPE
            self._tools[module] = self._running.enter_context(
                subprocess.Popen(
                    command,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=subprocess.DEVNULL,
                    errors="surrogateescape",
                    start_new_session=True,  # it must outlast a Ctrl-C
                )
            )
        tool, frames = self._tools[module], []
        if not (tool.stdin and tool.stdout):
            return []
        try:
            # The answer for address 0 marks the end of the one that is wanted.
            os.write(tool.stdin.fileno(), f"{offset:#x}\n0\n".encode())
        except BrokenPipeError:  # the module's file has gone
            return []
        tool.stdout.readline()
        while (function := tool.stdout.readline()) and not function.startswith("0x"):
            if place := _PLACE.fullmatch(tool.stdout.readline().rstrip("\n")):
                file, name = os.path.normpath(place["file"]), _bare_name(function)
                in_library = os.path.realpath(file).startswith(self._libraries)
                # addr2line may put a template of the standard library in the file that uses it.
                if not (in_library or _SYSTEM.match(file) or name.startswith("std::")):
                    frames.append(Frame(shown_path(file), int(place["line"]), name))
        tool.stdout.readline()
        tool.stdout.readline()
        return frames


def shown_path(file: str | Path) -> str:
    """A source's path as findings give it: from the working folder, if it lies under that."""
    return os.path.normpath(file).removeprefix(f"{Path.cwd()}/")


def _bare_name(signature: str) -> str:
    """A function's name, without its types."""
    name = signature.strip().replace("(anonymous namespace)::", "")
    while (shorter := re.sub(r"<[^<>]*>", "", name)) != name:
        name = shorter
    return "a lambda" if "{lambda" in name else name.partition("(")[0].rpartition(" ")[2]


def _variable(frames: Sequence[Frame]) -> str | None:
    """The name that the source gives to what a call makes, after any helpers that return it."""
    text = _statement(frames[0])
    names = _BY_ADDRESS.findall(text) or _ASSIGNED.findall(text)
    for frame in frames[1:]:
        text = _statement(frame)
        if declared := _POINTER_DECLARED.findall(text):
            names = declared
        elif not text.lstrip().startswith("return"):
            break
    return str(names[0]) if len(set(names)) == 1 else None


def _discarded(frame: Frame) -> str | None:
    """The function that a line calls as a whole statement, unless it has other statements."""
    lines = (linecache.getline(frame.file, n).partition("//")[0] for n in range(frame.line, 0, -1))
    text = next(lines)
    before = next((each for each in map(str.strip, lines) if each), "")
    match = _CALL_ALONE.fullmatch(text.strip())
    return match[1] if match and before.endswith((";", "{", "}")) else None


def _statement(frame: Frame) -> str:
    linecache.checkcache(frame.file)
    before, text = (linecache.getline(frame.file, frame.line - back) for back in (1, 0))
    return (before * before.rstrip().endswith(("=", "(")) + text).partition("//")[0]
