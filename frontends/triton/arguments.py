"""A launch's arguments, flattened as the compiled kernel takes them."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from xpusim.frontends.pytorch.card import Card
from xpusim.frontends.pytorch.pinned import is_pinned
from xpusim.frontends.pytorch.tensors import Storage, find_storage
from xpusim.frontends.triton.ir import Type
from xpusim.frontends.triton.numbers import wrapped
from xpusim.kernels.tiles.launching import argument_text
from xpusim.memory.errors import InvalidArgument, Unimplemented
from xpusim.numerics.arrays import Shape

# The widest alignment that changes an access's cost.
_LINE_BYTES = 128


class TensorArgument(NamedTuple):
    """`start` and `strides` are in elements. With no `shape` it may use its whole storage."""

    name: str
    storage: Storage
    start: int
    shape: Shape | None
    strides: Shape


def flatten(card: Card, source: Any, given: Sequence[Any], types: list[Type]) -> list[Any]:
    """Tensors, Python's integers and NumPy's floats, for the kernel of this ASTSource."""
    signature = list(source.signature.items())
    if len(given) != len(signature):  # as older releases took them, and FlagGems may give them
        declared = {each.name for each in source.fn.params if each.is_constexpr}
        signature = [each for each in signature if each[0] not in declared]
        card.note(
            f"{source.name} was launched without its constexpr arguments, which Triton's own "
            "launcher counts on since release 3.3. It may fail on a real card."
        )
    if len(given) != len(signature):
        raise TypeError(f"{source.name} takes {len(source.signature)} arguments, not {len(given)}.")
    pairs = zip(signature, given, strict=True)
    named = [part for (name, kind), value in pairs for part in _parts(name, kind, value)]
    return [_converted(card, *each, kind) for each, kind in zip(named, types, strict=True)]


def tensors_among(arguments: Sequence[Any]) -> list[TensorArgument]:
    return [each for each in arguments if isinstance(each, TensorArgument)]


def argument_texts(source: Any, arguments: Sequence[Any]) -> dict[str, str]:
    """By name, the arguments and then the constants that were compiled in."""
    names = [name for name, kind in source.signature.items() if kind != "constexpr"]
    if len(names) != len(arguments):  # tuples and descriptors have been taken apart
        names = [getattr(each, "name", f"argument {at}") for at, each in enumerate(arguments)]
    texts = {}
    for name, each in zip(names, arguments, strict=True):
        if isinstance(each, TensorArgument):
            kind = source.signature.get(name)
            texts[name] = f"{kind[1:] if str(kind)[0] == '*' else ''}{list(each.shape or ())}"
        else:
            texts[name] = argument_text(each)
    for (at, *within), constant in source.constants.items():
        value = getattr(constant, "value", constant)
        name = source.fn.arg_names[at] + "".join(f"[{index}]" for index in within)
        texts[name] = argument_text(getattr(value, "name", value))
    return texts


def situation(arguments: Sequence[Any]) -> Hashable:
    """All that a launch's accesses depend on, unless they depend on data."""
    storages = [each.storage for each in tensors_among(arguments)]

    def summary(each: Any) -> Hashable:
        if not isinstance(each, TensorArgument):
            return repr(each)
        storage = each.storage
        assert storage.ref is not None
        place = storage.ref.allocation.address % _LINE_BYTES
        return storages.index(storage), storage.nbytes, place, each[2:]

    return tuple(map(summary, arguments))


def _parts(name: str, kind: Any, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(kind, tuple):
        for index, (inner, part) in enumerate(zip(kind, value, strict=True)):
            yield from _parts(f"{name}[{index}]", inner, part)
    elif kind.startswith("tensordesc"):
        sizes, flags = [*value.shape, *value.strides], [value.padding == "nan"]
        flags += [value.round_f32_to_tf32] if hasattr(value, "round_f32_to_tf32") else []
        yield from ((name, part) for part in (value.base, *sizes, *flags, *sizes))
    elif kind != "constexpr":
        yield name, value


def _converted(card: Card, name: str, value: Any, kind: Type) -> Any:
    if kind.is_float:
        return kind.dtype.type(value)
    if kind.is_integer:
        return bool(value) if kind.element == "i1" else wrapped(int(value), 8 * kind.dtype.itemsize)
    tensor = value
    while not isinstance(tensor, torch.Tensor):  # `triton.reinterpret` and its like wrap one
        if (tensor := getattr(tensor, "base", getattr(tensor, "_base", None))) is None:
            raise Unimplemented(
                f"The argument {name} is a {type(value).__name__}. Pointers that are not PyTorch's "
                "tensors are not simulated."
            )
    storage = find_storage(tensor)
    if not storage and is_pinned(tensor):
        raise Unimplemented(
            f"{name} is pinned host memory, whose use by a kernel is not simulated."
        )
    if not (storage and storage.ref):
        raise ValueError(f"Pointer argument ({name}) cannot be accessed from Triton (cpu tensor?)")
    if storage.owner is not card:
        raise InvalidArgument(f"{name} is on another virtual card; pass it through .cpu().")
    # Libraries zero a stride only to pass the others, and still index along that axis.
    is_expanded = any(
        n > 1 and not step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    if tensor is value and tensor.itemsize == kind.dtype.itemsize and not is_expanded:
        start = int(tensor.storage_offset())
        return TensorArgument(name, storage, start, tuple(tensor.shape), tensor.stride())
    start = (value.data_ptr() - storage.ref.allocation.address) // kind.dtype.itemsize
    return TensorArgument(name, storage, start if storage.nbytes else 0, None, ())
