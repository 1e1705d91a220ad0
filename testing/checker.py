"""One call that tests a kernel against a reference, everywhere it may have to run."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from random import Random
from typing import TYPE_CHECKING, Any

from xpusim.configs import DeviceSpec, builtin_names, load_spec
from xpusim.devices import InvalidArgument, PreconditionNotMet, Unavailable
from xpusim.devices.device import Precision
from xpusim.kernels.registry import REGISTRY, KernelKey
from xpusim.memory import DType, as_dtype
from xpusim.memory.arena import ARENA_ALIGNMENT
from xpusim.memory.dtypes import DTypeLike
from xpusim.testing.cases import (
    Case,
    KernelMismatch,
    Operator,
    Outcome,
    Reference,
    Setting,
    attempt,
    diagnose,
    operator_name,
)
from xpusim.testing.reproduction import code_for

if TYPE_CHECKING:
    from xpusim.testing.generation import ShapeRule, Sizes

_DIRECTED_EXAMPLES = 8


@dataclass(frozen=True)
class CheckSummary:
    """What a passing check covered. `gave_up` counts clean errors for want of memory."""

    cases: int
    runs: int
    skipped: int
    gave_up: int
    devices: list[str]
    dtypes: list[str]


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
) -> CheckSummary:
    """Test an operator against `reference(**inputs, **attrs)`; raise KernelMismatch if it fails.

    A shape is names and numbers ("n c h w"), or a function of dimensions and attributes. An
    attribute is a value, a set to choose from, or a hypothesis strategy. `dims` limits a
    dimension's sizes, `where` the cases, and `dtypes` fixes an input's type. A reference raises
    ValueError for a case that is not valid.
    """
    __tracebackhide__ = True
    try:
        from hypothesis import strategies as st

        from xpusim.testing.generation import FOUR_DIFFERENT, Space, call_with
    except ModuleNotFoundError:
        raise Unavailable("check_kernel needs hypothesis: pip install hypothesis") from None
    name = operator_name(operator)
    table = REGISTRY.kernels(name)
    space = Space.of(next(iter(table.values())).signature, shapes, dims or {}, attrs or {})
    fixed = {key: as_dtype(dtype) for key, dtype in (dtypes or {}).items()}
    kinds = {key.backend.kind for key in table}
    trial = _Trial(list(devices or _generations(kinds)), precision)

    def make_case(known: dict[str, Any], dtype: DType) -> Case | None:
        if where and not call_with(where, known):
            return None
        sizes = space.shapes(known)
        if any(dim < 0 for shape in sizes.values() for dim in shape):
            return None
        chosen = {key: known[key] for key in space.attrs}
        case = Case(name, reference, sizes, dtype, fixed, chosen, rtol, atol, list(allow))
        try:
            expected = case.expected
        except ValueError as error:
            trial.last_refusal = f" The reference last raised: {error}"
            return None
        if expected is None:
            raise PreconditionNotMet("The reference returned None; return the expected output.")
        return case

    # Random cases, then the corners that chance might miss.
    corners: list[dict[str, Any]] = [{}, *({dim: st.just(0)} for dim in space.free_dims)]
    if "paddings" in space.free_attrs:
        corners.insert(1, {"paddings": FOUR_DIFFERENT})
    all_dtypes = list(dict.fromkeys(key.dtype for key in table))
    for dtype in all_dtypes:
        specs = [each for each in trial.devices if _serves(table, trial.spec(each), dtype)]
        for corner in corners if specs else ():
            drawn = st.fixed_dictionaries({**space.dims, **space.attrs, **corner})
            cases = drawn.map(partial(make_case, dtype=dtype))
            trial.search(cases, specs, _DIRECTED_EXAMPLES if corner else examples, seed)
    if not trial.counts["filled"]:
        raise PreconditionNotMet(
            f"No case of {name} with any elements was valid, so nothing was checked; look at "
            f"`shapes`, `where` and `devices`.{trial.last_refusal}"
        )
    return CheckSummary(
        **{key: trial.counts[key] for key in ("cases", "runs", "skipped", "gave_up")},
        devices=[
            spec.name
            for spec in map(trial.spec, trial.devices)
            if any(_serves(table, spec, t) for t in all_dtypes)
        ],
        dtypes=[dtype.name for dtype in all_dtypes],
    )


def _serves(table: Iterable[KernelKey], spec: DeviceSpec, dtype: DType) -> bool:
    return any(key.dtype == dtype and key.backend.kind in (spec.kind, "cpu") for key in table)


@cache
def _one_of_each_architecture() -> tuple[DeviceSpec, ...]:
    return tuple({spec.architecture: spec for spec in map(load_spec, builtin_names())}.values())


def _generations(kinds: Iterable[str]) -> list[str]:
    return [spec.name for spec in _one_of_each_architecture() if spec.kind in kinds]


class _Trial:
    """Runs cases in every setting, and shrinks the first that fails."""

    def __init__(self, devices: list[DeviceSpec | str], precision: Precision) -> None:
        self.devices = devices
        self.counts: Counter[str] = Counter()
        self.last_refusal = ""
        self._precision = precision
        self._specs: dict[tuple[int, int | None], DeviceSpec] = {}

    def spec(self, device: DeviceSpec | str, l3_bytes: int | None = None) -> DeviceSpec:
        key = (self.devices.index(device), l3_bytes)
        if key not in self._specs:
            self._specs[key] = load_spec(
                device, None if l3_bytes is None else {"l3.size": l3_bytes}
            )
        return self._specs[key]

    def search(
        self, cases: Any, devices: Sequence[DeviceSpec | str], examples: int, seed: int
    ) -> None:
        __tracebackhide__ = True
        from hypothesis import HealthCheck, find, settings
        from hypothesis.errors import NoSuchExample, Unsatisfiable

        def valid(case: Case | None) -> bool:
            self.counts["skipped"] += case is None
            return case is not None

        quiet = settings(
            max_examples=examples,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )
        try:
            smallest = find(
                cases.filter(valid),
                lambda case: self._failure(case, devices) is not None,
                settings=quiet,
                random=Random(seed),
            )
        except (NoSuchExample, Unsatisfiable):
            return
        failure = self._failure(smallest, devices)
        assert failure is not None
        setting, outcome = failure
        conditions = [f"{smallest.operator} fails on {self.spec(setting.device).name}"]
        conditions += [f"with {size:,} bytes of L3" for size in setting.overrides.values()]
        if setting.fail_allocation:
            conditions.append(f"when its allocation number {setting.fail_allocation} fails")
        raise KernelMismatch(
            f"{' '.join(conditions)}:\n{diagnose(smallest, setting, outcome)}\n\n"
            "To reproduce it:\n\n" + textwrap.indent(code_for(smallest, setting), "    ")
        )

    def _failure(
        self, case: Case, devices: Sequence[DeviceSpec | str]
    ) -> tuple[Setting, Outcome] | None:
        self.counts["cases"] += 1
        self.counts["filled"] += (
            any(array.size for array in case.inputs.values()) or not case.inputs
        )
        for device in devices:
            for setting, outcome in self._runs(case, device):
                self.counts["runs"] += 1
                self.counts["gave_up"] += outcome.gave_up
                if outcome.problem:
                    return setting, outcome
        return None

    def _runs(self, case: Case, device: DeviceSpec | str) -> Iterator[tuple[Setting, Outcome]]:
        """L3 ample, tight and absent; then each allocation failing in turn, with and without L3."""

        def run(l3_bytes: int | None, fail: int | None = None) -> tuple[Setting, Outcome]:
            overrides = {} if l3_bytes is None else {"l3.size": l3_bytes}
            setting = Setting(device, overrides, fail, self._precision)
            return setting, attempt(case, setting, self.spec(device, l3_bytes))

        yield (ample := run(None))
        if ample[1].gave_up:
            raise InvalidArgument(f"{dict(case.shapes)} does not fit {self.spec(device).name}.")
        sizes: dict[int | None, int] = {None: ample[1].allocations}
        if used := ample[1].l3_bytes:
            if used > ARENA_ALIGNMENT:
                yield run(used - ARENA_ALIGNMENT)
            yield (absent := run(0))
            if absent[1].allocations != ample[1].allocations:
                sizes[0] = absent[1].allocations
        for l3_bytes, allocations in sizes.items():
            for nth in range(1, allocations + 1):
                yield run(l3_bytes, nth)
