"""The tables of measurements that there are, each known by its columns."""

import re
from collections.abc import Collection, Mapping
from typing import Literal, TypeAlias

from xpusim.configs.accuracy import Family

# What one row measured. Nothing predicts an `other` row.
Schema: TypeAlias = Family | Literal["model", "host_copy", "other"]
SHAPE_COLUMNS: dict[Schema, tuple[str, ...]] = {
    "gemm": ("batch", "m", "n", "k", "trans_a", "trans_b"),
    "convolution": ("n", "c", "h", "w", "k", "r", "s", "pad_h", "pad_w", "stride_h", "stride_w"),
    "memory_bound": ("op", "rows", "cols"),
    "model": ("model", "batch", "image_size_or_seq"),
    "host_copy": ("op", "variant", "bytes"),
}
# A table's rows are of one schema, or are linear layers, or each name their own operation.
Form: TypeAlias = Schema | Literal["linear", "operations"]
_KERNELS: tuple[Schema, ...] = ("gemm", "convolution", "memory_bound")
_MIXED: list[tuple[Form, tuple[str, ...]]] = [
    ("operations", ("op", "bytes")),
    ("operations", ("op", "m", "n", "k")),
    ("linear", ("software", "m", "n", "k")),
]
# These share columns with the tables above, and would otherwise be taken for them.
_UNPREDICTED = {
    "attention layers": ("phase", "heads", "head_dim"),
    "collectives": ("op", "cards", "nodes"),
    "power under a limit": ("power_limit_w",),
    "language model serving": ("concurrency", "input_len"),
    "training steps": ("global_batch", "optimizer"),
    "peak memory": ("passes", "checkpointing"),
}
WHOLE_NUMBERS = frozenset(
    {"cards", *(name for columns in SHAPE_COLUMNS.values() for name in columns)}
    - {"op", "model", "variant"}
)
KNOWN_COLUMNS = WHOLE_NUMBERS | {"source", "device", "dtype", "op", "model", "latency_us", "kind"}
HOST_COPIES = ("host_to_device", "device_to_host")
_QUANTISED = re.compile(r"w\d+a\d+|(fp|int|float)[48]|(nv|mx)fp")
_GEMM_DEFAULTS = {"batch": "1", "trans_a": "0", "trans_b": "0"}


def unpredicted_work(names: Collection[str]) -> str | None:
    """What a table with these columns measured, if it is work that xpusim does not predict."""
    if any(set(SHAPE_COLUMNS[each]) <= set(names) for each in _KERNELS):
        return None
    return next((work for work, marks in _UNPREDICTED.items() if set(marks) <= set(names)), None)


def nearest_form(names: Collection[str]) -> tuple[Form, tuple[str, ...]]:
    """The form that has all its columns here, or else the most of them; and those columns."""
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
        obstacle = f"xpusim has no model of linear layers quantised as '{dtype}'."
        implied = _GEMM_DEFAULTS | {"trans_b": "1"}
        return "gemm", _filled(values, implied), obstacle if _QUANTISED.match(dtype) else ""
    if form != "operations":
        return form, dict(values), ""
    if op not in ("gemm", "copy", *HOST_COPIES):
        known = ", ".join(("gemm", "copy", *HOST_COPIES))
        return "other", dict(values), f"op is '{op}', and this table predicts only {known}."
    if values.get("cards", "") not in ("", "1"):
        return "other", dict(values), "xpusim predicts work on one card."
    if op != "gemm":
        return "memory_bound" if op == "copy" else "host_copy", dict(values), ""
    # BLAS names end in their operands' storage, as in gemm_nt.
    storage = values.get("variant", "").lower().rpartition("_")[2]
    implied = dict(_GEMM_DEFAULTS)
    if storage in ("nt", "tn", "tt"):
        implied["trans_a"], implied["trans_b"] = (str(int(letter == "t")) for letter in storage)
    return "gemm", _filled(values, implied), ""


def _filled(values: Mapping[str, str], defaults: Mapping[str, str]) -> dict[str, str]:
    return {**values, **{name: values.get(name) or value for name, value in defaults.items()}}


def describe_tables() -> str:
    choices = "; or ".join(", ".join(columns) for columns in SHAPE_COLUMNS.values())
    return f"A table has the columns source, device, dtype and latency_us, and: {choices}."
