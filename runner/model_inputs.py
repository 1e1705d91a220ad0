"""A model's inputs: from arrays, from shapes, or from what the model declares."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xpusim.configs.errors import suggest
from xpusim.devices import InvalidArgument
from xpusim.memory import DType, Layout, as_dtype
from xpusim.memory.buffer import as_shape
from xpusim.memory.layouts import LayoutLike, as_layout, to_channels_first, to_channels_last
from xpusim.models.files import Declared
from xpusim.models.graph import Loader, Value
from xpusim.numerics.arrays import Array, Shape
from xpusim.runner.dimensions import Dimensions
from xpusim.runner.inputs import Shaped, Stored
from xpusim.runner.options import Input, Options


def bind(
    model: str, declared: Mapping[str, Declared], options: Options, note: Callable[[str], None]
) -> dict[str, Value]:
    """Each input that is given or has no default, with a shape and a way to get its values."""
    inputs = options.get("inputs", {})
    given = _given(model, declared, inputs, note)
    required = {name: each for name, each in declared.items() if not each.has_default}
    # These come last, since the first input names the batch.
    declared = required | {name: declared[name] for name in given}
    absent = [name for name in required if name not in given]
    if absent and not all(map(_leaves_others_open, inputs.values())):
        raise InvalidArgument(
            f"{model} lacks the input {', '.join(map(repr, absent))}; give it, or its --shape. "
            f"Names found: {', '.join(inputs)}."
        )
    last = _channels_last(declared, options.get("layouts", {}))
    dims = Dimensions(model, required, options.get("dims", {}))
    shapes = {name: _shape_of(name, source) for name, source in given.items()}
    for name, shape in shapes.items():
        given_as = str(list(shape))
        if name in last:
            shape, given_as = to_channels_first(_require_image(name, shape)), f"{given_as} as NHWC"
        if name in required:
            dims.learn(name, shape, given_as)
        else:
            _require_declared_shape(model, name, declared[name], shape, given_as)
    for name, shape in dims.shapes(absent).items():
        shapes[name] = to_channels_last(_require_image(name, shape)) if name in last else shape
    if dims.exported_batch is not None:
        note(f"{model} was exported for a batch of {dims.exported_batch}, and is given another.")
    values = {}
    for name, (_, dtype, _) in declared.items():
        source, shape = given.get(name, Shaped(())), shapes[name]
        if isinstance(source, Shaped):
            _require_type(name, as_dtype(source.dtype or dtype), dtype)
            load: Loader = _Invented(name, shape, dtype, options.get("seed", 0))
        else:
            load = _converted(name, source, dtype, note)
        stored = not isinstance(source, Shaped)
        values[name] = Value(name, shape, dtype, load, channels_last=name in last, stored=stored)
    return values


def _leaves_others_open(source: Input) -> bool:
    """Other data suggests a forgotten input, but a setting, such as a speed, is asked for alone."""
    is_setting = isinstance(source, Stored) and source.named and len(source.shape) < 2
    return is_setting or isinstance(source, Shaped)


def invented(inputs: Iterable[Value]) -> list[str]:
    """The names of those whose values come from the seed."""
    return [value.name for value in inputs if isinstance(value.source, _Invented)]


@contextmanager
def deciding_shapes(inputs: Iterable[Value], note: Callable[[str], None]) -> Iterator[None]:
    """While a model is planned, an input's values are read only to decide a shape or a branch.

    An invented mask or image gives one plausible answer, but an invented size or flag gives none.
    """

    def read(value: Value, load: Loader) -> Array:
        if value.ndim < 2:
            raise InvalidArgument(
                f"The values of the input '{value.name}' decide a shape or a branch, so they are "
                f"needed: give them with --input {value.name}=FILE.npy or --inputs."
            )
        note(f"Shapes or branches follow from values invented for the input '{value.name}'.")
        return load()

    loaders = {each: each.source for each in inputs if isinstance(each.source, _Invented)}
    for value, load in loaders.items():
        value.source = partial(read, value, load)
    try:
        yield
    finally:
        for value, load in loaders.items():
            value.source = load


def without_values(inputs: Mapping[str, Value], keep: bool) -> Mapping[str, Value]:
    """Unless it must `keep` them, the inputs without the caller's arrays."""
    return (
        inputs
        if keep
        else {
            k: replace(v, source=_Invented(k, v.shape, v.dtype, 0), cached=None)
            for k, v in inputs.items()
        }
    )


