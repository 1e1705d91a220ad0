"""A model's inputs: from arrays, from shapes, or from what the model declares."""

import zlib
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from xpusim.configs.errors import suggest
from xpusim.devices import InvalidArgument
from xpusim.memory import DType, Layout, as_dtype
from xpusim.memory.buffer import as_shape
from xpusim.memory.dtypes import Array, Shape
from xpusim.memory.layouts import as_layout, to_channels_first, to_channels_last
from xpusim.models.files import Declared
from xpusim.models.graph import Value
from xpusim.runner.inputs import Shaped, Stored
from xpusim.runner.options import Input, Options

# Any model's leading dimension answers to this name.
_BATCH = "batch"


def bind(
    model: str, declared: Mapping[str, Declared], options: Options, note: Callable[[str], None]
) -> dict[str, Value]:
    """Every input, with a shape and a way to get its values."""
    given = _given(model, declared, options.get("inputs", {}), note)
    layouts = options.get("layouts", {})
    for name in layouts.keys() - declared.keys():
        raise InvalidArgument(
            f"A layout is given for '{name}', which is no input. {suggest(name, declared)}"
        )
    last = {name for name, layout in layouts.items() if as_layout(layout) is Layout.NHWC}
    dims = _Dimensions(model, declared, options.get("dims", {}), note)
    shapes = {name: _shape_of(source) for name, source in given.items()}
    for name, shape in shapes.items():
        dims.learn(name, to_channels_first(shape) if name in last else shape)
    dims.require([name for name in declared if name not in given])
    values, invented = {}, []
    load: Callable[[], Array]
    for name, (_, dtype) in declared.items():
        if name not in given:
            shapes[name] = to_channels_last(dims.of(name)) if name in last else dims.of(name)
        source, shape = given.get(name, Shaped(())), shapes[name]
        if name in last and len(shape) != 4:
            raise InvalidArgument(f"'{name}' is {list(shape)}; only rank 4 can be NHWC.")
        if isinstance(source, Shaped):
            _require_type(name, as_dtype(source.dtype or dtype), dtype)
            seed = zlib.crc32(f"{options.get('seed', 0)} {name}".encode())
            load = partial(_invent, name, shape, dtype, seed)
            invented += [name] * (name not in given)
        else:
            load = _converted(name, source, dtype, note)
        values[name] = Value(name, shape, dtype, load, channels_last=name in last)
    if invented and any(
        not isinstance(each, Shaped) for each in options.get("inputs", {}).values()
    ):
        raise InvalidArgument(
            f"{model} lacks the input {', '.join(map(repr, invented))}; give it, or its --shape. "
            f"Names found: {', '.join(options['inputs'])}."
        )
    return values


def _given(
    model: str,
    declared: Mapping[str, Declared],
    inputs: Mapping[str, Input],
    note: Callable[[str], None],
) -> dict[str, Input]:
    """An archive may hold a test case, with its inputs under `in:NAME` and outputs under `out:`."""
    given = {
        name: inputs[key] for name in declared for key in (f"in:{name}", name) if key in inputs
    }
    spare = [name for name in inputs if name not in given and not name.startswith(("in:", "out:"))]
    for name in spare:
        source = inputs[name]
        if isinstance(source, Shaped) or (isinstance(source, Stored) and source.named):
            raise InvalidArgument(f"{model} has no input '{name}'. {suggest(name, declared)}")
    if spare:
        note(f"Ignored, as {model} takes no such input: {', '.join(spare)}.")
    return given


def _shape_of(source: Input) -> Shape:
    return as_shape(source.shape if isinstance(source, Shaped | Stored) else np.shape(source))


