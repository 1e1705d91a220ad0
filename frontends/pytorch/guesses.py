"""What an estimate takes in place of values that it lacks. Each guess that is used is reported."""

from collections.abc import Iterable
from math import isinf
from typing import Any

import torch
from torch import Tensor

from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.operators import Operator
from xpusim.frontends.pytorch.tensors import CPU, Geometry, Storage, host_view, storage_of
from xpusim.memory.errors import PreconditionNotMet
from xpusim.memory.origins import user_site

FINITE = "Values are taken to be finite"
CHOICES = "Choices that depend on values (argmax, top-k, sorts, samples) are spread evenly"
_ALL, _ANY = "all() of unknown values is taken as True", "any() of unknown values is taken as False"
SELECTED = "An unknown mask is taken to select every element, and unknown elements to differ"
ZEROS = "An unknown tensor is copied to the host as zeros"
# These give only positions, and those give positions beside values.
_CHOOSING = {"argmax", "argmin", "multinomial"}
_RANKING = {"max", "min", "topk", "sort", "kthvalue", "median"}
# A loop that waits for a guessed condition to change would never end.
MAX_GUESSED_BRANCHES = 10_000


def invent(
    card: Card, operator: Operator, arguments: dict[str, Any], results: list[Tensor]
) -> None:
    """Give values to the results that scripts branch on, or make shapes from."""
    name, out = operator.base, results[-1]
    if not card.keeps(Geometry.of(out)):
        return
    if name in _CHOOSING or (name in _RANKING and len(results) > 1):
        _assign(out, _spread(arguments, out), CHOICES)
    elif name == "sum" and arguments["self"].dtype == torch.bool and out.numel():
        _assign(out, arguments["self"].numel() // out.numel(), SELECTED)
    elif name in ("all", "any"):
        _assign(out, name == "all", _ALL if name == "all" else _ANY)
    elif name in ("isnan", "isposinf", "isneginf") or _tests_finiteness(name, arguments):
        is_self_test = isinstance(arguments.get("other"), Tensor)
        _assign(out, name == ("eq" if is_self_test else "ne"), FINITE)
    elif name == "_amp_foreach_non_finite_check_and_unscale":
        _assign(arguments["found_inf"], 0, FINITE)


def use(card: Card, storages: Iterable[Storage]) -> None:
    """Report the guesses behind values that the host is about to depend on."""
    for text in sorted(frozenset[str]().union(*(each.guesses for each in storages))):
        card.assume(text)


def scalar(card: Card, dtype: torch.dtype) -> bool | int | float:
    """One, unlike zero or NaN, passes through a script's divisions, logarithms and checks."""
    if dtype != torch.bool:
        card.assume("An unknown number, such as a loss, is read as 1")
        return 1.0 if dtype.is_floating_point or dtype.is_complex else 1
    site = user_site()
    count = card.guessed_branches[site] = card.guessed_branches.get(site, 0) + 1
    if count > MAX_GUESSED_BRANCHES:
        raise PreconditionNotMet(
            f"{site} has tested a value that an estimate does not know {MAX_GUESSED_BRANCHES:,} "
            "times, so its loop may never end. Give the loop a limit, or run without --estimate."
        )
    card.assume("An unknown condition is taken as False")
    return False


def distinct(tensor: Tensor) -> Tensor:
    """On the host, a stand-in none of whose elements is zero or like another."""
    counted = torch.arange(1, tensor.numel() + 1, device=CPU)
    return counted.view(tensor.shape).to(tensor.dtype)


def _assign(out: Tensor, values: Tensor | int, guess: str) -> None:
    storage = storage_of(out)
    storage.known, storage.guesses = True, frozenset({guess})
    host_view(out).copy_(values)  # type: ignore[arg-type]


def _spread(arguments: dict[str, Any], out: Tensor) -> Tensor:
    """Consecutive positions, from the middle on: a vocabulary's ends hold its stop tokens."""
    x, dim = arguments["self"], arguments.get("dim", -1)
    choices: int = x.numel() if dim is None or not x.ndim else x.shape[dim]
    positions = (torch.arange(out.numel(), device=CPU) + choices // 2) % max(1, choices)
    if out.ndim < x.ndim or dim is None or not out.ndim:
        return positions.view(out.shape)
    return positions.view(out.movedim(dim, -1).shape).movedim(-1, dim)


def _tests_finiteness(name: str, arguments: dict[str, Any]) -> bool:
    """`isinf` and `isfinite` compare a tensor with infinity, and with itself."""
    other = arguments.get("other")
    is_infinity = isinstance(other, float) and isinf(other)
    return name in ("eq", "ne") and (is_infinity or other is arguments["self"])
