"""Building kernels' sources into a library that the installed Paddle can load."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from xpusim.frontends.cpp import toolchain
from xpusim.frontends.cpp.kit import Kit
from xpusim.frontends.cpp.paddle import headers
from xpusim.frontends.cpp.paddle.twins import symbols, twins_source
from xpusim.frontends.cpp.paddle.wheel import Wheel
from xpusim.memory.errors import InvalidArgument, NotFound

_SELECTION = re.compile(r"(?P<path>.*\.[cC][a-zA-Z+]*):(?P<names>[\w,]+)")
# Raise it when twins.py comes to write anything else.
_TWINS_FORMAT = 1
_OVERLOADED = re.compile(
    r"^(?P<at>\S.*?:\d+):\d+: error: template-id '(?P<name>\w+)<.*used as a declarator",
    re.MULTILINE,
)
_UNDEFINED = re.compile(r"undefined (?:reference to [`']|symbol: )([^'\n]*)")


class Source(NamedTuple):
    """A file of kernels. `names` are those to use, or empty for all."""

    path: Path
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, given: str | Path) -> "Source":
        """From `file.cc` or `file.cc:name,name`."""
        if match := _SELECTION.fullmatch(str(given)):
            return cls(Path(match["path"]), tuple(filter(None, match["names"].split(","))))
        return cls(Path(given))

    @property
    def is_cpp(self) -> bool:
        return self.path.suffix.lower() in toolchain.SOURCE_SUFFIXES


@dataclass(frozen=True)
class Library:
    """`suppliers` are the sources that define something which another source calls."""

    path: Path
    wheel: Wheel
    sources: Sequence[Source]
    suppliers: frozenset[Path]


def build_library(wheel: Wheel, kit: Kit, sources: Sequence[Source]) -> Library:
    """$CXXFLAGS and $LDFLAGS add to the flags of the user's files."""
    own = headers.installed_sources()
    # The twins depend on Paddle's libraries as well as its headers, so the flags name its build.
    common = ["-std=c++17", "-fPIC", "-w", "-DPADDLE_WITH_XPU", f"-I{own / 'include'}"]
    common += [f"-DXPUSIM_PADDLE={toolchain.digest(wheel.build)}", "-isystem", str(wheel.include)]
    internal = [*common, f"-I{own / 'bare'}", f"-I{own / 'no_eigen'}"]
    given = toolchain.flags_in("CXXFLAGS")
    flags = [*common, *kit.compile_flags, *headers.eigen_flags(own), *given]
    paths = list(dict.fromkeys(each.path.absolute() for each in sources))
    with _explained(wheel):
        objects = [toolchain.compile_object(each, flags) for each in paths]
        runtime = toolchain.compile_object(own / "src/whole.cpp", internal)
        needs = toolchain.cached_folder(
            f"twins/{toolchain.digest(objects, runtime, _TWINS_FORMAT)}",
            lambda folder: _write_needs(folder, objects, runtime, wheel),
        )
        twins = [toolchain.compile_object(each, internal) for each in needs.glob("*.cc")]
        # Our definitions must win over the wheel's, and the user's, which come first, over ours.
        linking = ["-shared", "-Wl,--no-undefined", "-Wl,-Bsymbolic-functions", *given]
        linking += [f"-L{wheel.libraries}", f"-Wl,-rpath,{wheel.libraries}", "-lphi_core"]
        linking += ["-lcommon", *kit.link_flags, *toolchain.flags_in("LDFLAGS")]
        path = toolchain.link("libkernels.so", [*objects, *twins, runtime], linking)
    supplies = json.loads((needs / "supplies.json").read_bytes())
    suppliers = frozenset(each for each, does in zip(paths, supplies, strict=True) if does)
    return Library(path, wheel, sources, suppliers)


def _write_needs(folder: Path, objects: Sequence[Path], runtime: Path, wheel: Wheel) -> None:
    """The twins that the objects need, and which of the objects the others need."""
    used = {k: v for each in objects for k, v in symbols(each, "--undefined-only").items()}
    defined = [symbols(each, "--defined-only", "--extern-only") for each in (*objects, runtime)]
    supplies = [not used.keys().isdisjoint(each) for each in defined[:-1]]
    (folder / "supplies.json").write_text(json.dumps(supplies))
    missing = {k: v for k, v in used.items() if not any(k in each for each in defined)}
    if text := twins_source(missing, wheel.libraries / "libphi_core.so"):
        (folder / "twins.cc").write_text(text)


@contextmanager
def _explained(wheel: Wheel) -> Iterator[None]:
    """Add what is particular to Paddle to the error of a build that fails."""
    try:
        yield
    except InvalidArgument as error:
        text = error.args[0]
        if undefined := dict.fromkeys(_UNDEFINED.findall(text)):
            lines = "".join(f"\n  {each.partition('(phi::')[0]}" for each in undefined)
            raise NotFound(
                f"Nothing defines these, and Paddle's CPU wheel has no stand-in for them:{lines}\n"
                "Give the file that defines each to a further --load."
            ) from None
        first = next((line for line in text.splitlines() if "error: " in line), "")
        if overloaded := _OVERLOADED.search(text):
            raise InvalidArgument(
                f"{overloaded['at']}: {overloaded['name']} has other parameters than in Paddle "
                f"{wheel.version}'s header, and may be another version's. Make them the same."
            ) from None
        if "Eigen" in first:
            advice = (
                "It computes with Eigen, which Paddle's wheel does not include. Install it, as by "
                "`apt install libeigen3-dev`, or put -I and its folder in $CXXFLAGS."
            )
        elif re.search(r"error: '?paddle/", first):
            advice = f"Paddle {wheel.version} has no such header; it may be another version's."
        else:
            raise
        raise InvalidArgument(f"{text}\n{advice}") from None
