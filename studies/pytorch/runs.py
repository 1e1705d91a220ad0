"""What a row of measurements ran, and how its source ran it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from xpusim.memory.errors import InvalidArgument
from xpusim.studies.measurements import Row

_FLOATS = ("float32", "float16", "bfloat16", "float64")
TORCH_PRECISIONS = ("tf32", "amp_float16", "amp_bfloat16")
_PRECISIONS = (*_FLOATS, *TORCH_PRECISIONS)
_OPTIMIZERS = ("none", "sgd", "adam", "adamw", "adadelta")
_SHARDINGS = ("none", "full_shard", "shard_grad_op", "hybrid_shard")
_UNSHARDED = ("no_shard", "ddp")
_MOST_PASSES = 256


@dataclass(frozen=True)
class Practice:
    """How a source runs a step. The defaults are those of a plain loop in today's PyTorch."""

    stack: str = "pytorch"
    fuses_attention: bool = True
    updates_in_lists: bool = True
    # Gradients are dropped after a step, or zeroed within it, or added to with no zeroing timed.
    gradients: Literal["dropped", "zeroed", "kept"] = "dropped"
    times_loss: bool = True
    uploads_batch: bool = False
    # Hugging Face's Trainer in 2024: it clips gradients, and its loss copies the shifted logits.
    uses_trainer: bool = False
    # Composer: FSDP keeps float32 shards and gathers them in 16 bits.
    uses_composer: bool = False


_PRACTICES = {
    "timm": Practice("pytorch-1", fuses_attention=False, updates_in_lists=False, gradients="kept"),
    "pytorch-gpu-benchmark": Practice(
        "pytorch-1", False, updates_in_lists=False, gradients="zeroed", uploads_batch=True
    ),
    "neusight": Practice(fuses_attention=False, gradients="kept", times_loss=False),
    "fms-acceleration": Practice(uses_trainer=True),
    "llm-foundry": Practice("pytorch-2023", updates_in_lists=False, uses_composer=True),
    "liger": Practice(),
    "zeus": Practice("pytorch-1", False, updates_in_lists=False, gradients="zeroed"),
}


@dataclass(frozen=True)
class Precision:
    """The weights' type, the type that autocast uses if any, and whether TF32 is allowed.

    FSDP casts its shards to the type that is `gathered`, if there is one.
    """

    weights: str
    autocast: str | None = None
    tf32: bool = False
    gathered: str | None = None
    projects_in_fp8: bool = False


@dataclass(frozen=True)
class ModelRun:
    """An inference, or a training step of several `passes`. `folder` holds the row's table.

    It is that of one of its `cards`. A model of a listed shape may be cut to its first `layers`.
    """

    model: str
    folder: Path
    batch: int
    size: int
    precision: Precision
    practice: Practice
    channels_last: bool = False
    trains: bool = False
    passes: int = 1
    checkpointing: bool = False
    optimizer: str = "none"
    lora_rank: int = 0
    cards: int = 1
    sharding: str = "none"
    layers: int | None = None


def unknown_sources(rows: Iterable[Row]) -> list[str]:
    """Those of training runs that get the default practice."""
    named = {row.text("source") for row in rows if row.family in ("training", "peak_memory")}
    return sorted(named - {"", *_PRACTICES})


def practice_of(row: Row) -> Practice:
    if row.family == "model" and row.text("source") == "timm":
        return Practice()  # its inference was timed years after its training
    return _PRACTICES.get(row.text("source"), Practice())


def precision_of(row: Row) -> Precision:
    if row.text("dtype") == "amp_fp8" and _is_sharded(row):
        return Precision("float32", gathered="bfloat16", projects_in_fp8=True)
    dtype = _one_of(row, "dtype", _PRECISIONS)
    if dtype == "float16" and row.family == "model" and row.text("source") == "timm":
        dtype = "amp_float16"
    if practice_of(row).uses_composer and dtype.endswith("float16") and _is_sharded(row):
        return Precision("float32", gathered=dtype.removeprefix("amp_"))
    if dtype in _FLOATS:
        return Precision(dtype)
    if dtype == "tf32":
        return Precision("float32", tf32=True)
    return Precision("float32", autocast=dtype.removeprefix("amp_"))


def model_run(row: Row, folder: Path) -> ModelRun:
    batch, trains = row.integer("batch"), row.family != "model"
    cards = row.integer("cards", default=1)
    passes, rest = divmod(row.integer("global_batch", default=batch * cards), batch * cards)
    if rest:
        raise InvalidArgument(
            f"global_batch is no multiple of batch{' times cards' * (cards > 1)}; give a whole "
            "number of passes."
        )
    if passes > _MOST_PASSES and cards == 1:
        raise InvalidArgument(
            f"global_batch is over {_MOST_PASSES} times batch, and each pass is simulated; "
            "give a step of fewer passes."
        )
    return ModelRun(
        row.values["model"],
        folder,
        batch,
        row.integer("seq" if row.family == "peak_memory" else "image_size_or_seq"),
        precision_of(row),
        practice_of(row),
        channels_last=is_channels_last(row),
        trains=trains,
        passes=passes,
        checkpointing=bool(row.integer("checkpointing", least=0, default=0)),
        optimizer=_one_of(row, "optimizer", _OPTIMIZERS, "none"),
        lora_rank=row.integer("lora_rank", least=0, default=0),
        cards=cards,
        sharding=_sharding(row),
    )


def passes_run(run: ModelRun) -> int:
    """Of a step on several cards. The others are like the first."""
    return min(run.passes, 2 if run.sharding == "none" else 1)


def _sharding(row: Row) -> str:
    """The published peaks have no such column, and their several cards shard in full."""
    usual = "full_shard" if row.family == "peak_memory" else "none"
    if row.text("sharding") in _UNSHARDED:
        return "none"
    return _one_of(row, "sharding", _SHARDINGS, usual)


def _is_sharded(row: Row) -> bool:
    return row.integer("cards", default=1) > 1 and _sharding(row) != "none"


def is_channels_last(row: Row) -> bool:
    return _one_of(row, "layout", ("nchw", "nhwc"), "nchw") == "nhwc"


def has_backward(row: Row) -> bool:
    """Of a row that measured one layer."""
    return _one_of(row, "passes", ("forward", "forward_backward")) != "forward"


def _one_of(row: Row, column: str, choices: tuple[str, ...], default: str = "") -> str:
    if (value := row.text(column) or default) not in choices:
        raise InvalidArgument(f"{column} is '{value}'. Choose from: {', '.join(choices)}.")
    return value