class _Dimensions:
    """Named dimensions, from `--dim` and from the inputs that are given."""

    def __init__(
        self,
        model: str,
        declared: Mapping[str, Declared],
        stated: Mapping[str, int],
        note: Callable[[str], None],
    ) -> None:
        self._model, self._note = model, note
        self._declared = {name: each.dims for name, each in declared.items()}
        dims = (dim for each in self._declared.values() for dim in each or ())
        names = [term for dim in dims if isinstance(dim, str) for term in (dim, *_terms(dim))]
        self._stated = {name: as_shape([size])[0] for name, size in stated.items()}
        for name in self._stated.keys() - {*names, _BATCH}:
            known = dict.fromkeys([*names, _BATCH])
            raise InvalidArgument(f"{model} has no dimension '{name}'. {suggest(name, known)}")
        self._leading = None
        if _BATCH not in names:
            lead = next((each[0] for each in self._declared.values() if each and len(each) > 1), 0)
            if isinstance(lead, str) and _BATCH in self._stated:
                self._stated.setdefault(lead, self._stated[_BATCH])
            elif not isinstance(lead, str):
                self._leading = lead
        self._sizes = dict(self._stated)

    def learn(self, name: str, shape: Shape) -> None:
        dims = self._named(name)
        if dims is None:
            return
        wanted = [self._stated.get(dim) if isinstance(dim, str) else dim for dim in dims]
        if len(dims) != len(shape) or any(
            size not in (None, got) for size, got in zip(wanted, shape, strict=True)
        ):
            shown = [dim if size is None else size for dim, size in zip(dims, wanted, strict=True)]
            raise InvalidArgument(
                f"The input '{name}' is {list(shape)}, but {self._model} takes {_spelt(shown)}."
            )
        for dim, size in zip(dims, shape, strict=True):
            if isinstance(dim, str):
                self._sizes.setdefault(dim, size)

    def require(self, names: list[str]) -> None:
        """Ask for all that is missing at once."""
        flags = []
        for name in names:
            dims = self._named(name)
            if dims is None or any(dim is None or dim == "?" for dim in dims):
                flags.append(f"--shape {name}=SHAPE")
            else:
                flags += [f"--dim {t}=N" for dim in dims for t in self._open_terms(dim)]
        if flags:
            shapes = "; ".join(f"'{name}' is {_spelt(self._declared[name])}" for name in names)
            raise InvalidArgument(
                f"{self._model} leaves dimensions open: {shapes}. Give "
                f"{' '.join(dict.fromkeys(flags))}, or the inputs themselves with --inputs."
            )
        if self._leading and self._sizes.get(_BATCH, self._leading) != self._leading:
            self._note(
                f"{self._model} was exported for a batch of {self._leading}, and is run with "
                f"{self._sizes[_BATCH]}."
            )

    def of(self, name: str) -> Shape:
        return as_shape(self._size(dim) for dim in self._named(name) or ())

    def _named(self, name: str) -> tuple[int | str | None, ...] | None:
        dims = self._declared[name]
        if dims and len(dims) > 1 and dims[0] == self._leading:
            return (_BATCH, *dims[1:])
        return dims

    def _size(self, dim: int | str | None) -> int:
        if isinstance(dim, str) and dim in self._sizes:
            return self._sizes[dim]
        if dim == _BATCH and self._leading:
            return self._leading
        terms = _terms(dim) if isinstance(dim, str) else [str(dim)]
        return sum(int(term) if term.isdecimal() else self._sizes[term] for term in terms)

    def _open_terms(self, dim: int | str | None) -> list[str]:
        if not isinstance(dim, str) or dim in self._sizes or (dim == _BATCH and self._leading):
            return []
        return [term for term in _terms(dim) if not term.isdecimal() and term not in self._sizes]


def _terms(dim: str) -> list[str]:
    """Exporters name a mask's length by a sum, such as `past + 1`."""
    return [term.strip() for term in dim.split("+")]


def _spelt(dims: tuple[int | str | None, ...] | list[int | str | None] | None) -> str:
    if dims is None:
        return "of any shape"
    return f"[{', '.join('?' if dim is None else str(dim) for dim in dims)}]"


def _require_type(name: str, given: DType, dtype: DType) -> None:
    if given is not dtype:
        raise InvalidArgument(
            f"The input '{name}' is {given}, but the model takes {dtype}. Give it that type; "
            "--precision chooses the arithmetic inside."
        )


def _converted(
    name: str, source: Input, dtype: DType, note: Callable[[str], None]
) -> Callable[[], Array]:
    """NumPy's default types are float64 and int64, so another width of the same kind is taken."""
    assert not isinstance(source, Shaped)
    read = source.load if isinstance(source, Stored) else partial(np.asarray, source)
    given = source.dtype if isinstance(source, Stored) else as_dtype(read().dtype)
    if given.is_float != dtype.is_float:
        _require_type(name, given, dtype)
    if given is not dtype:
        note(f"The input '{name}' was converted from {given} to the model's {dtype}.")

    def load() -> Array:
        values = read()
        with np.errstate(all="ignore"):
            converted = values.astype(dtype.numpy, copy=False)
        if not dtype.is_float and given is not dtype and not np.array_equal(converted, values):
            raise InvalidArgument(f"The input '{name}' has values that {dtype} cannot hold.")
        return converted

    return load


def _invent(name: str, shape: Shape, dtype: DType, seed: int) -> Array:
    """Integers are 0 or 1, which any table has room for, and a mask hides nothing."""
    generator = np.random.default_rng(seed)
    if dtype.is_float:
        return generator.standard_normal(shape, np.float32).astype(dtype.numpy, copy=False)
    return generator.integers("mask" in name.lower(), 2, shape).astype(dtype.numpy)
