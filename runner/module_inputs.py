"""The arguments of a module's `forward`: from arrays, from tensors, or invented for a shape."""

import inspect
import re
import zlib
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from inspect import Parameter
from math import prod
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import Embedding, EmbeddingBag, Module

from xpusim.configs.errors import suggest
from xpusim.devices import InvalidArgument
from xpusim.frontends.pytorch.card import KEPT_INTEGERS
from xpusim.frontends.pytorch.module_copies import as_array
from xpusim.frontends.pytorch.module_steps import Arguments, Feed
from xpusim.memory import Layout, as_dtype
from xpusim.memory.buffer import as_shape
from xpusim.memory.host import require_host_memory
from xpusim.memory.layouts import as_layout
from xpusim.numerics.arrays import Array, Shape
from xpusim.runner.inputs import Shaped, Stored
from xpusim.runner.module_targets import VARIADIC, ModuleTarget
from xpusim.runner.options import Options

_INDICES = re.compile(r"(.*_)?(ids|idx|index|indices|tokens|labels?|attention_mask)")
# In torch.nn, True hides a position. Elsewhere, 1 keeps it.
_HIDING_MASK = re.compile(r".*padding_mask|(src|tgt|memory|attn)_mask")
_INVENTED_BYTES = 8


class Binder:
    """With a `batch`, each input that leads with the first one's size is given that instead."""

    def __init__(
        self,
        target: ModuleTarget,
        options: Options,
        attributes: Mapping[str, object],
        batch: int | None,
        values: bool,
        note: Callable[[str], None],
    ) -> None:
        self._target, self._options, self._attributes = target, options, attributes
        self._batch, self._values, self._note = batch, values, note

    def __call__(self, module: Module) -> Arguments:
        parameters = inspect.signature(module.forward).parameters
        names = self._names(parameters)
        sources = {name: _plain(self._options["inputs"][given]) for name, given in names.items()}
        last = self._channels_last(names.values())
        shapes = {name: as_shape(source.shape) for name, source in sources.items()}
        batch = next((shape[0] for shape in shapes.values() if shape), None)
        if self._batch is not None and batch is None:
            raise InvalidArgument(f"{self._target.name} has no input with a batch; give a --shape.")
        feeds, invented = {}, []
        for index, (name, source) in enumerate(sources.items()):
            if self._batch not in (None, batch) and shapes[name][:1] == (batch,):
                dtype = source.dtype if isinstance(source, Shaped) else _array_type(source)
                source = Shaped((self._batch or 0, *shapes[name][1:]), dtype)
            if isinstance(source, Shaped):
                feed = self._invent(module, names[name], source, is_first=index == 0)
                invented += [repr(names[name])] * (feed.values is not None)
            else:
                feed = self._given(source)
            if names[name] in last and len(feed.shape) != 4:
                raise InvalidArgument(f"'{name}' is {list(feed.shape)}; only rank 4 can be NHWC.")
            feeds[name] = feed._replace(channels_last=names[name] in last)
        if invented:
            self._note(
                f"No values were given for {', '.join(invented)}, so they are invented from the "
                f"seed, {self._options.get('seed', 0)}."
            )
        positional = _positional(parameters, feeds, self._attributes)
        return Arguments(feeds, self._attributes, positional, self._batch or batch)

    def _names(self, parameters: Mapping[str, Parameter]) -> dict[str, str]:
        """The name that each input was given under, by its parameter's, in `forward`'s order."""
        target, inputs = self._target, self._options.get("inputs", {})
        named = [name for name, each in parameters.items() if each.kind not in VARIADIC]
        kinds = {each.kind for each in parameters.values()}
        required = [name for name in named if parameters[name].default is Parameter.empty]
        required = [name for name in required if name not in self._attributes]
        for name in self._attributes:
            known = [*named, *target.factory_parameters()]
            if name in inputs:
                raise InvalidArgument(f"'{name}' is both an input and an attribute; keep one.")
            if name not in named and (Parameter.VAR_KEYWORD not in kinds or _is_typo(name, known)):
                raise InvalidArgument(
                    f"{target.name} has no attribute '{name}'. {suggest(name, known)}"
                )
        # Few know that `Sequential` calls its one argument `input`.
        if len(inputs) == len(required) == 1 and inputs.keys().isdisjoint(named):
            return {required[0]: next(iter(inputs))}
        names = {name: name for name in named if name in inputs}
        # `**kwargs` takes extras, but seldom the only input.
        takes_others = Parameter.VAR_POSITIONAL in kinds or (
            Parameter.VAR_KEYWORD in kinds and bool(names or not named)
        )
        for name in (each for each in inputs if each not in names):
            if isinstance(source := inputs[name], Stored) and not source.named and named:
                self._note(f"Ignored, as {target.name} takes no such input: {name}.")
            elif not takes_others or _is_typo(name, named):
                raise InvalidArgument(
                    f"{target.name} has no input '{name}'. {suggest(name, named)}"
                )
            else:
                names[name] = name
        missing = [name for name in required if name not in names]
        if missing := missing or named[: not (names or self._attributes)]:
            raise InvalidArgument(
                f"{target.name} lacks the input {', '.join(map(repr, missing))}; give it, or its "
                f"shape, as in --shape {missing[0]}=8x128. Names found: "
                f"{', '.join(inputs) or 'none'}."
            )
        return names

    def _channels_last(self, inputs: Collection[str]) -> set[str]:
        layouts = self._options.get("layouts", {})
        for name, layout in layouts.items():
            if name not in inputs:
                raise InvalidArgument(
                    f"A layout is given for '{name}', which is no input. {suggest(name, inputs)}"
                )
            if as_layout(layout) not in (Layout.NCHW, Layout.NHWC):
                raise InvalidArgument(
                    f"A module's input is NCHW or NHWC, and '{name}' is {layout}."
                )
        return {name for name, layout in layouts.items() if as_layout(layout) is Layout.NHWC}

    def _given(self, source: Array | Stored) -> Feed:
        if not isinstance(source, Stored):
            return Feed(source.shape, _array_type(source), source, False)
        is_needed = self._values or prod(source.shape) <= KEPT_INTEGERS
        return Feed(source.shape, _array_type(source), source.load() if is_needed else None, False)

    def _invent(self, module: Module, name: str, source: Shaped, is_first: bool) -> Feed:
        """An estimate needs only integers, since models make shapes and branches of them."""
        shape = as_shape(source.shape)
        if source.dtype is None:
            dtype = _usual_type(module, name, shape, is_first)
        else:
            dtype = as_dtype(_without_torch(source.dtype)).name
        is_float = dtype is None or as_dtype(dtype).is_float
        if not self._values and (is_float or prod(shape) > KEPT_INTEGERS):
            return Feed(shape, dtype, None, False)
        require_host_memory(_INVENTED_BYTES * prod(shape), f"The input '{name}'")
        seed = zlib.crc32(f"{self._options.get('seed', 0)} {name}".encode())
        generator = np.random.default_rng(seed)
        values: Array
        if "mask" in name and (not is_float or _HIDING_MASK.fullmatch(name)):
            values = np.full(shape, not _HIDING_MASK.fullmatch(name))
        elif is_float:
            values = generator.standard_normal(shape, np.float32)
        else:
            values = generator.integers(0, min([2, *_table_sizes(module)]), shape)
        return Feed(shape, dtype, values.astype(as_dtype(dtype or "float32").numpy), False)


