"""Which thread holds which element of a tile, from the layouts in the text of Triton's GPU IR."""

import json
import re
from math import prod
from typing import Any

from pydantic import BaseModel

_POINTERS = re.compile(r"tensor<([\dx]+)x!tt\.ptr<[^>]*>, ((?:#ttg\.slice<\{[^#]*)*)(#\w+)")


class Layout(BaseModel):
    """Each bit of a register's, a lane's and a warp's number has a basis.

    An element's position in the tile, row by row, is the exclusive or of the bases of the bits that
    are set. A basis of 0 means that both halves hold the same elements.
    """

    registers: list[int]
    lanes: list[int]
    warps: list[int]


def pointer_layout(line: str, module: str) -> Layout | None:
    """That of the tile of pointers on this line. None for a scalar, or a product's own layout."""
    if not (tile := _POINTERS.search(line)):
        return None
    shape = [int(size) for size in tile[1].split("x")]
    for axis in re.findall(r"dim = (\d+)", tile[2]):  # a slice is its parent, one element thick
        shape.insert(int(axis), 1)
    alias = re.search(rf"^{tile[3]} = #ttg\.(blocked|linear)<(.*)>$", module, re.MULTILINE)
    if not alias:
        return None
    fields = json.loads(re.sub(r"(\w+) =", r'"\1":', alias[2]))
    bases = _blocked(fields, shape) if alias[1] == "blocked" else _linear(fields)

    def position(basis: list[int]) -> int:
        parts = zip(basis, shape, strict=True)
        return sum(at % size * prod(shape[axis + 1 :]) for axis, (at, size) in enumerate(parts))

    registers, lanes, warps = ([position(basis) for basis in each] for each in bases)
    return Layout(registers=list(filter(None, registers)), lanes=lanes, warps=warps)


def _linear(fields: dict[str, Any]) -> list[list[list[int]]]:
    return [fields["register"], fields["lane"], fields["warp"]]


def _blocked(fields: dict[str, Any], shape: list[int]) -> list[list[list[int]]]:
    """A thread's block, a warp's threads and the warps, and then registers for all that is left."""
    covered = [1] * len(shape)

    def doubled(axis: int) -> list[int]:
        covered[axis] *= 2
        return [covered[axis] // 2 * (each == axis) for each in range(len(shape))]

    def level(counts: list[int]) -> list[list[int]]:
        order = fields["order"]
        return [doubled(axis) for axis in order for _ in range(counts[axis].bit_length() - 1)]

    bases = [level(fields[name]) for name in ("sizePerThread", "threadsPerWarp", "warpsPerCTA")]
    bases[0] += level([size // done for size, done in zip(shape, covered, strict=True)])
    return bases