def batch_of(inputs: Mapping[str, Value]) -> int:
    return next((value.shape[0] for value in inputs.values() if value.ndim > 1), 0)


def batch_dimension(inputs: Mapping[str, Value], declared: Mapping[str, Declared]) -> str | None:
    """The name of the dimension that `batch_of` reads, if it has one."""
    dims = next((declared[name].dims for name, value in inputs.items() if value.ndim > 1), None)
    return dims[0] if dims and isinstance(dims[0], str) else None


def with_batch(
    inputs: Mapping[str, Value], declared: Mapping[str, Declared], batch: int
) -> dict[str, Value]:
    """The inputs for a plan of another batch. A vector grows only if its length is open."""
    old = batch_of(inputs)

    def resized(value: Value) -> Value:
        dims, _, has_default = declared[value.name]
        has_batch = (value.ndim > 1 and not has_default) or (dims and not isinstance(dims[0], int))
        if not has_batch or value.shape[0] != old:
            return value
        shape = (batch, *value.shape[1:])
        return replace(value, shape=shape, source=_Invented(value.name, shape, value.dtype, 0))

    return {name: resized(value) for name, value in inputs.items()}


def _channels_last(declared: Mapping[str, Declared], layouts: Mapping[str, LayoutLike]) -> set[str]:
    for name, layout in layouts.items():
        if name not in declared:
            raise InvalidArgument(
                f"A layout is given for '{name}', which is no input. {suggest(name, declared)}"
            )
        if as_layout(layout) not in (Layout.NCHW, Layout.NHWC):
            raise InvalidArgument(f"A model's input is NCHW or NHWC, and '{name}' is {layout}.")
    return {name for name, layout in layouts.items() if as_layout(layout) is Layout.NHWC}


def _require_declared_shape(
    model: str, name: str, declared: Declared, shape: Shape, given_as: str
) -> None:
    """For an input that stands in for a weight, whose leading dimension is no batch."""
    dims = shape if declared.dims is None else declared.dims
    if len(dims) != len(shape) or any(
        isinstance(dim, int) and dim != size for dim, size in zip(dims, shape, strict=True)
    ):
        wanted = ", ".join("?" if dim is None else str(dim) for dim in dims)
        raise InvalidArgument(f"The input '{name}' is {given_as}, but {model} takes [{wanted}].")


def _require_image(name: str, shape: Shape) -> Shape:
    if len(shape) != 4:
        raise InvalidArgument(f"'{name}' is {list(shape)}; only rank 4 can be NHWC.")
    return shape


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


def _shape_of(name: str, source: Input) -> Shape:
    if isinstance(source, Shaped | Stored):
        return as_shape(source.shape)
    try:
        return np.shape(source)
    except ValueError as error:
        raise InvalidArgument(f"The input '{name}' is no array: {error}") from None


def _require_type(name: str, given: DType, dtype: DType) -> None:
    if given is not dtype:
        raise InvalidArgument(
            f"The input '{name}' is {given}, but the model takes {dtype}. Give it that type; "
            "--precision chooses the arithmetic inside."
        )


def _converted(name: str, source: Input, dtype: DType, note: Callable[[str], None]) -> Loader:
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


@dataclass(frozen=True)
class _Invented:
    """Integers are 0 or 1, which any table has room for, and a mask hides nothing."""

    name: str
    shape: Shape
    dtype: DType
    seed: int

    def __call__(self) -> Array:
        generator = np.random.default_rng(zlib.crc32(f"{self.seed} {self.name}".encode()))
        values: Array
        if self.dtype.is_float:
            values = generator.standard_normal(self.shape, np.float32)
        else:
            values = generator.integers("mask" in self.name.lower(), 2, self.shape, np.uint8)
        return values.astype(self.dtype.numpy, copy=False)
