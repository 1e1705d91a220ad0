"""Further inputs for a reference that has given one constant, which any such kernel would match."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xpusim.devices import PreconditionNotMet
from xpusim.numerics.arrays import Array
from xpusim.numerics.random import fill_random
from xpusim.testing.cases import Case
from xpusim.testing.trial import Drawn
from xpusim.testing.values import RangeRule, holds, with_derived, with_ranges

# What inputs are drawn from, mildest first, since a kernel need not take what a reference takes.
_POOLS: Sequence[Sequence[float]] = (
    (1, 2),
    (0, 1, 2),
    (1,),
    (0,),
    range(10),
    range(-10, 11),
    [sign * 10.0**power for sign in (1, -1) for power in range(-4, 5)],
    (np.nan, 1),
    (np.inf, -np.inf, 1),
)
# More than float64 leaves of sums that cancel, with inputs as large as those above.
_NOISE = 1e-9


class Constants:
    """The outputs for which the reference gave one and the same value in all of some cases."""

    def __init__(
        self,
        counted: Sequence[Drawn],
        ranges: Mapping[str, RangeRule],
        derived: Mapping[str, Callable[..., Any]],
    ) -> None:
        self._counted = sorted(counted, key=lambda d: sum(x.size for x in d.case.inputs.values()))
        self._ranges, self._derived = ranges, derived
        seen: dict[object, list[Array]] = {}
        for drawn in counted:
            for output, values in _outputs(drawn.case.expected).items():
                seen.setdefault(output, []).append(values)
        joined = {output: np.concatenate(parts) for output, parts in seen.items()}
        self.values = {o: float(x[0]) for o, x in joined.items() if _is_all(x, x[0])}
        self.is_every_output = len(self.values) == len(seen)

    def varied(self, output: object, *, within_rules: bool = True) -> list[Drawn]:
        """Cases in which an output has another value, smallest first; none if it is constant.

        Inputs keep to `ranges` and `derived` unless `within_rules` is false.
        """
        attributes = (x for drawn in self._counted for x in drawn.case.attrs.values())
        named = sorted({x for x in attributes if isinstance(x, int | float)})
        for pool in (None, *_POOLS, named):
            if found := list(self._varied_by(pool, output, within_rules)):
                return found
        return []

    def require_no_other_values(self, subject: str) -> None:
        """Refuse a check in which only `ranges` or `derived` hold the reference constant."""
        for output, value in self.values.items():
            if self.varied(output, within_rules=False):
                raise PreconditionNotMet(
                    f"The reference gave nothing but {value:g} in every case of {subject}, so a "
                    "kernel that ignores its inputs would pass. Other inputs give other results: "
                    "change `ranges` or `derived` to include them."
                )

    def _varied_by(
        self, pool: Sequence[float] | None, output: object, within_rules: bool
    ) -> Iterator[Drawn]:
        for seed, drawn in enumerate(self._counted):
            # Inputs that upset the reference, or come through it as NaN, are outside its domain.
            try:
                with warnings.catch_warnings(action="error", category=RuntimeWarning):
                    case = _redrawn(drawn.case, pool, seed)
                    if within_rules:
                        case = with_ranges(case, self._ranges, drawn.known, seed)
                        case = with_derived(case, self._derived, drawn.known)
                    values = _outputs(case.expected)[output]
            except Exception:
                continue
            if np.isfinite(values).all() and not _is_all(values, self.values[output]):
                yield drawn._replace(case=case, key=f"{drawn.key} {pool}")


def _redrawn(case: Case, pool: Sequence[float] | None, seed: int) -> Case:
    """With no pool, each input is drawn again from the values that such inputs usually get."""
    generator, values = np.random.default_rng(seed), {}
    for name, array in case.inputs.items():
        dtype = case.dtype_of(name)
        if pool is None:
            fill_random(drawn := np.empty_like(array), int(generator.integers(2**31)))
        else:
            fit = [x for x in pool if dtype.is_float or (x % 1 == 0 and holds(dtype, x))]
            drawn = np.array(generator.choice(fit, array.shape)).astype(array.dtype)
        values[name] = drawn.astype(np.float64) if dtype.is_float else drawn
    return replace(case, values=values)


def _outputs(expected: Any) -> dict[object, Array]:
    """The values of each output that has any, by its name or position."""
    if not isinstance(expected, Mapping):
        expected = dict(enumerate(expected if isinstance(expected, tuple) else [expected]))
    flattened = {output: _values(each) for output, each in expected.items() if each is not None}
    return {output: values for output, values in flattened.items() if values.size}


def _values(output: Any) -> Array:
    if isinstance(output, list | tuple):
        return np.concatenate([np.empty(0), *(_values(x) for x in output if x is not None)])
    return np.asarray(output, np.float64).ravel()


def _is_all(values: Array, constant: float) -> bool:
    return np.allclose(values, constant, rtol=_NOISE, atol=_NOISE)
