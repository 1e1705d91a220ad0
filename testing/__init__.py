"""For users' own tests: checking a kernel against a reference, and budgets.

pytest loads this package in every session, so each name is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xpusim.testing.budgets import assert_budget
    from xpusim.testing.cases import KernelMismatch, check_case
    from xpusim.testing.checker import CheckSummary, check_kernel

__all__ = ["CheckSummary", "KernelMismatch", "assert_budget", "check_case", "check_kernel"]

_MODULE_OF = {
    "CheckSummary": "checker",
    "KernelMismatch": "cases",
    "assert_budget": "budgets",
    "check_case": "cases",
    "check_kernel": "checker",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
