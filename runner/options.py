"""The options of a job."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypedDict, cast

from numpy.typing import ArrayLike

from xpusim.configs.errors import suggest
from xpusim.devices import InvalidArgument
from xpusim.devices.device import Precision
from xpusim.memory.dtypes import dtype_named
from xpusim.memory.layouts import LayoutLike
from xpusim.runner.inputs import Shaped, Stored

if TYPE_CHECKING:
    from xpusim.models.passes.precision import ModelPrecision

Input: TypeAlias = ArrayLike | Shaped | Stored

_HALVES = ("float16", "bfloat16")
_QUANTISED = ("int8", "fp8", "w8a16", "w4a16")
_PRECISIONS = ("native", "float32", *_HALVES, *_QUANTISED)
_FOR_MODELS = {
    "dims": "--dim",
    "l3_plan": "--l3-plan",
    "no_pass": "--no-pass",
    "layer_errors": "--layer-errors",
    "assume": "--assume",
    "cut_from": "--cut-from",
    "cut_to": "--cut-to",
    "skip_unknown": "--skip-unknown",
}
_FOR_MODULES = {"train": "--train", "autocast": "--autocast"}
_OPTIMIZERS = (
    *("sgd", "sgd-momentum", "adam", "adam-fused", "adamw", "adamw-fused", "rmsprop", "adagrad"),
    "none",
)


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
    assume: Mapping[str, float | str]
    cut_from: Iterable[str]
    cut_to: Iterable[str]
    skip_unknown: bool
    train: str | None
    autocast: str | None
    cards: int | None
    system: str | Path | None
    # Whether to work out what each pass, and other sizes of L3, are worth. For a PyTorch module,
    # whether to search for the largest batch.
    what_if: bool
    # Called with the nodes done and their total.
    progress: Callable[[int, int], None] | None


def require_known(options: Options) -> None:
    for name in options.keys() - Options.__optional_keys__:
        raise InvalidArgument(
            f"There is no option '{name}'. {suggest(name, Options.__optional_keys__)}"
        )


def refuse_module_options(options: Options, target: str) -> None:
    for key, flag in _FOR_MODULES.items():
        if options.get(key):
            raise InvalidArgument(
                f"{flag} goes only with a torch.nn.Module, which {target} is not."
            )


def check_module_options(options: Options, target: str) -> None:
    """PyTorch runs a module as it is written, so nothing plans it or passes over it."""
    for key, flag in (_FOR_MODELS | {"on_cpu": "--on-cpu"}).items():
        if key != "dims" and options.get(key):
            raise InvalidArgument(f"{flag} does not go with a torch.nn.Module, which {target} is.")
    for name in options.get("dims", {}).keys() - {"batch"}:
        raise InvalidArgument(
            f"{target} has no dimension '{name}': a module has only 'batch'. Put other sizes in "
            "the inputs' shapes."
        )
    if not isinstance(options.get("inputs", {}), Mapping):
        raise InvalidArgument('inputs go by name, as in inputs={"x": x}.')
    for read in (precision_of, optimizer_of, autocast_of):
        read(options)
    if (precision := precision_of(options)) in _QUANTISED:
        raise InvalidArgument(
            f"--precision {precision} goes only with a model file. Export {target} to ONNX first."
        )
    if optimizer_of(options) and autocast_of(options) == "float16" == precision_of(options):
        raise InvalidArgument(
            "Training under --autocast float16 scales its gradients, which needs float32 weights; "
            "leave out --precision or --autocast."
        )


def refuse_model_options(options: Options, target: str) -> None:
    refuse_module_options(options, target)
    for key, flag in _FOR_MODELS.items():
        if options.get(key):
            raise InvalidArgument(f"{flag} goes only with a model, which {target} is not.")
    if (precision := precision_of(options)) in _QUANTISED:
        raise InvalidArgument(
            f"--precision {precision} goes only with a model, which {target} is not. For one "
            "layer, use the operator quantised_linear."
        )
    if precision not in ("native", "float32"):
        raise InvalidArgument(
            f"--precision {precision} goes only with a model. For {target}, give the inputs that "
            f"type, as in --shape x=8x8:{precision}."
        )


def choice(option: str, text: str, known: Sequence[str]) -> str:
    spelt = str(text).strip().lower()
    if spelt not in known:
        raise InvalidArgument(f"{option} must be {', '.join(known[:-1])} or {known[-1]}: '{text}'.")
    return spelt


def precision_of(options: Options) -> "ModelPrecision":
    text = _type_name(options.get("precision", "native")).replace("float8_e4m3fn", "fp8")
    return cast("ModelPrecision", choice("precision", text, _PRECISIONS))


def optimizer_of(options: Options) -> str | None:
    name = choice("train", options.get("train") or "none", _OPTIMIZERS)
    return None if name == "none" else name


def autocast_of(options: Options) -> str | None:
    name = choice("autocast", _type_name(options.get("autocast") or "none"), (*_HALVES, "none"))
    return None if name == "none" else name


def _type_name(given: object) -> str:
    text = str(given).removeprefix("torch.")
    dtype = dtype_named(text.strip().lower())
    return dtype.name if dtype else text


def device_precision(options: Options) -> Precision:
    return "float32" if precision_of(options) == "float32" else "native"
