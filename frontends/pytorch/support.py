"""Which releases of torch can be simulated, and on which devices."""

import re
from importlib.metadata import PackageNotFoundError, version

from xpusim.configs import DeviceSpec
from xpusim.configs.installing import install_command
from xpusim.memory.errors import InvalidArgument, Unavailable, Unimplemented

# The hooks for a backend in Python are private, so each release has to be tried.
RELEASES = ("2.13", "2.14")
_INSTALL = install_command("torch==2.13.0")
INSTALL_TRITON = install_command("triton==3.9.0")


def require_torch() -> None:
    """Raise unless a supported release is installed, without importing it."""
    try:
        require_release(version("torch"))
    except PackageNotFoundError:
        raise Unavailable(
            f"PyTorch is not installed in this environment; run `{_INSTALL}`. Its CPU-only build "
            "is enough."
        ) from None


def require_release(installed: str) -> None:
    if ".".join(re.findall(r"\d+", installed)[:2]) not in RELEASES:
        raise Unimplemented(
            f"torch {installed} is not supported; xpusim works with {' and '.join(RELEASES)}. "
            f"Run `{_INSTALL}`."
        )


def require_card(spec: DeviceSpec) -> None:
    if spec.kind == "cpu":
        raise InvalidArgument(
            f"PyTorch's cuda needs a GPU or a Kunlun card, which {spec.name} is not; try "
            "-d a100-sxm4-80g."
        )
