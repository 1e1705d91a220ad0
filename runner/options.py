"""The options of a job."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeAlias, TypedDict, cast

from numpy.typing import ArrayLike

from xpusim.configs.errors import suggest
from xpusim.devices import InvalidArgument
from xpusim.devices.device import Precision
from xpusim.memory.dtypes import dtype_named
from xpusim.memory.layouts import LayoutLike
from xpusim.runner.inputs import Shaped, Stored

Input: TypeAlias = ArrayLike | Shaped | Stored

_PRECISIONS = ("native", "float32", "float16", "bfloat16")
_FOR_MODELS = {
    "dims": "--dim",
    "l3_plan": "--l3-plan",
    "no_pass": "--no-pass",
    "layer_errors": "--layer-errors",
}


class Options(TypedDict, total=False):
    """The keyword arguments of `run` and `estimate`; most mirror a command-line option."""

    inputs: Mapping[str, Input]
    attrs: Mapping[str, object]
    layouts: Mapping[str, LayoutLike]
    overrides: Mapping[str, object]
    load: Iterable[str | Path]
    seed: int
    precision: str
    cpu_fallback: bool
    on_cpu: Iterable[str]
    checks: bool
    allow: Iterable[str]
    expected: Mapping[str, ArrayLike | Stored]
    rtol: float | None
    atol: float | None
    dims: Mapping[str, int]
    l3_plan: str
    no_pass: Iterable[str]
    layer_errors: bool
    # Whether to work out what each pass, and other sizes of L3, are worth.
    what_if: bool
    # Called with the nodes done and their total.
    progress: Callable[[int, int], None] | None


def require_known(options: Options) -> None:
    for name in options.keys() - Options.__optional_keys__:
        raise InvalidArgument(
            f"There is no option '{name}'. {suggest(name, Options.__optional_keys__)}"
        )


def refuse_model_options(options: Options, target: str) -> None:
    for key, flag in _FOR_MODELS.items():
        if options.get(key):
            raise InvalidArgument(f"{flag} goes only with a model, which {target} is not.")
    if (precision := precision_of(options)) not in ("native", "float32"):
        raise InvalidArgument(
            f"--precision {precision} goes only with a model. For {target}, give the inputs that "
            f"type, as in --shape x=8x8:{precision}."
        )


def choice(option: str, text: str, known: Sequence[str]) -> str:
    spelt = str(text).strip().lower()
    if spelt not in known:
        raise InvalidArgument(f"{option} must be {', '.join(known[:-1])} or {known[-1]}: '{text}'.")
    return spelt


def precision_of(options: Options) -> Literal["native", "float32", "float16", "bfloat16"]:
    text = str(options.get("precision", "native"))
    dtype = dtype_named(text.strip().lower())
    return cast("Precision", choice("precision", dtype.name if dtype else text, _PRECISIONS))


def device_precision(options: Options) -> Precision:
    return "float32" if precision_of(options) == "float32" else "native"