def _plain(source: Any) -> Array | Shaped | Stored:
    if isinstance(source, Tensor):
        return Shaped(source.shape, str(source.dtype)) if source.is_meta else as_array(source)
    if isinstance(source, Shaped | Stored):
        return source
    try:
        array = np.asarray(source)
    except ValueError as error:
        raise InvalidArgument(f"An input is no array: {error}") from None
    if array.dtype.kind in "OSU":
        raise InvalidArgument(
            f"An input is {type(source).__name__}, and not an array; pass it in `attrs`."
        )
    return array


def _without_torch(dtype: Any) -> Any:
    return str(dtype).removeprefix("torch.") if str(dtype).startswith("torch.") else dtype


def _array_type(source: Array | Stored) -> str | None:
    """NumPy's default is float64, so that stands for the module's own floats."""
    return None if source.dtype.name == "float64" else source.dtype.name


def _usual_type(module: Module, name: str, shape: Shape, is_first: bool) -> str | None:
    """Indices are known by their name, or by the table that the module starts with."""
    if name.endswith("padding_mask"):
        return "bool"
    layers = (each for each in module.modules() if next(each.parameters(False), None) is not None)
    looks_up = isinstance(next(layers, None), Embedding | EmbeddingBag) and len(shape) <= 2
    is_index = _INDICES.fullmatch(name) or (looks_up and (is_first or name.startswith("target")))
    return "int64" if is_index else None


def _table_sizes(module: Module) -> list[int]:
    return [e.num_embeddings for e in module.modules() if isinstance(e, Embedding | EmbeddingBag)]


def _is_typo(name: str, known: Collection[str]) -> bool:
    """`**kwargs` would swallow it."""
    return bool(get_close_matches(name, known, cutoff=0.85))


def _positional(
    parameters: Mapping[str, Parameter], inputs: Collection[str], attributes: Collection[str]
) -> list[str]:
    """As a user would call it: hooks see only what is passed by position."""
    names: list[str] = []
    for name, each in parameters.items():
        if each.kind is each.VAR_POSITIONAL:
            return names + [given for given in inputs if given not in parameters]
        is_needed = each.default is each.empty or each.kind is each.POSITIONAL_ONLY
        if each.kind > each.VAR_POSITIONAL or not (is_needed and name in (*inputs, *attributes)):
            break
        names.append(name)
    return names
