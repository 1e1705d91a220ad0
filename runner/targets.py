"""What can be run: an operator by name, or a function that takes a context."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from xpusim.devices import Context, InvalidArgument, NotFound
from xpusim.kernels.dispatch import candidates, dispatch
from xpusim.kernels.registry import REGISTRY
from xpusim.kernels.signature import Signature
from xpusim.memory import Buffer, DType, SelectedRows, Tensor, float32
from xpusim.runner import scripts

USUAL_DEVICE = {"xpu": "kunlun-r200", "gpu": "a100-sxm4-80g", "cpu": "xeon-8380"}
_MODEL_SUFFIXES = (".onnx", ".json", ".pdmodel", ".pdiparams", ".safetensors")
# Paddle 1's files, which would pass for operators' names.
_MODEL_NAMES = ("__model__", "__params__")


def model_path(target: str) -> Path | None:
    """The file, if the target is a model's: by its suffix, or any other file that is no script."""
    path = Path(target)
    if path.suffix.lower() in _MODEL_SUFFIXES or path.name in _MODEL_NAMES:
        return path
    is_name = target.isidentifier() or scripts.split_target(target)
    return path if not is_name and path.exists() else None


class Target(Protocol):
    name: str
    usual_device: str | None
    # Whether it can be estimated first, unseen, to learn how much memory a run will take.
    repeatable: bool

    def signature(self, ctx: Context) -> Signature: ...

    def usual_dtype(self, ctx: Context) -> DType: ...

    def call(self, ctx: Context, arguments: Mapping[str, object]) -> dict[str, Tensor]: ...


class OperatorTarget:
    def __init__(self, name: str) -> None:
        self.name = name
        try:
            table = REGISTRY.kernels(name)
        except NotFound:
            from xpusim.runner.near_misses import refuse_near_miss

            refuse_near_miss(Path(name))
            raise
        self.usual_device: str | None = USUAL_DEVICE[next(iter(table)).backend.kind]
        self.repeatable = all(kernel.built_in for kernel in table.values())

    def signature(self, ctx: Context) -> Signature:
        return candidates(ctx, self.name).first[1].signature

    def usual_dtype(self, ctx: Context) -> DType:
        dtypes = [key.dtype for key in candidates(ctx, self.name).kernels]
        return float32 if float32 in dtypes else dtypes[0]

    def call(self, ctx: Context, arguments: Mapping[str, object]) -> dict[str, Tensor]:
        kernel, result = dispatch(ctx, self.name, (), arguments)
        return _named(ctx, result, kernel.outputs)


class FunctionTarget:
    repeatable = False

    def __init__(self, name: str, function: Callable[..., Any], device: str | None = None) -> None:
        self.name = name
        self.usual_device = device
        self._function = function

    def signature(self, ctx: Context) -> Signature:
        return Signature(self.name, self._function)

    def usual_dtype(self, ctx: Context) -> DType:
        return float32

    def call(self, ctx: Context, arguments: Mapping[str, object]) -> dict[str, Tensor]:
        return _named(ctx, self._function(ctx, **arguments), ())


def _named(ctx: Context, result: Any, names: Sequence[str]) -> dict[str, Tensor]:
    """The tensors in a result: under its own keys or fields, else these names, else out0, out1."""
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if not isinstance(result, Mapping):
        values = list(result) if isinstance(result, tuple | list) else [result]
        if len(names) != len(values):
            names = ["out"] if len(values) == 1 else [f"out{i}" for i in range(len(values))]
        result = dict(zip(names, values, strict=True))
    outputs = {}
    for name, value in result.items():
        if isinstance(value, SelectedRows):
            value = value.value
        elif isinstance(value, Buffer):
            value = Tensor((value.size,), value.dtype, value)
        if isinstance(value, Tensor):
            outputs[str(name)] = value
        elif value is not None:
            ctx.note(f"The result '{name}' is no output, as it is not a tensor or a buffer.")
    return outputs


def require_device(target: Target) -> str:
    if target.usual_device is None:
        raise InvalidArgument(
            f"Name a device for {target.name}: pass -d kunlun-r200, or start the script with "
            "`# device: kunlun-r200`."
        )
    return target.usual_device
