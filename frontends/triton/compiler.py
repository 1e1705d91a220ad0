"""What Triton's compiler says of a kernel: its IR, layouts, barriers, registers and spills.

The answers are kept beside the compiled kernel, in Triton's own cache.
"""

import re
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from triton import knobs
from triton._C.libtriton import ir, nvidia
from triton.backends.nvidia.compiler import CUDABackend
from triton.runtime.cache import get_cache_manager

from xpusim.frontends.triton.ir import Chain, Locations
from xpusim.frontends.triton.layouts import Layout, pointer_layout
from xpusim.memory.errors import Unimplemented

_FILE, _AMPERE = "xpusim-1.json", 80
_ACCESSES = (
    *("tt.load", "tt.store", "tt.atomic_rmw", "tt.atomic_cas"),
    *("tt.atomic_load", "tt.atomic_store", "tt.atomic_poll"),
)
_COPY, _BULK_COPY = "ttg.async_copy_global_to_local", "ttng.async_tma_copy_global_to_local"
_ALIAS = re.compile(r" loc\((#loc\d*)\)$")
_NAME = re.compile(r'\s*(?:%[^=]+ = )?"?([\w.]+)')
_DEBUG_LOCATION = re.compile(
    r"^!(\d+) = (?:distinct )?!DILocation\(line: (\d+)(?:, column: (\d+))?"
    r".*?(?:inlinedAt: !(\d+))?\)$",
    re.MULTILINE,
)
_GLOBAL_ACCESS = re.compile(r"\b(?:ld|st)\.[\w.:]*global[\w.:]*?(?:\.v(\d))?\.[bfsu](\d+)")
_SASS = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?(STL|LDL|BRA)(\S*)([^;]*);")


class Place(BaseModel):
    """What became of one expression of the source.

    `vector_bytes` is what a thread moves in one instruction. A load is issued `ahead` by some
    rounds of its loop. `exchanged_bytes` pass between threads, to change a tile's layout.
    """

    layout: Layout | None = None
    vector_bytes: int = 16
    ahead: int = 0
    barriers: int = 0
    exchanged_bytes: int = 0


class Answers(BaseModel):
    """A thread spills and reloads `spilled_once` bytes, and `spilled_in_loops` in each round."""

    ttir: str
    places: dict[str, Place] = {}
    registers: int = 0
    stack_bytes: int = 0
    spilled_once: int = 0
    spilled_in_loops: int = 0
    uses_tensor_cores: bool = True

    def place(self, chain: Chain) -> Place:
        return self.places.get(_key(chain)) or Place()


def ask(kernel: Any) -> Answers:
    """Of a CompiledKernel. One for a Kunlun card has only its IR."""
    if not kernel.kernel:
        return Answers(ttir=kernel.asm["ttir"])
    cache = get_cache_manager(kernel.hash)
    if path := cache.get_file(_FILE):
        return Answers.model_validate_json(Path(path).read_bytes())
    files = {name.rpartition(".")[2]: path for name, path in kernel.metadata_group.items()}
    answers = Answers(
        ttir=_portable_ttir(kernel, files),
        uses_tensor_cores=bool(re.search(r"\b(mma\.sync|wgmma\.|tcgen05\.mma)", kernel.asm["ptx"])),
    )
    _read_layouts(answers, kernel.asm["ttgir"])
    _read_instructions(answers, kernel.asm["llir"])
    _read_resources(answers, files["cubin"])
    cache.put(answers.model_dump_json().encode(), _FILE)
    return answers


def _portable_ttir(kernel: Any, files: dict[str, str]) -> str:
    """With tensor descriptors as masked pointers, as Triton has them on cards before Hopper."""
    context = ir.context()
    ir.load_dialects(context)
    nvidia.load_dialects(context)
    if "!tt.tensordesc" not in kernel.asm["ttir"]:
        return generic_text(ir.parse_mlir_module(files["ttir"], context), context)
    module = ir.parse_mlir_module(files["source"], context)
    module.context = context
    try:
        return generic_text(CUDABackend.make_ttir(module, {}, kernel.metadata, _AMPERE), context)
    except RuntimeError:
        raise Unimplemented(
            f"{kernel.name} uses a tensor descriptor in a way that only Hopper's copy engine can, "
            "such as for an atomic minimum of floats, and that is not simulated."
        ) from None


def generic_text(module: Any, context: Any) -> str:
    """MLIR prints a module that fails to verify in its generic form, which has one syntax."""
    module.set_attr("generic", ir.builder(context).get_int32_attr(0))
    return str(module.str())


def _key(chain: Any) -> str:
    return " ".join(f"{line}:{column}" for *_, line, column in chain)


def _read_layouts(answers: Answers, text: str) -> None:
    locations, copies = Locations(text), Counter[str]()
    for line in text.split("\n"):
        if not (name := _NAME.match(line)):
            continue
        key = _key(locations.chain(alias[1]) if (alias := _ALIAS.search(line)) else ())
        if name[1] in (*_ACCESSES, _COPY):
            answers.places.setdefault(key, Place()).layout = pointer_layout(line, text)
        if name[1] in (_COPY, _BULK_COPY):  # all but one fill the pipeline before the loop
            answers.places.setdefault(key, Place()).ahead = copies[key]
            copies[key] += 1
        if name[1] == "ttg.convert_layout" and (tile := re.search(r"<([\dx]+)x\D+(\d+)", line)):
            nbytes = -(-int(tile[2]) // 8)
            for size in tile[1].split("x"):
                nbytes *= int(size)
            answers.places.setdefault(key, Place()).exchanged_bytes = nbytes


def _read_instructions(answers: Answers, llir: str) -> None:
    """The barriers that the compiler has added, and the widths of its loads and stores."""
    locations = {number: rest for number, *rest in _DEBUG_LOCATION.findall(llir)}
    for line, number in re.findall(
        r"^(.*(?:nvvm\.bar|\.global).*), !dbg !(\d+)", llir, re.MULTILINE
    ):
        chain = []
        while number in locations:
            row, column, number = locations[number]
            chain.append((row, column or 0))
        place = answers.places.setdefault(_key(chain), Place())
        if "nvvm.barrier.cta" in line:
            place.barriers += 1
        elif access := _GLOBAL_ACCESS.search(line):
            place.vector_bytes = int(access[1] or 1) * int(access[2]) // 8


def _read_resources(answers: Answers, cubin: str) -> None:
    usage = re.search(r"REG:(\d+) STACK:(\d+)", _dump("-res-usage", cubin))
    assert usage
    answers.registers, answers.stack_bytes = int(usage[1]), int(usage[2])
    if not answers.stack_bytes:
        return
    moves, loops = dict[int, int](), list[range]()
    for at, name, width, operands in _SASS.findall(_dump("-sass", cubin)):
        if name != "BRA":
            bits = re.search(r"\d+", width)
            moves[int(at, 16)] = int(bits[0]) // 8 if bits else 4
        elif target := re.search(r"0x[0-9a-f]+", operands):
            loops.append(range(int(target[0], 16), int(at, 16)))
    inside = [sum(nbytes for at, nbytes in moves.items() if at in loop) for loop in loops]
    answers.spilled_in_loops = max(inside, default=0)
    answers.spilled_once = sum(
        n for at, n in moves.items() if not any(at in each for each in loops)
    )


def _dump(option: str, cubin: str) -> str:
    command = [knobs.nvidia.cuobjdump.path, option, cubin]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout
