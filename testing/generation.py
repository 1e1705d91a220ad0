"""Generating shapes and attributes for a kernel, with hypothesis."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from hypothesis import strategies as st

from xpusim.configs.errors import suggest
from xpusim.devices import InvalidArgument
from xpusim.kernels.signature import Signature

ShapeRule: TypeAlias = str | Sequence[int] | Callable[..., Sequence[int]]
Sizes: TypeAlias = int | Sequence[int] | st.SearchStrategy[int]

_LARGEST_DIM = 7


def _pairs(high: int) -> st.SearchStrategy[list[int]]:
    return st.lists(st.integers(1, high), min_size=2, max_size=2)


# Paddle's window attributes, generated unless the caller gives them.
_WINDOW_ATTRIBUTES: dict[str, st.SearchStrategy[list[int]]] = {
    "kernel_sizes": _pairs(3),
    "strides": _pairs(3),
    "dilations": _pairs(2),
    "paddings": st.lists(st.integers(0, 3), min_size=4, max_size=4),
}
FOUR_DIFFERENT = st.permutations([0, 1, 2, 3])


def call_with(function: Callable[..., Any], known: Mapping[str, object]) -> Any:
    """Call a rule with the dimensions and attributes that its parameters name."""
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return function(**known)
    return function(**{p.name: known[p.name] for p in parameters if p.name in known})


@dataclass(frozen=True)
class Space:
    """The dimensions and attributes to draw, and the rules that turn them into shapes."""

    rules: Mapping[str, ShapeRule]
    dims: Mapping[str, st.SearchStrategy[int]]
    attrs: Mapping[str, st.SearchStrategy[object]]
    # Dimensions that the caller left free, and attributes too.
    free_dims: Sequence[str]
    free_attrs: Collection[str]

    @classmethod
    def of(
        cls,
        signature: Signature,
        rules: Mapping[str, ShapeRule],
        dims: Mapping[str, Sizes],
        attrs: Mapping[str, object],
    ) -> "Space":
        for given, known, what in (
            (rules, signature.inputs, "input"),
            (attrs, signature.attributes, "attribute"),
        ):
            for name in given.keys() - known.keys():
                raise InvalidArgument(
                    f"{signature.name} has no {what} '{name}'. {suggest(name, known)}"
                )
        signature.require_inputs(list(rules))
        free_attrs = [n for n in _WINDOW_ATTRIBUTES if n in signature.attributes and n not in attrs]
        strategies: dict[str, st.SearchStrategy[object]] = {}
        for name, parameter in signature.attributes.items():
            value = (
                _WINDOW_ATTRIBUTES[name]
                if name in free_attrs
                else attrs.get(name, parameter.default)
            )
            if value is parameter.empty:
                raise InvalidArgument(
                    f"Give the attribute '{name}' a value or a strategy in attrs."
                )
            if isinstance(value, set | frozenset | range):
                value = st.sampled_from(sorted(value))
            strategies[name] = value if isinstance(value, st.SearchStrategy) else st.just(value)
        named = dict.fromkeys(
            n for rule in rules.values() for n in _names(rule) if n not in strategies
        )
        for name in dims.keys() - named.keys():
            raise InvalidArgument(f"No shape has a dimension '{name}'. {suggest(name, named)}")
        sizes = {name: _sizes(dims.get(name, range(1, _LARGEST_DIM + 1))) for name in named}
        return cls(
            rules, sizes, strategies, [name for name in named if name not in dims], free_attrs
        )

    def shapes(self, known: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
        shapes = {}
        for name, rule in self.rules.items():
            if isinstance(rule, str):
                rule = [int(word) if word.isdigit() else known[word] for word in _words(rule)]
            shapes[name] = tuple(map(int, call_with(rule, known) if callable(rule) else rule))
        return shapes


def _words(rule: str) -> list[str]:
    words = rule.replace(",", " ").split()
    if not all(re.fullmatch(r"\w+", word) for word in words):
        raise InvalidArgument(
            f"The shape '{rule}' holds only names and numbers; for more, use a function."
        )
    return words


def _names(rule: ShapeRule) -> list[str]:
    if isinstance(rule, str):
        return [word for word in _words(rule) if not word.isdigit()]
    if not callable(rule):
        return []
    parameters = inspect.signature(rule).parameters.values()
    return [p.name for p in parameters if p.kind is not p.VAR_KEYWORD and p.default is p.empty]


def _sizes(sizes: Sizes) -> st.SearchStrategy[int]:
    if isinstance(sizes, st.SearchStrategy):
        return sizes
    return st.just(sizes) if isinstance(sizes, int) else st.sampled_from(sorted(sizes))
