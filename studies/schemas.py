"""The tables of measurements that there are, each known by its columns."""

import re
from collections.abc import Collection, Mapping
from typing import Literal, TypeAlias, get_args

from xpusim.configs.accuracy import Family
from xpusim.sim.work import CollectiveOp

# The watts of a kernel that runs over and over, and of an epoch of training.
_Power: TypeAlias = Literal["power", "epoch"]
# A language model: prompts handed over together, with or without watts, and a server's clients.
_Serving: TypeAlias = Literal["llm_batch", "llm_power", "llm_server"]
# What one row measured. Nothing predicts an `other` row.
Schema: TypeAlias = (
    Family
    | Literal["model", "training", "peak_memory", "host_copy", "collective", "other"]
    | _Power
    | _Serving
)
SERVING_TABLES: tuple[Schema, ...] = ("llm_batch", "llm_power", "llm_server")
SHAPE_COLUMNS: dict[Schema, tuple[str, ...]] = {
    "gemm": ("batch", "m", "n", "k", "trans_a", "trans_b"),
    "convolution": ("n", "c", "h", "w", "k", "r", "s", "pad_h", "pad_w", "stride_h", "stride_w"),
    "memory_bound": ("op", "rows", "cols"),
    "attention": ("phase", "batch", "heads", "kv_heads", "head_dim", "seq"),
    "quantised": ("software", "m", "n", "k"),
    "model": ("model", "batch", "image_size_or_seq"),
    "training": ("model", "batch", "image_size_or_seq", "optimizer"),
    "peak_memory": ("model", "passes", "batch", "seq"),
    "host_copy": ("op", "variant", "bytes"),
    "power": ("op", "power_limit_w"),
    "epoch": ("task", "model", "batch", "power_limit_w"),
    **dict.fromkeys(SERVING_TABLES, ("model", "mode", "concurrency", "input_len", "output_len")),
    "collective": ("op", "cards", "bytes"),
}
WHOLE_RUNS: tuple[Schema, ...] = ("model", "training", "peak_memory")
# The measured columns that are predicted, where they are not just the latency. The first is scored
# as the table's own.
_MEASURES: dict[Schema, tuple[str, ...]] = {
    "training": ("latency_us", "forward_us"),
    "peak_memory": ("peak_bytes", "resident_bytes"),
    "power": ("watts", "latency_us"),
    "epoch": ("watts", "latency_us"),
    "llm_batch": ("latency_us", "ttft_us", "tpot_us"),
    "llm_power": ("watts", "latency_us"),
    "llm_server": ("tpot_us", "ttft_us", "latency_us"),
}
# Beside `model`, any of these tells such a table from one of inferences.
_MARKS: dict[Schema, set[str]] = {
    "peak_memory": {"passes", "peak_bytes"},
    "training": {"optimizer", "global_batch", "checkpointing", "forward_us"},
}
# A table's rows are of one schema, or are linear layers, or each name their own operation.
Form: TypeAlias = Schema | Literal["linear", "operations"]
_KERNELS: tuple[Schema, ...] = ("gemm", "convolution", "memory_bound")
_MIXED: list[tuple[Form, tuple[str, ...]]] = [
    ("operations", ("op", "bytes")),
    ("operations", ("op", "m", "n", "k")),
    ("linear", SHAPE_COLUMNS["quantised"]),
]
WHOLE_NUMBERS = frozenset(
    {name for columns in SHAPE_COLUMNS.values() for name in columns}
    - {"op", "model", "variant", "optimizer", "passes", "phase", "software"}
    - {"task", "power_limit_w", "mode"}
    | {"cards", "global_batch", "checkpointing", "lora_rank", "hidden", "ffn", "vocab", "window"}
    | {"nodes"}
    | set(_MEASURES["peak_memory"])
)
TIMES = ("latency_us", "forward_us", "ttft_us", "tpot_us")
WATTS = ("watts", "power_limit_w")
POWER_TABLES: tuple[Schema, ...] = ("power", "epoch")
KNOWN_COLUMNS = WHOLE_NUMBERS | {"source", "device", "dtype", "op", "model", "latency_us", "kind"}
HOST_COPIES = ("host_to_device", "device_to_host")
COLLECTIVES: tuple[str, ...] = get_args(CollectiveOp)
_QUANTISED = re.compile(r"w\d+a|(fp|int|float)[48]|(nv|mx)fp")
_GEMM_DEFAULTS = {"batch": "1", "trans_a": "0", "trans_b": "0"}


