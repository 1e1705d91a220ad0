"""The dimensions that a model leaves open, from `--dim` and from the inputs that are given."""

import shlex
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from xpusim.configs.errors import suggest
from xpusim.devices import InvalidArgument
from xpusim.memory.buffer import as_shape
from xpusim.models.files import Declared
from xpusim.numerics.arrays import Shape

Dim: TypeAlias = int | str | None

# Any model's leading dimension answers to this name.
_BATCH = "batch"
# Exporters write these for dimensions that have nothing to do with each other.
_NO_NAMES = ("?", "-1", "None")


class Dimensions:
    """`exported_batch` is the leading dimension that the model fixes, if another is used."""

    def __init__(
        self, model: str, declared: Mapping[str, Declared], stated: Mapping[str, int]
    ) -> None:
        self._model = model
        self._dims = {
            name: each.dims and tuple(None if dim in _NO_NAMES else dim for dim in each.dims)
            for name, each in declared.items()
        }
        ranked = [dims for dims in self._dims.values() if dims]
        symbols = [dim for dims in ranked for dim in dims if isinstance(dim, str)]
        names = dict.fromkeys(term for dim in symbols for term in (dim, *_terms(dim)))
        leads = [dims[0] for dims in ranked if len(dims) > 1]
        leads += [dims[0] for dims in ranked if not isinstance(dims[0], int)]
        self._stated = {name: as_shape([size])[0] for name, size in stated.items()}
        known = [name for name in names if not name.isdecimal()] + [_BATCH] * bool(leads)
        for name in self._stated.keys() - set(known):
            raise InvalidArgument(f"{model} has no dimension '{name}'. {suggest(name, known)}")
        self._fixed_batch: int | None = None
        self.exported_batch: int | None = None
        if leads and _BATCH not in names:
            self._name_batch(leads[0])
        self._sizes = dict(self._stated)

    def _name_batch(self, lead: Dim) -> None:
        if isinstance(lead, str):
            size = self._stated.get(_BATCH)
            if size is not None and self._stated.setdefault(lead, size) != size:
                raise InvalidArgument(f"The batch of {self._model} is '{lead}'; give it one size.")
            return
        self._fixed_batch = lead
        for name, dims in self._dims.items():
            if dims and dims[0] == lead and (len(dims) > 1 or lead is None):
                self._dims[name] = (_BATCH, *dims[1:])

    def learn(self, name: str, shape: Shape, given_as: str) -> None:
        """Given inputs may differ in a name, as runtimes allow and some exporters rely on."""
        dims = self._dims[name]
        if dims is None:
            return
        wanted = [self._stated.get(dim) if isinstance(dim, str) else dim for dim in dims]
        if len(dims) != len(shape) or any(
            size not in (None, got) for size, got in zip(wanted, shape, strict=True)
        ):
            shown = (dim if size is None else size for dim, size in zip(dims, wanted, strict=True))
            raise InvalidArgument(
                f"The input '{name}' is {given_as}, but {self._model} takes {_spelt(shown)}."
            )
        for dim, size in zip(dims, shape, strict=True):
            if isinstance(dim, str):
                self._sizes.setdefault(dim, size)
            if dim == _BATCH and size != self._fixed_batch:
                self.exported_batch = self._fixed_batch

    def shapes(self, names: Iterable[str]) -> dict[str, Shape]:
        """Of inputs that are not given. All that is missing is asked for at once."""
        fixed = self._fixed_batch
        if fixed is not None and self._sizes.setdefault(_BATCH, fixed) != fixed:
            self.exported_batch = fixed
        flags = {name: self._missing(name) for name in names}
        if any(flags.values()):
            shapes = (f"'{name}' is {self._described(name)}" for name in flags if flags[name])
            wanted = dict.fromkeys(flag for each in flags.values() for flag in each)
            raise InvalidArgument(
                f"{self._model} leaves dimensions open: {'; '.join(shapes)}. Give "
                f"{' '.join(wanted)}, or the inputs themselves with --inputs."
            )
        return {name: as_shape(map(self._size, self._dims[name] or ())) for name in flags}

    def _described(self, name: str) -> str:
        """A batch that the model fixes is not one of the open dimensions."""
        dims = self._dims[name]
        if dims and dims[0] == _BATCH and self._fixed_batch is not None:
            dims = (self._sizes[_BATCH], *dims[1:])
        return _spelt(dims)

    def _missing(self, name: str) -> list[str]:
        dims = self._dims[name]
        if dims is None or None in dims:
            return [f"--shape {shlex.quote(f'{name}=SHAPE')}"]
        symbols = (dim for dim in dims if isinstance(dim, str) and dim not in self._sizes)
        terms = (term for dim in symbols for term in _terms(dim) if not term.isdecimal())
        return [f"--dim {shlex.quote(f'{term}=SIZE')}" for term in terms if term not in self._sizes]

    def _size(self, dim: Dim) -> int:
        terms = [str(dim)] if dim in self._sizes else _terms(str(dim))
        return sum(self._sizes[term] if term in self._sizes else int(term) for term in terms)


def _spelt(dims: Iterable[Dim] | None) -> str:
    if dims is None:
        return "of any shape"
    return f"[{', '.join('?' if dim is None else str(dim) for dim in dims)}]"


def _terms(dim: str) -> list[str]:
    """Exporters name a mask's length by a sum, such as `past + 1`."""
    terms = [term.strip() for term in dim.split("+")]
    is_sum = all(term.isidentifier() or term.isdecimal() for term in terms)
    return terms if is_sum else [dim]
