"""Records whose costly fields are worked out when they are first read."""

from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

_set = object.__setattr__


class Record(BaseModel):
    """A part of a report."""

    model_config = ConfigDict(defer_build=True)


class DeferredRecord(Record):
    """A record with fields that may be pending. Dumping, copying or comparing it fills them in."""

    # The functions that give the missing fields, or a record that has them.
    __slots__ = ("_pending",)

    def defer(self, **pending: Callable[[], Any]) -> Self:
        """Replace these fields by the functions that give them, beside any deferred already."""
        for name in pending:
            del self.__dict__[name]
        _set(self, "_pending", {**(getattr(self, "_pending", None) or {}), **pending})
        return self

    def like(self, fields: dict[str, Any]) -> Self:
        """A record that holds only these fields, unchecked, and takes the rest from this one."""
        made = object.__new__(type(self))
        _set(made, "__dict__", fields)
        _set(made, "__pydantic_fields_set__", self.__pydantic_fields_set__)
        _set(made, "__pydantic_extra__", None)
        _set(made, "__pydantic_private__", None)
        _set(made, "_pending", self)
        return made

    def complete(self) -> Self:
        if getattr(self, "_pending", None):
            _set(self, "__dict__", {name: getattr(self, name) for name in type(self).model_fields})
            _set(self, "_pending", None)
        return self

    def _for_reading(self) -> Self:
        """A complete record that may share its lists and its parts with others."""
        model = getattr(self, "_pending", None)
        if not isinstance(model, DeferredRecord):
            return self.complete()
        return self.like(model.complete().__dict__ | self.__dict__)

    if not TYPE_CHECKING:  # or mypy would accept any attribute

        def __getattr__(self, name):
            pending = None if name.startswith("_") else getattr(self, "_pending", None)
            if type(pending) is type(self):
                value = getattr(pending, name)
                if not isinstance(value, (list, dict, Record)):
                    return value
                return self.__dict__.setdefault(name, _copied(value))
            if pending and name in pending:
                return self.__dict__.setdefault(name, pending[name]())
            return super().__getattr__(name)

        @model_serializer(mode="wrap")
        def _serialise(self, dump: SerializerFunctionWrapHandler):  # a type would hide the schema
            return dump(self._for_reading())

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DeferredRecord):
            other.complete()
        return Record.__eq__(self.complete(), other)

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        return Record.__iter__(self.complete())

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        return Record.__repr_args__(self.complete())

    def __getstate__(self) -> dict[Any, Any]:
        return Record.__getstate__(self.complete())

    def __copy__(self) -> Self:
        return BaseModel.__copy__(self.complete())

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return BaseModel.__deepcopy__(self.complete(), memo)


def _copied(value: Any) -> Any:
    """A deep copy of a report's data, several times quicker than `copy.deepcopy` gives."""
    if isinstance(value, list):
        return list(map(_copied, value))
    if isinstance(value, dict):
        return {key: _copied(each) for key, each in value.items()}
    if isinstance(value, Record):
        value = value.__copy__()
        _set(value, "__dict__", _copied(value.__dict__))
    return value
