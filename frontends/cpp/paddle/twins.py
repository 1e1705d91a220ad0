"""CPU twins: definitions, on Paddle's CPU kernels, of the XPU kernels that nothing defines."""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from xpusim.frontends.cpp.toolchain import find_tool

_XPU, _CPU = "10XPUContext", "10CPUContext"
_CONTEXT = "phi::XPUContext const&"
_FUNCTION = re.compile(r"(?P<returns>void )?(?P<name>phi::[^()]*(?:\(\))?)\((?P<parameters>.*)\)")
_TENSORS = r"(phi::(DenseTensor|SelectedRows|TensorBase)( const)?\*)"
# Any other pointer may be to the card's memory, of a size that cannot be known.
_MIRRORED = re.compile(rf"{_TENSORS}|std::vector<phi::DenseTensor\*, [^*]*\*> >\*")


def symbols(file: Path, *options: str) -> dict[str, str]:
    """The symbols that `nm` lists with these options, each with its spelling in C++."""
    mangled, plain = (_listed(file, *options, *more) for more in ((), ("--demangle",)))
    return dict(zip(mangled, plain, strict=True))


def twins_source(missing: dict[str, str], library: Path) -> str:
    """C++ that defines the missing kernels by their counterparts for the CPU in the library."""
    wanted = {symbol: spelling for symbol, spelling in missing.items() if _XPU in symbol}
    exported = set(_listed(library, "--dynamic", "--defined-only")) if wanted else set()
    twins = [
        _twin(number, symbol, spelling, symbol.replace(_XPU, _CPU) in exported)
        for number, (symbol, spelling) in enumerate(sorted(wanted.items()))
    ]
    return '#include "xpusim/bridge/arguments.h"\n' + "".join(twins) if any(twins) else ""


def split_list(text: str) -> list[str]:
    """The items between the commas that no bracket encloses."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "<([{") - (character in ">)]}")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [each.strip() for each in items]


def _listed(file: Path, *options: str) -> Iterable[str]:
    command = [find_tool("nm", "binutils"), "--no-sort", *options, str(file)]
    listing = subprocess.run(command, capture_output=True, errors="replace", check=True).stdout
    return re.findall(r"^[0-9a-f ]+ \S (.*)", listing, re.MULTILINE)


def _twin(number: int, symbol: str, spelling: str, has_counterpart: bool) -> str:
    match = _FUNCTION.fullmatch(spelling.removesuffix(" const"))
    is_functor = bool(match and match["name"].endswith("::operator()"))
    if not match or not (match["returns"] or is_functor):
        return ""
    context, *types = split_list(match["parameters"])
    name = re.sub(r"phi::(dtype::)?|::operator\(\)", "", match["name"])
    name = re.sub(r", XPUContext|XPUContext, |<XPUContext>", "", name)
    has_pointers = any("*" in _MIRRORED.sub("", each) for each in types)
    if context != _CONTEXT or has_pointers or not has_counterpart:
        # The call may be for a type, or on a path, that the script never takes.
        return f"""
void xpu{number}() asm("{symbol}");
void xpu{number}() {{ xpusim::bridge::stop_for_want_of("{name}"); }}
"""
    own = ["void* self"] * is_functor
    parameters = [*own, "const phi::DeviceContext&", *(f"{t} a{i}" for i, t in enumerate(types))]
    passed = ", ".join([*(f"a{i}" for i in range(len(types))), *["self"] * is_functor])
    head = f"void xpu{number}({', '.join(parameters)})"
    return f"""
void cpu{number}() asm("{symbol.replace(_XPU, _CPU)}");
{head} asm("{symbol}");
{head} {{
  xpusim::bridge::run_on_host("{name}", reinterpret_cast<void*>(cpu{number}),
                              xpusim::bridge::Signature<{", ".join(types)}>::holding({passed}));
}}
"""
