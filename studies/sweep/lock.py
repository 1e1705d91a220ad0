"""Keeping a second sweep away from a results file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from xpusim.memory.errors import InvalidArgument


@contextmanager
def sole_writer(path: Path | None) -> Iterator[None]:
    """The lock is the operating system's, so it ends with the process, however that ends."""
    if path is None:
        yield
        return
    from filelock import FileLock, Timeout  # slow to import

    real = Path(os.path.realpath(path))
    # Not the results file itself, which is replaced at each save.
    lock_file = real.with_name(f".{real.name}.lock")
    lock = FileLock(lock_file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InvalidArgument(
            f"Another sweep is writing {path}; wait for it to end, or name another --out."
        ) from None
    except OSError as error:
        raise InvalidArgument(f"Cannot write {path}: {error.strerror}.") from None
    try:
        yield
    finally:
        # Before the release, so that no other sweep can hold the file that goes. Windows refuses,
        # and there the release removes it.
        with suppress(OSError):
            lock_file.unlink()
        lock.release()
