"""The SDK as a folder of headers and a library, and programs that are built with it."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xpusim.devices.vendor.xdnn.table import declarations
from xpusim.frontends.cpp import toolchain
from xpusim.frontends.cpp.headers import generated

SOURCES = Path(__file__).parent / "sdk"
_LIBRARY = "libxpusim.so"
# Builds written for the vendor's SDK link to these, in folders of these names.
_VENDOR_LIBRARIES = ("libxpurt.so", "libxpuapi.so", "libbkcl.so")
_LIBRARY_FOLDERS = ("lib", "lib64", "so")


@dataclass(frozen=True)
class Kit:
    """An installed SDK. `prefix` holds `include` and `lib`."""

    prefix: Path

    @property
    def compile_flags(self) -> list[str]:
        """A tail call would leave the caller's line out of a finding."""
        return [f"-I{self.prefix / 'include'}", "-g", "-fno-optimize-sibling-calls"]

    @property
    def link_flags(self) -> list[str]:
        """These hold wherever they come among the objects."""
        folder = self.prefix / "lib"
        library = ["-Wl,--push-state,--no-as-needed", "-lxpusim", "-Wl,--pop-state"]
        return [f"-L{folder}", f"-Wl,-rpath,{folder}", *library, "-pthread"]


def installed_kit() -> Kit:
    """The SDK for the primitives that are now declared, which is built on first use."""
    headers = generated(declarations().values())
    files = sorted(each for each in SOURCES.rglob("*") if each.is_file())
    sources = toolchain.digest([(each.relative_to(SOURCES), each.read_bytes()) for each in files])

    def fill_without_primitives(folder: Path) -> None:
        _write_headers(folder, generated([]))
        shutil.copytree(SOURCES / "src", folder / "src")
        whole = "".join(f'#include "{each.name}"\n' for each in sorted(folder.glob("src/*.cc")))
        (folder / "src/whole.cpp").write_text(whole)

    def fill(folder: Path) -> None:
        """The library does not depend on the primitives, so all kits share one."""
        bare = toolchain.cached_folder(f"kits/bare-{sources}", fill_without_primitives)
        flags = ["-std=c++17", "-O2", "-fPIC", f"-I{bare / 'include'}"]
        objects = [toolchain.compile_object(bare / "src/whole.cpp", flags)]
        linking = ["-shared", f"-Wl,-soname,{_LIBRARY}", "-pthread", "-ldl"]
        _write_headers(folder, headers)
        (folder / "lib").mkdir()
        shutil.copy(toolchain.link(_LIBRARY, objects, linking), folder / "lib")
        for name in _VENDOR_LIBRARIES:
            (folder / "lib" / name).symlink_to(_LIBRARY)
        for name in _LIBRARY_FOLDERS[1:]:
            (folder / name).symlink_to("lib")

    return Kit(toolchain.cached_folder(f"kits/{toolchain.digest(sources, headers)}", fill))


def build_program(kit: Kit, sources: Sequence[Path]) -> Path:
    """An executable. $CXXFLAGS and $LDFLAGS add to the flags."""
    flags = ["-std=c++17", *kit.compile_flags, *toolchain.flags_in("CXXFLAGS")]
    objects = [toolchain.compile_object(each, flags) for each in sources]
    linking = [*toolchain.flags_in("CXXFLAGS"), *kit.link_flags, *toolchain.flags_in("LDFLAGS")]
    return toolchain.link(sources[0].stem, objects, linking)


def _write_headers(folder: Path, headers: dict[str, str]) -> None:
    shutil.copytree(SOURCES / "include", folder / "include")
    for name, text in headers.items():
        (folder / "include" / name).write_text(text, encoding="utf-8")
