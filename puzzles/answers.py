"""Students' files: finding them, reading scripts and notebooks, and marking them."""

import json
import linecache
import multiprocessing
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from xpusim.devices import InvalidArgument, NotFound
from xpusim.kernels.registry import REGISTRY
from xpusim.puzzles.catalogue import find, named_by
from xpusim.puzzles.checking import LOADING
from xpusim.puzzles.marking import RUNS, Attempt, mark, unfinished
from xpusim.puzzles.marks import Mark, Marks
from xpusim.puzzles.supervision import supervised
from xpusim.runner import scripts

# For one file of many, should it swallow the exception that ends an endless loop.
MOST_SECONDS = 300.0
_SUFFIXES = (".py", ".ipynb")
_PUZZLE_LINE = re.compile(
    r"^[ \t]*#[ \t]*puzzle[ \t]*:[ \t]*([\w-]+)", re.MULTILINE | re.IGNORECASE
)
_MAGIC = re.compile(r"^([ \t]*)(?:%%?[A-Za-z]|![A-Za-z]).*$", re.MULTILINE)


class AnswerFile(NamedTuple):
    path: Path
    puzzle: str


class Unmarkable(NamedTuple):
    """A file that was handed in with others, and cannot be read as an answer."""

    path: Path
    reason: str


class _NotAnAnswer(InvalidArgument):
    """A file that names no puzzle. In a folder, it may be a module that an answer imports."""


def find_answers(paths: Sequence[Path]) -> tuple[list[AnswerFile | Unmarkable], list[str]]:
    """The answers, and why each other script or notebook in a folder is not one."""
    found: dict[Path, AnswerFile | Unmarkable] = {}
    skipped = []
    for path in paths:
        for file in _files_in(path) if path.is_dir() else [path]:
            try:
                found[file.resolve()] = _identify(file)
            except (InvalidArgument, NotFound) as error:
                if not file.exists() or [file] == list(paths):
                    raise
                if isinstance(error, _NotAnAnswer) and file != path:
                    skipped.append(error.args[0])
                else:
                    found[file.resolve()] = Unmarkable(file, error.args[0])
    if not found:
        raise NotFound(
            f"No script or notebook in {', '.join(map(str, paths))} has a line `# puzzle: NAME`. "
            "`xpusim puzzles FOLDER` hands the puzzles out."
        )
    return list(found.values()), skipped


def mark_all(found: Sequence[AnswerFile | Unmarkable], seed: int) -> list[Attempt]:
    """A lone answer runs in this process, and so keeps its report."""
    mark_one = mark_file if len(found) == 1 else mark_apart
    return [
        mark_one(each, seed) if isinstance(each, AnswerFile) else _unmarked(each) for each in found
    ]


def mark_file(answer: AnswerFile, seed: int) -> Attempt:
    puzzle, file = find(answer.puzzle), str(answer.path)
    with REGISTRY.temporary(scripts.MODULE_PREFIX), ExitStack() as stack:
        token = LOADING.set(True)
        stack.callback(LOADING.reset, token)
        with supervised() as loading:
            module = stack.enter_context(_loaded(answer.path))
        if loading.error:
            return unfinished(puzzle, loading.complaint, seed, file, loading.printed)
        if not callable(function := getattr(module, puzzle.function, None)):
            missing = (
                f"The checker calls {puzzle.function}(ctx, ...), but there is no such function."
            )
            return unfinished(puzzle, missing, seed, file)
        return mark(puzzle, function, seed, file)


def mark_apart(answer: AnswerFile, seed: int) -> Attempt:
    """In a process of its own, so that one student's modules or crash cannot reach the next."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.Process(target=_send_marks, args=(answer, seed, sender), daemon=True)
    process.start()
    sender.close()
    try:
        if receiver.poll(MOST_SECONDS):
            return Attempt(receiver.recv())
        message = f"Your answer was still running after {MOST_SECONDS:g} s, and would not stop."
    except EOFError:
        message = "Your answer ended the Python process that ran it."
    finally:
        process.kill()
        process.join()
        receiver.close()
    return unfinished(find(answer.puzzle), message, seed, str(answer.path))


def _send_marks(answer: AnswerFile, seed: int, sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    sender.send(mark_file(answer, seed).marks)


def _unmarked(file: Unmarkable) -> Attempt:
    failure = Mark(name=RUNS, passed=False, message=file.reason)
    return Attempt(Marks(file=str(file.path), puzzle=None, solved=False, marks=[failure]))


def _files_in(folder: Path) -> Iterator[Path]:
    for file in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith((".", "__")) for part in file.relative_to(folder).parts)
        if file.suffix.lower() in _SUFFIXES and file.is_file() and not is_hidden:
            yield file


def _identify(path: Path) -> AnswerFile:
    if path.exists() and path.suffix.lower() not in _SUFFIXES:
        raise InvalidArgument(f"{path} is neither a script (.py) nor a notebook (.ipynb).")
    is_script = path.suffix.lower() == ".py"
    text = (
        _read(path).decode("utf-8-sig", "replace")
        if is_script
        else "\n".join(_cells(path).values())
    )
    named = named_by(path)
    if not (match := _PUZZLE_LINE.search(text)):
        if named:
            return AnswerFile(path, named)
        raise _NotAnAnswer(f"{path} has no line `# puzzle: NAME` to say what it answers.")
    try:
        stated = find(match[1]).name
    except NotFound as error:
        raise NotFound(f"{path}: {error.args[0]}") from None
    if named not in (None, stated):
        raise InvalidArgument(
            f"{path} is named for the puzzle {named}, but has the line `# puzzle: {stated}`. "
            "Change that line, or rename the file."
        )
    return AnswerFile(path, stated)


def _read(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise NotFound(f"Cannot read {path}: {error.strerror}.") from None
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InvalidArgument(f"{path} is saved as UTF-16; save it as UTF-8.")
    return content


def _cells(path: Path) -> dict[int, str]:
    """A notebook's code, by the cell's number from 1. IPython's own commands are left out."""
    content = _read(path)
    try:
        return {
            number: _MAGIC.sub(r"\1pass", "".join(cell["source"]))
            for number, cell in enumerate(json.loads(content)["cells"], 1)
            if cell["cell_type"] == "code"
        }
    except (ValueError, KeyError, TypeError):
        raise InvalidArgument(f"{path} is not a Jupyter notebook; save it again.") from None


@contextmanager
def _loaded(path: Path) -> Iterator[ModuleType]:
    if path.suffix.lower() == ".py":
        with scripts.loaded(path) as module:
            yield module
        return
    module = ModuleType(scripts.MODULE_PREFIX + path.stem)
    sys.modules[module.__name__] = module
    try:
        for number, source in _cells(path).items():
            name = f"{path}, cell {number}"
            linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
            exec(compile(source, name, "exec", dont_inherit=True), vars(module))
        yield module
    finally:
        del sys.modules[module.__name__]
