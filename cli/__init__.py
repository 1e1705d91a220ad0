"""The `xpusim` command."""

from xpusim.cli.app import main

__all__ = ["main"]
