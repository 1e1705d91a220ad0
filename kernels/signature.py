"""A kernel's inputs and attributes, read from its Python signature."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from types import UnionType
from typing import Any, Union, cast, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from xpusim.configs.errors import suggest
from xpusim.configs.numerals import CommaGrouped, PointGrouped
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.tensor import Tensor

# A list that Python cannot read, as it has spaces for commas or is padded with zeros.
_NUMBERS = re.compile(r"-?\d+([, ]+-?\d+)+")


class Signature:
    """After the context, positional parameters are inputs and keyword-only ones are attributes."""

    def __init__(self, name: str, function: Callable[..., object]) -> None:
        self.name = name
        parameters = list(inspect.signature(function).parameters.values())
        if not parameters or parameters[0].kind is inspect.Parameter.KEYWORD_ONLY:
            raise InvalidArgument(f"{name} must take a context as its first parameter.")
        self.inputs = {p.name: p for p in parameters[1:] if p.kind is p.POSITIONAL_OR_KEYWORD}
        self.attributes = {p.name: p for p in parameters[1:] if p.kind is p.KEYWORD_ONLY}
        self._types: dict[str, Any] = {}
        self._adapters: dict[str, TypeAdapter[Any] | None] = {}
        with suppress(NameError, TypeError):  # annotations that cannot be resolved check nothing
            self._types = get_type_hints(function)
        self._single_tensors = {n for n, t in self._types.items() if t in (Tensor, Tensor | None)}
        self._required = [n for n, p in self.inputs.items() if p.default is p.empty]
        self._defaults = {name: each.default for name, each in self.attributes.items()}
        self._no_default = {n for n, p in self.attributes.items() if p.default is p.empty}
        self._exact = {name: _exact_types(self._types.get(name)) for name in self.attributes}

    def bind(
        self, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The inputs given, and every attribute converted to its annotated type."""
        if len(args) > len(self.inputs):
            raise InvalidArgument(
                f"{self.name} takes the inputs {', '.join(self.inputs)}; name its attributes."
            )
        inputs = given = dict(zip(self.inputs, args))  # noqa: B905 (the keyword is slow)
        if kwargs and not self.inputs.keys().isdisjoint(kwargs):
            for name in inputs.keys() & kwargs.keys():
                raise InvalidArgument(f"{self.name} got its input '{name}' twice.")
            given |= {name: value for name, value in kwargs.items() if name in self.inputs}
            inputs = {name: given[name] for name in self.inputs if name in given}
            kwargs = {name: value for name, value in kwargs.items() if name not in self.inputs}
        attributes = self.bind_attributes(kwargs) if kwargs or self._defaults else {}
        for name in self._required:
            if inputs.get(name) is None:
                self.require_inputs([name for name, value in given.items() if value is not None])
        return inputs, attributes

    def is_within(self, other: "Signature") -> bool:
        """Whether the other has every input and attribute of this one."""
        return self.inputs.keys() <= other.inputs.keys() and (
            self.attributes.keys() <= other.attributes.keys()
        )

    def takes_one_tensor(self, name: str) -> bool:
        return name in self._single_tensors

    def require_inputs(self, found: Sequence[str]) -> None:
        missing = [name for name in self._required if name not in found]
        if missing:
            raise InvalidArgument(
                f"{self.name} lacks the input {', '.join(map(repr, missing))}. "
                f"Names found: {', '.join(found) or 'none'}."
            )

    def bind_attributes(self, given: Mapping[str, object]) -> dict[str, Any]:
        bound, unsettled = {**self._defaults, **given}, self._no_default - given.keys()
        for name, value in given.items():
            if name not in self._exact:
                raise InvalidArgument(
                    f"{self.name} has no attribute '{name}'. {suggest(name, self.attributes)}"
                )
            scalars, elements = self._exact[name]
            if type(value) is tuple and elements and elements.issuperset(map(type, value)):
                continue
            if type(value) not in scalars:
                unsettled.add(name)
        for name in self.attributes if unsettled else ():
            if name in unsettled:
                if name not in given:
                    raise InvalidArgument(f"{self.name} needs the attribute '{name}'.")
                bound[name] = self._convert(name, given[name])
        return bound

    def _convert(self, name: str, value: object) -> object:
        if isinstance(value, CommaGrouped | PointGrouped):
            return self._convert_grouped(name, value)
        annotation = self._types.get(name)
        if annotation is None or annotation is type(value):
            return value
        if name not in self._adapters:
            self._adapters[name] = _adapter(annotation)
        if (adapter := self._adapters[name]) is None:
            return value
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        try:
            return adapter.validate_python(value)
        except ValidationError as error:
            with suppress(ValidationError):  # a list of one has no comma to mark it
                return adapter.validate_python([value])
            if isinstance(value, str) and _NUMBERS.fullmatch(value):
                with suppress(ValidationError):
                    return adapter.validate_python(re.split("[, ]+", value))
            cause = error.errors()[0]["msg"].replace("Input should", "it should")
            if error.errors()[0]["type"] in ("sequence_str", "is_instance_of"):
                cause = "it should be a list, such as 3,3"
            raise InvalidArgument(f"{self.name}: {name}={value!r} is wrong: {cause}.") from None

    def _convert_grouped(self, name: str, value: CommaGrouped | PointGrouped) -> object:
        """Its type, or else that of its default, says whether the marks may part thousands."""
        kind = self._types.get(name, type(self.attributes[name].default))
        kinds = set(get_args(kind) or [kind]) - {type(None)}
        if isinstance(value, CommaGrouped):
            text, plain = ",".join(map(str, value)), cast(object, list(value))
            is_ambiguous = kinds <= {int, float} and get_origin(kind) in (None, Union, UnionType)
        else:
            text, plain = f"{value:.3f}", float(value)
            is_ambiguous = int in kinds and float not in kinds
        if kinds and is_ambiguous:
            raise InvalidArgument(
                f"{self.name}: {name}={text} is ambiguous; write the number with no thousands "
                "marks or decimal comma."
            )
        return self._convert(name, plain)


def _exact_types(annotation: Any) -> tuple[frozenset[type], frozenset[type]]:
    """The types that an annotation takes with no conversion: alone, and as a tuple's elements."""
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    scalars = frozenset(each for each in options if each in (bool, int, float, str, type(None)))
    if get_origin(annotation) is Sequence:
        return scalars, _exact_types(get_args(annotation)[0])[0]
    return scalars, frozenset()


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any] | None:
    try:
        return TypeAdapter(annotation, config=ConfigDict(coerce_numbers_to_str=True))
    except PydanticUserError:
        return None
