"""Generating shapes and attributes for a kernel, with hypothesis."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from hypothesis import strategies as st

from xpusim.configs.errors import suggest
from xpusim.devices import InvalidArgument
from xpusim.kernels.signature import Signature
from xpusim.numerics.arrays import Shape
from xpusim.testing.operands import Shapes
from xpusim.testing.values import call_with

_OneRule: TypeAlias = str | Sequence[int] | Callable[..., Sequence[Any]]
ShapeRule: TypeAlias = _OneRule | Sequence[_OneRule]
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


@dataclass(frozen=True)
class CaseSpace:
    """The dimensions and attributes to draw, and the rules that turn them into shapes."""

    rules: Mapping[str, ShapeRule]
    dims: Mapping[str, st.SearchStrategy[int]]
    attrs: Mapping[str, st.SearchStrategy[object]]
    # Dimensions that the caller left free, and attributes too.
    free_dims: Sequence[str]
    free_attrs: Collection[str]
    # Dimensions that the caller holds at zero.
    zero_dims: Collection[str]

    @classmethod
    def of(
        cls,
        signature: Signature,
        rules: Mapping[str, ShapeRule],
        dims: Mapping[str, Sizes],
        attrs: Mapping[str, object],
        derived: Mapping[str, object],
    ) -> "CaseSpace":
        for given, known, what in (
            (rules, signature.inputs, "input"),
            (derived, signature.inputs, "input"),
            (attrs, signature.attributes, "attribute"),
        ):
            for name in given.keys() - known.keys():
                raise InvalidArgument(
                    f"{signature.name} has no {what} '{name}'. {suggest(name, known)}"
                )
        signature.require_inputs([*rules, *derived])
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
        free_dims = [name for name in named if name not in dims]
        zero_dims = [name for name, each in dims.items() if _is_only_zero(each)]
        return cls(rules, sizes, strategies, free_dims, free_attrs, zero_dims)

    def shapes(self, known: Mapping[str, Any]) -> Shapes:
        return {name: _shape(rule, known) for name, rule in self.rules.items()}

    def is_at_zero(self, known: Mapping[str, Any]) -> bool:
        """Whether a dimension that can have other sizes is zero."""
        return any(known[name] == 0 for name in self.dims if name not in self.zero_dims)


def _shape(rule: Any, known: Mapping[str, Any]) -> Shape | list[Shape]:
    if callable(rule):
        result = call_with(rule, known)
        if isinstance(result, list) and not result:
            # A scalar's shape, or a list of no tensors: another size tells which.
            larger = {name: known[name] or 1 for name in _names(rule) if type(known[name]) is int}
            with suppress(ValueError):
                if _is_list(call_with(rule, {**known, **larger})):
                    return []
        rule = list(result) if isinstance(result, Iterator) else result
    if isinstance(rule, str):
        for word in _names(rule):
            if word not in known:
                raise InvalidArgument(f"Make '{word}' a parameter of the function that uses it.")
        rule = [int(word) if word.isdigit() else known[word] for word in _words(rule)]
    if not _is_list(rule):
        return tuple(map(int, rule))
    shapes = [_shape(each, known) for each in rule]
    return [one for each in shapes for one in (each if isinstance(each, list) else [each])]


def _is_list(rule: Any) -> bool:
    """Whether a rule is for a list of tensors: it holds rules, not sizes."""
    if not isinstance(rule, Iterable):
        raise InvalidArgument(f'A shape is names and numbers, such as "n 8", not {rule!r}.')
    kinds = {isinstance(each, str | Sequence) or callable(each) for each in rule}
    if len(kinds) > 1:
        raise InvalidArgument(
            f'{rule!r} mixes sizes and shapes. Write one shape as "n 8", and a list of tensors '
            'as ["n 8", "m 8"].'
        )
    return True in kinds


def _words(rule: str) -> list[str]:
    words = rule.replace(",", " ").split()
    if not all(re.fullmatch(r"\w+", word) for word in words):
        raise InvalidArgument(
            f"The shape '{rule}' holds only names and numbers; for more, use a function."
        )
    return words


def _names(rule: Any) -> list[str]:
    if isinstance(rule, str):
        return [word for word in _words(rule) if not word.isdigit()]
    if not callable(rule):
        return [name for each in rule for name in _names(each)] if _is_list(rule) else []
    parameters = inspect.signature(rule).parameters.values()
    return [p.name for p in parameters if p.kind is not p.VAR_KEYWORD and p.default is p.empty]


def _is_only_zero(sizes: Sizes) -> bool:
    return not any(sizes) if isinstance(sizes, Iterable) else sizes == 0


def _sizes(sizes: Sizes) -> st.SearchStrategy[int]:
    if isinstance(sizes, st.SearchStrategy):
        return sizes
    return st.just(sizes) if isinstance(sizes, int) else st.sampled_from(sorted(sizes))
