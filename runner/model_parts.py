"""The part of a model that a job asks for, and what an estimate is to assume of it."""

import sys
from collections.abc import Iterable
from math import isfinite

from xpusim.devices import InvalidArgument
from xpusim.models.files import ModelFile
from xpusim.runner.options import Options


def part_of(name: str, file: ModelFile, options: Options, values: bool) -> ModelFile:
    """Every operator in it that is not supported is refused here, at once."""
    starts, ends = _names(options.get("cut_from", ())), _names(options.get("cut_to", ()))
    skips = options.get("skip_unknown", False)
    for flag, given in (("--skip-unknown", skips), ("--assume", options.get("assume"))):
        if given and values:
            raise InvalidArgument(f"{flag} goes only with `estimate`: a run follows its data.")
    reader = sys.modules.get("xpusim.models.onnx.reader")  # onnx is slow to import
    if reader and isinstance(file, reader.OnnxFile):
        part: ModelFile = file.part(starts, ends, skips)
        return part
    if starts or ends or skips:
        raise InvalidArgument(
            f"--cut-from, --cut-to and --skip-unknown go only with ONNX, and not {name}."
        )
    return file


def assumed(options: Options) -> tuple[tuple[str, float], ...]:
    numbers = []
    for name, given in options.get("assume", {}).items():
        try:
            number = float({"true": 1, "false": 0}.get(str(given).lower(), given))
        except (TypeError, ValueError):
            number = float("nan")
        if not isfinite(number):
            raise InvalidArgument(f"--assume {name}={given} needs one number, or true or false.")
        numbers.append((name, number))
    return tuple(numbers)


def _names(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)