def measures(schema: Schema) -> tuple[str, ...]:
    return _MEASURES.get(schema, ("latency_us",))


def _has_kernel_columns(names: Collection[str]) -> bool:
    return any(set(SHAPE_COLUMNS[each]) <= set(names) for each in _KERNELS)


def nearest_form(names: Collection[str]) -> tuple[Form, tuple[str, ...]]:
    """The form that has all its columns here, or else the most of them; and those columns."""
    if {"concurrency", "input_len"} <= set(names) and not _has_kernel_columns(names):
        return "llm_server", SHAPE_COLUMNS["llm_server"]
    if "power_limit_w" in names and not _has_kernel_columns(names):
        under_limit: Schema = "epoch" if "model" in names else "power"
        return under_limit, SHAPE_COLUMNS[under_limit]
    is_of_models = "model" in names and not _has_kernel_columns(names)
    for schema, marks in _MARKS.items():
        if is_of_models and marks & set(names):
            return schema, SHAPE_COLUMNS[schema]
    if {"phase", "heads", "head_dim"} <= set(names) and not _has_kernel_columns(names):
        return "attention", SHAPE_COLUMNS["attention"]
    plain: list[tuple[Form, tuple[str, ...]]] = [
        (each, SHAPE_COLUMNS[each]) for each in (*_KERNELS, "model")
    ]
    # A table that gives one transpose is a GEMM table with a column missing.
    mixed = [] if len({"trans_a", "trans_b"} & set(names)) == 1 else _MIXED
    whole = (form for form in (*plain[:-1], *mixed, plain[-1]) if set(form[1]) <= set(names))
    return next(whole, None) or max(plain, key=lambda form: len(set(form[1]) & set(names)))


def interpret(form: Form, values: Mapping[str, str]) -> tuple[Schema, dict[str, str], str]:
    """A row's schema, its values with those that its table implies, and what stops a prediction."""
    dtype, op = (values.get(name, "").lower() for name in ("dtype", "op"))
    if form == "linear":
        if _QUANTISED.match(dtype):
            return "quantised", dict(values), ""
        return "gemm", _filled(values, _GEMM_DEFAULTS | {"trans_b": "1"}), ""
    if served := _as_served(form, values):
        return (*served, "")
    if form == "epoch" and (task := values.get("task", "").lower()) != "train_epoch":
        return (
            form,
            dict(values),
            f"task is '{task}', and this table predicts train_epoch or generate.",
        )
    crowded = "xpusim predicts work on one card." * (values.get("cards", "") not in ("", "1"))
    if form != "operations":
        return form, dict(values), crowded if form == "model" else ""
    if op in COLLECTIVES:
        return "collective", dict(values), ""
    if op not in ("gemm", "copy", *HOST_COPIES):
        known = ", ".join(("gemm", "copy", *HOST_COPIES, *COLLECTIVES))
        return "other", dict(values), f"op is '{op}', and this table predicts only {known}."
    if crowded:
        return "other", dict(values), crowded
    if op != "gemm":
        return "memory_bound" if op == "copy" else "host_copy", dict(values), ""
    # BLAS names end in their operands' storage, as in gemm_nt.
    storage = values.get("variant", "").lower().rpartition("_")[2]
    implied = dict(_GEMM_DEFAULTS)
    if storage in ("nt", "tn", "tt"):
        implied["trans_a"], implied["trans_b"] = (str(int(letter == "t")) for letter in storage)
    return "gemm", _filled(values, implied), ""


def _as_served(form: Form, values: Mapping[str, str]) -> tuple[Schema, dict[str, str]] | None:
    """A row of a language model, with the columns of a table of those."""
    implied = {"concurrency": values.get("batch", "")}
    if form == "llm_server":
        return "llm_batch" if values["mode"].lower() == "batch" else form, dict(values)
    if form == "epoch" and values.get("task", "").lower() == "generate":
        return "llm_power", _filled(values, implied | {"mode": "batch"})
    if form == "operations" and values.get("op", "").lower() == "serve":
        implied["input_len"] = values.get("image_size_or_seq", "")
        implied |= {"mode": "server", "software": values.get("variant", "")}
        return "llm_server", _filled(values, implied)
    return None


def _filled(values: Mapping[str, str], defaults: Mapping[str, str]) -> dict[str, str]:
    return {**values, **{name: values.get(name) or value for name, value in defaults.items()}}


def describe_tables() -> str:
    choices = "; or ".join(map(", ".join, dict.fromkeys(SHAPE_COLUMNS.values())))
    return f"A table has the columns source, device, dtype and latency_us, and: {choices}."
