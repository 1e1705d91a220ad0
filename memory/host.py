"""Refusing work that the real machine under the simulator has no memory for."""

from pathlib import Path

from xpusim.configs.units import format_sizes_apart
from xpusim.memory.errors import ResourceExhausted

_ALWAYS_FITS = 64 * 2**20
# psutil sees the whole machine, though a CI container may be killed far sooner.
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_host_memory(nbytes: int, what: str, remedy: str = "Use `xpusim estimate`") -> None:
    """Raise ResourceExhausted now rather than be killed by the system later."""
    if nbytes <= _ALWAYS_FITS:
        return
    import psutil  # slow to import, and small jobs never need it

    available = psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        available = min(available, max(0, int(limit) - psutil.Process().memory_info().rss))
    if nbytes > available:
        needed, left = format_sizes_apart(nbytes, available)
        raise ResourceExhausted(
            f"{what} needs about {needed} of this machine's memory, and "
            f"{left} is available. {remedy}, which gives the "
            "same cost without holding values, or smaller shapes."
        )
