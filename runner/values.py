"""Turning the text of options into values."""

import ast
import re
from collections.abc import Iterable
from pathlib import Path

from xpusim.configs import numerals
from xpusim.configs.files import expand_home
from xpusim.memory.dtypes import as_dtype
from xpusim.memory.errors import InvalidArgument
from xpusim.runner.inputs import Shaped, Stored, open_npy, open_npz

_WHOLE = re.compile(r"[0-9](?:_?[0-9]){0,17}")
_TIMES = "x*\N{MULTIPLICATION SIGN}"
# To NumPy these are 8 bytes wide, so they are short for 8 bits only in an option.
_BYTE_TYPES = {"i8": "int8", "u8": "uint8"}


def pairs(option: str, texts: Iterable[str] | None) -> dict[str, str]:
    """`NAME=VALUE` options by name."""
    found: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise InvalidArgument(f"{option} takes NAME=VALUE, not '{text}'.")
        if found.setdefault(name, value) != value:
            raise InvalidArgument(f"{option} gives '{name}' two values; keep one.")
    return found


def names(texts: Iterable[str] | None) -> list[str]:
    """An option that can be repeated, or given a list with commas."""
    return [name.strip() for text in texts or () for name in text.split(",") if name.strip()]


def sizes(dims: dict[str, str]) -> dict[str, int]:
    for name, text in dims.items():
        if not _WHOLE.fullmatch(text):
            raise InvalidArgument(
                f"--dim {name}={text} needs one whole number with no thousands marks, as in "
                "batch=1024."
            )
    return {name: int(text) for name, text in dims.items()}


def share(option: str, text: str) -> float:
    """`5%` as 0.05."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?|\.[0-9]+)\s*(%?)", text.strip())
    if not match or (not match[2] and 0 < float(match[1]) < 1):
        raise InvalidArgument(f"{option} takes a percentage, such as 5% or 0.5%, not '{text}'.")
    return float(match[1]) / 100


def attribute(text: str) -> object:
    """A number, a list (`3,3`, `[3, 3]`, `3x3`), a truth value, or else the text itself."""
    if re.fullmatch(r"[-+\d.,\s()\[\]xe]+", text) and (
        number := numerals.doubtful_number(text, "x")
    ):
        raise InvalidArgument(f"In the attribute {text}, {numerals.ambiguity(number, '1,1024')}")
    if re.fullmatch(r"\d{1,18}(x\d{1,18})+", text):
        return [int(part) for part in text.split("x")]
    try:
        value = ast.literal_eval(text.title() if text.lower() in ("true", "false") else text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
    if numerals.is_grouped(text):
        return numerals.CommaGrouped(value)
    if numerals.is_point_grouped(text):
        return numerals.PointGrouped(value)
    return list(value) if isinstance(value, tuple) else value


def shape(name: str, text: str) -> Shaped:
    """`1x3x224x224[:float16]`; commas, spaces and brackets work too, and `[]` is a 0-d tensor."""
    dims, _, dtype = (part.strip() for part in text.lower().partition(":"))
    if number := numerals.doubtful_number(dims, _TIMES):
        raise InvalidArgument(f"In --shape {name}={text}, {numerals.ambiguity(number, '8x4096')}")
    dims = dims.removeprefix("torch.size").strip("[]() ,")
    # A no-break or a thin space is a thousands mark, so it parts nothing by itself.
    parts = re.split(rf"\s*[,{_TIMES}]\s*|[ \t]+", dims) if dims else []
    if not all(map(_WHOLE.fullmatch, parts)):
        raise InvalidArgument(
            f"--shape {name}={text} is not a shape such as 1x3x224x224:float16, in whole numbers "
            "with no thousands marks."
        )
    dtype = _BYTE_TYPES.get(dtype, dtype)
    return Shaped(tuple(map(int, parts)), as_dtype(dtype) if dtype else None)


def inputs(
    archives: Iterable[Path], files: dict[str, str], shapes: dict[str, str]
) -> dict[str, Shaped | Stored]:
    """Every input by name. One named by `--input` or `--shape` replaces an archive's."""
    found: dict[str, Shaped | Stored] = {}
    for archive in archives:
        arrays = open_npz(archive)
        for name in arrays.keys() & found.keys():
            raise InvalidArgument(f"'{name}' is in more than one --inputs file; keep one.")
        found |= arrays
    for name in files.keys() & shapes.keys():
        raise InvalidArgument(f"'{name}' is given by both --input and --shape; keep one.")
    found |= {name: open_npy(expand_home(file)) for name, file in files.items()}
    return found | {name: shape(name, text) for name, text in shapes.items()}


def overrides(
    settings: list[str] | None, host: str | None, cache: str | None, power_limit: str | None = None
) -> dict[str, str]:
    """The changes to a spec that --set, --host, --cache and --power-limit make."""
    named = {key: text.lower() for key, text in (("host.stack", host), ("cache", cache)) if text}
    named |= {} if power_limit is None else {"power": power_limit}
    return pairs("--set", settings) | named
