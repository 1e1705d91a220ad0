"""The installed PaddlePaddle, which is looked at but never imported in this process."""

import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from xpusim.configs.installing import install_command
from xpusim.memory.errors import NotFound, Unimplemented

_SERIES, _TESTED = "3.3", "3.3.1"
_INSTALL = f"`{install_command(f'paddlepaddle=={_TESTED}')}`"
# A build for another device has a version of that device's toolkit in one of these.
_OTHER_BUILDS = {"cuda_version": "CUDA", "hip_version": "ROCm", "xpu_xre_version": "XPU"}


@dataclass(frozen=True)
class Wheel:
    """Paddle's package folder. `build` tells its headers from those of any other."""

    root: Path
    version: str
    build: str

    @property
    def include(self) -> Path:
        return self.root / "include"

    @property
    def libraries(self) -> Path:
        return self.root / "libs"


def installed_wheel() -> Wheel:
    spec = find_spec("paddle")
    if spec is None or spec.origin is None:
        raise NotFound(f"Paddle kernels need PaddlePaddle, which is not installed; run {_INSTALL}.")
    root, text = Path(spec.origin).parent, ""
    with suppress(OSError):
        text = (root / "version/__init__.py").read_text(errors="replace")
    facts = dict(re.findall(r"^(\w+)\s*=\s*['\"](.*)['\"]", text, re.MULTILINE))
    if "full_version" not in facts:
        raise NotFound(f"The package at {root} is not PaddlePaddle; remove it, and run {_INSTALL}.")
    version = facts["full_version"]
    for fact, device in _OTHER_BUILDS.items():
        if facts.get(fact, "") not in ("", "False", "None"):
            raise Unimplemented(
                f"The installed Paddle is built for {device}, and xpusim needs the CPU wheel. Run "
                f"{_INSTALL} in an environment of its own."
            )
    if not version.startswith(f"{_SERIES}."):
        raise Unimplemented(
            f"Paddle {version} is installed, but xpusim supports only {_SERIES}; run {_INSTALL}."
        )
    wheel = Wheel(root, version, f"{version}-{facts.get('commit')}")
    for needed in (wheel.include / "paddle/phi", wheel.libraries / "libphi_core.so"):
        if not needed.exists():
            raise Unimplemented(
                f"This build of Paddle has no {needed}. xpusim needs the CPU wheel for Linux; run "
                f"{_INSTALL}."
            )
    return wheel
