"""The headers that go between a kernel and Paddle's own, as a folder in the cache."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from xpusim.frontends.cpp import kit, toolchain
from xpusim.frontends.cpp.headers import generated

SOURCES = Path(__file__).parent / "sdk"
_USUAL_EIGEN = ("/usr/include/eigen3", "/usr/local/include/eigen3")
_CUDA, _OTHER_VERSIONS = "xpusim/bridge/cuda_types.h", "xpusim/bridge/other_versions.h"

# Each of these only includes another, or nothing.
_FORWARDED = {
    "cuda.h": _CUDA,
    "cuda_runtime.h": _CUDA,
    "xre/cuda_runtime_api.h": _CUDA,
    "xpu/xpuml.h": None,
    # This one defines the CPU's products on a BLAS, whose header the wheel lacks.
    "paddle/phi/kernels/funcs/blas/blas_impl.h": "paddle/phi/kernels/funcs/math_function.h",
    # Where earlier versions of Paddle kept things.
    "paddle/fluid/memory/malloc.h": _OTHER_VERSIONS,
    "paddle/fluid/memory/memcpy.h": _OTHER_VERSIONS,
    "paddle/fluid/memory/memory.h": _OTHER_VERSIONS,
    "paddle/fluid/platform/device/device_wrapper.h": _OTHER_VERSIONS,
    "paddle/fluid/platform/device/xpu/xpu_header.h": _OTHER_VERSIONS,
    "paddle/phi/core/errors.h": "paddle/common/errors.h",
    "paddle/phi/core/flags.h": "paddle/common/flags.h",
    "paddle/phi/core/hostdevice.h": "paddle/common/hostdevice.h",
    "paddle/phi/core/macros.h": "paddle/common/macros.h",
    "paddle/phi/common/layout.h": "paddle/common/layout.h",
    "paddle/utils/flags.h": "paddle/common/flags.h",
    "gflags/gflags.h": "paddle/common/flags.h",
}
_TENSOR_MEMBERS = "paddle/phi/core/dense_tensor.inl"
_MORE_MEMBERS = "xpusim/bridge/tensor_members.h"
_EXTENDED = {_TENSOR_MEMBERS: f'#include_next "{_TENSOR_MEMBERS}"\n#include "{_MORE_MEMBERS}"\n'}
_FORWARDED_WITHOUT_EIGEN = {
    **dict.fromkeys(
        ["Eigen/Core", "Eigen/Dense", "Eigen/LU", "unsupported/Eigen/CXX11/Tensor"],
        "xpusim/eigen_names.h",
    ),
    "paddle/phi/kernels/funcs/eigen/extensions.h": "xpusim/eigen_names.h",
}


def installed_sources() -> Path:
    """A folder of `include`, `no_eigen`, `src` and `bare`, which is the SDK with no primitives."""
    files = sorted(each for root in (SOURCES, kit.SOURCES) for each in root.rglob("*.[ch]*"))
    bare = generated([])
    contents = [(each.name, each.read_bytes()) for each in files]

    def fill(folder: Path) -> None:
        shutil.copytree(SOURCES, folder, dirs_exist_ok=True)
        shutil.copytree(kit.SOURCES / "include", folder / "bare")
        _write(folder / "bare", bare)
        _write(folder / "include", _forwarding(_FORWARDED) | _EXTENDED)
        _write(folder / "no_eigen", _forwarding(_FORWARDED_WITHOUT_EIGEN))
        whole = "".join(f'#include "{each.name}"\n' for each in sorted(folder.glob("src/*.cc")))
        _write(folder, {"src/whole.cpp": whole})

    key = toolchain.digest(contents, bare, _FORWARDED, _EXTENDED, _FORWARDED_WITHOUT_EIGEN)
    # Findings leave out the lines of all that is in `kits`.
    return toolchain.cached_folder(f"kits/paddle-{key}", fill)


def eigen_flags(sources: Path) -> list[str]:
    """For the real Eigen, where $CXXFLAGS or the system has it, or else for its names alone."""
    given = [each.removeprefix("-I") for each in toolchain.flags_in("CXXFLAGS")]
    for folder in (*given, *_USUAL_EIGEN):
        if Path(folder, "unsupported/Eigen/CXX11/Tensor").is_file():
            return ["-isystem", folder]
    return [f"-I{sources / 'no_eigen'}"]


def _forwarding(targets: Mapping[str, str | None]) -> dict[str, str]:
    return {name: f'#include "{to}"\n' if to else "" for name, to in targets.items()}


def _write(folder: Path, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
