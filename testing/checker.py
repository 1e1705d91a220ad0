"""One call that tests a kernel against a reference, everywhere it may have to run."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from xpusim.configs import DeviceSpec, builtin_names, load_spec
from xpusim.configs.errors import suggest
from xpusim.configs.files import RESERVED
from xpusim.configs.installing import install_command
from xpusim.devices import InvalidArgument, PreconditionNotMet, Unavailable
from xpusim.devices.device import Precision
from xpusim.kernels.registry import REGISTRY, KernelKey
from xpusim.memory import DType, as_dtype
from xpusim.memory.dtypes import DTypeLike
from xpusim.testing.aliasing import declared_aliases
from xpusim.testing.cases import (
    Case,
    Operator,
    Reference,
    never_aliased,
    operator_name,
)
from xpusim.testing.constants import Constants
from xpusim.testing.coverage import Coverage, Gap, Skipped
from xpusim.testing.cpp_kernels import also_for_cpp
from xpusim.testing.operands import flat
from xpusim.testing.trial import Drawn, Trial
from xpusim.testing.values import RangeRule, call_with, with_derived, with_ranges

if TYPE_CHECKING:
    from xpusim.testing.generation import ShapeRule, Sizes

_DIRECTED_EXAMPLES = 8
_FURTHER_EXAMPLES = 50


@dataclass(frozen=True)
class CheckSummary:
    """What a passing check covered. `gave_up` counts runs that ran out of memory and said so.

    `compared` counts the different cases that had values to compare, and `in_place` the runs with
    shared memory. `uncompared` names the outputs whose values were never compared.
    """

    cases: int
    runs: int
    skipped: int
    gave_up: int
    devices: list[str]
    dtypes: list[str]
    compared: int = 0
    in_place: int = 0
    uncompared: list[str] = field(default_factory=list)


@also_for_cpp
def check_kernel(
    operator: Operator,
    reference: Reference,
    shapes: "Mapping[str, ShapeRule]",
    *,
    attrs: Mapping[str, object] | None = None,
    dims: "Mapping[str, Sizes] | None" = None,
    where: Callable[..., bool] | None = None,
    dtypes: Mapping[str, DTypeLike] | None = None,
    devices: Iterable[DeviceSpec | str] | None = None,
    precision: Precision = "native",
    rtol: float | None = None,
    atol: float | None = None,
    allow: Iterable[str] = (),
    examples: int = 25,
    seed: int = 0,
    ranges: Mapping[str, RangeRule] | None = None,
    derived: Mapping[str, Callable[..., Any]] | None = None,
    inplace: Mapping[str, str] | None = None,
) -> CheckSummary:
    """Test an operator against `reference(**inputs, **attrs)`; raise KernelMismatch if it fails.

    A shape is names and numbers ("n c h w"), a function of dimensions and attributes, or a list of
    shapes for a list of tensors. An attribute is a value, a set to choose from, or a hypothesis
    strategy. `dims` limits a dimension's sizes, `where` the cases, and `dtypes` fixes an input's
    type. `ranges` bounds an input's values, `derived` computes them from other inputs, and
    `inplace` maps an input to the output that may have its memory. A reference raises ValueError
    for a case that is not valid; if too few are left, PreconditionNotMet says why. The operator may
    also be the path of a Paddle kernel in C++.
    """
    __tracebackhide__ = True
    try:
        from hypothesis import strategies as st

        from xpusim.testing.generation import FOUR_DIFFERENT, CaseSpace
    except ModuleNotFoundError:
        raise Unavailable(
            f"check_kernel needs hypothesis: {install_command('hypothesis')}"
        ) from None
    name, allowed = operator_name(operator), list(allow)
    ranges, derived = ranges or {}, derived or {}
    table = REGISTRY.kernels(name)
    signature = next(iter(table.values())).signature
    space = CaseSpace.of(signature, shapes, dims or {}, attrs or {}, derived)
    _require_usable(shapes, ranges, derived, examples)
    fixed = {key: as_dtype(dtype) for key, dtype in (dtypes or {}).items()}
    if isinstance(devices, str | DeviceSpec):
        devices = [devices]
    trial = Trial(
        list(devices or _generations({key.backend.kind for key in table})),
        precision,
        declared_aliases(inplace or {}, {**shapes, **derived}),
        seed,
    )

    def make_case(known: dict[str, Any], values_seed: int, dtype: DType) -> Case:
        if where and not call_with(where, known):
            raise Skipped(Gap.WHERE)
        sizes = space.shapes(known)
        if [] in sizes.values() or any(min(each, default=0) < 0 for each in flat(sizes).values()):
            raise Skipped(Gap.SHAPE)
        chosen = {key: known[key] for key in space.attrs}
        case = Case(name, reference, sizes, dtype, fixed, chosen, rtol, atol, allowed)
        case = with_derived(with_ranges(case, ranges, known, values_seed), derived, known)
        try:
            _ = case.expected
        except ValueError as error:
            raise Skipped(Gap.REFUSED, str(error)) from None
        return case

    def draw(drawn: tuple[dict[str, Any], int], dtype: DType, coverage: Coverage) -> Drawn | None:
        known, values_seed = drawn
        key = repr((sorted(known.items()), values_seed))
        try:
            case = make_case(known, values_seed, dtype)
        except Skipped as skipped:
            coverage.gaps[key] = skipped.gap
            if skipped.gap is Gap.REFUSED:
                coverage.refusals[skipped.detail] += 1
            return None
        filled = [array.size > 0 for array in case.inputs.values()]
        empty = not all(filled) and (space.is_at_zero(known) or not any(filled))
        return Drawn(case, key, empty, known)

    def cases(dtype: DType, corner: Mapping[str, Any]) -> Any:
        known = st.fixed_dictionaries({**space.dims, **space.attrs, **corner})
        drawn = st.tuples(known, st.integers(0, 2**16) if ranges else st.just(0))
        return drawn.map(partial(draw, dtype=dtype, coverage=coverages[dtype]))

    # Random cases, then the corners that chance might miss.
    corners: list[dict[str, Any]] = [{}, *({dim: st.just(0)} for dim in space.free_dims)]
    if "paddings" in space.free_attrs:
        corners.insert(1, {"paddings": FOUR_DIFFERENT})
    served = {
        dtype: specs
        for dtype in dict.fromkeys(key.dtype for key in table)
        if (specs := [each for each in trial.devices if _serves(table, trial.spec(each), dtype)])
    }
    coverages = {dtype: Coverage(examples) for dtype in served}
    for dtype, specs in served.items():
        coverage = coverages[dtype]
        for corner in corners:
            count = _DIRECTED_EXAMPLES if corner else examples
            trial.search(cases(dtype, corner), specs, count, coverage)
        if coverage.wants_more:
            trial.search(cases(dtype, {}), specs, _FURTHER_EXAMPLES, coverage, only_new=True)

    # Built-in kernels under the same name are no stand-in for the caller's own.
    kinds = {trial.spec(each).kind for each in trial.devices}
    passed = getattr(operator, "kernel_function", None)
    own = [
        key
        for key, kernel in table.items()
        if not kernel.built_in and (kernel.function is passed or key.backend.kind in kinds)
    ]
    for dtype, coverage in coverages.items():
        if not any(key.dtype == dtype for key in own or table):
            continue
        if coverage.compared < coverage.needed:
            raise PreconditionNotMet(coverage.shortfall(f"{name} for {dtype}"))
        constants = Constants([*trial.counted[dtype].values()], ranges, derived)
        varied = {output: constants.varied(output) for output in constants.values}
        for drawn in chain.from_iterable(varied.values()):
            trial.require_pass(drawn, served[dtype], coverage)
        if (ranges or derived) and not any(varied.values()) and constants.is_every_output:
            constants.require_no_other_values(f"{name} for {dtype}")
    if not served or (own and not trial.counts["own"]):
        keys = dict.fromkeys(f"{key.backend.name} {key.dtype}" for key in own or table)
        raise PreconditionNotMet(
            f"No kernel of {name} for {', '.join(keys)} ran on "
            f"{', '.join(trial.spec(each).name for each in trial.devices)}, so nothing was "
            "checked. Name a device of its kind in `devices`, and see that no built-in kernel is "
            "preferred to it."
        )
    for alias, obstacle in trial.obstacles.items():
        if obstacle:
            raise never_aliased(alias, obstacle)
    first = next((each for each in signature.inputs if each in {**shapes, **derived}), "")
    used = [each for each in trial.devices if any(each in specs for specs in served.values())]
    return CheckSummary(
        **{key: trial.counts[key] for key in ("cases", "runs", "skipped", "gave_up", "in_place")},
        devices=[trial.spec(each).name for each in used],
        dtypes=[*{fixed.get(first, t).name: t for t in served if coverages[t].compared}],
        compared=sum(coverage.compared for coverage in coverages.values()),
        uncompared=[output for output, compared in trial.outputs.items() if not compared],
    )


def _require_usable(
    shapes: Mapping[str, object],
    ranges: Mapping[str, object],
    derived: Mapping[str, object],
    examples: int,
) -> None:
    if examples < 1:
        raise InvalidArgument(f"examples must be at least 1, not {examples}.")
    for name in ranges.keys() - shapes.keys():
        raise InvalidArgument(
            f"`ranges` names '{name}', which is not in `shapes`. {suggest(name, shapes)}"
        )
    for name, rule in derived.items():
        if not callable(rule) or isinstance(rule, np.ufunc):
            raise InvalidArgument(
                f"derived['{name}'] must be a function whose parameters name other inputs, such "
                "as lambda x: np.exp(x)."
            )


def _serves(table: Iterable[KernelKey], spec: DeviceSpec, dtype: DType) -> bool:
    return any(key.dtype == dtype and key.backend.kind in (spec.kind, "cpu") for key in table)


@cache
def _one_of_each_architecture() -> tuple[DeviceSpec, ...]:
    # The last name of each wins, and a newly added card must not change what a test runs on.
    names = sorted(builtin_names(), key=lambda name: bool(RESERVED.fullmatch(name)))
    chosen = {spec.architecture: spec for spec in map(load_spec, names)}.values()
    return tuple(sorted(chosen, key=lambda spec: spec.name))


def _generations(kinds: Iterable[str]) -> list[str]:
    return [spec.name for spec in _one_of_each_architecture() if spec.kind in kinds]
