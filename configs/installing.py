"""The command that an error gives for installing a missing package."""

import shlex
import sys


def install_command(*requirements: str) -> str:
    """It names this Python: under `scripts/xpusim`, the `pip` on the PATH is another one's."""
    return shlex.join([sys.executable, "-m", "pip", "install", *requirements])
