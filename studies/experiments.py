"""A measured row as the estimate that predicts it: an operator, its shapes and a device."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from xpusim import kernels, runner
from xpusim.configs import DeviceSpec, XpusimError, builtin_names, load_spec
from xpusim.configs.attention import AUTOMATIC
from xpusim.configs.errors import suggest
from xpusim.configs.loader import spec_from_values
from xpusim.configs.stacks import stack_names
from xpusim.devices import Context
from xpusim.memory.errors import InvalidArgument
from xpusim.reports import Report
from xpusim.runner import Shaped
from xpusim.sim.work import Transfer
from xpusim.studies import quantised_layers
from xpusim.studies.datasheets import values_from_table
from xpusim.studies.measurements import Row
from xpusim.studies.schemas import WHOLE_RUNS

# How each published source timed its kernels: its software stack, and the state of its caches.
SOURCES = {
    "deepbench": ("library", "warm"),
    "neusight": ("eager", "warm"),
    "llmcompass": ("synchronous", "warm"),
    "aiconfigurator": ("graph", "rotating"),
    "vidur": ("serving", "warm"),
    "timm": ("eager", "warm"),
    "paddle-lite": ("lite", "warm"),
    "flagrt-flagperf": ("native", "warm"),
}
# The software whose benchmark casts a decoding step's query to fp8 outside the timed part.
_CAST_BEFORE_TIMING = ("sglang-0.5.10",)
QUANTISER = "quantise_symmetric"
_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide"}
_UNARY = ("relu", "gelu", "tanh", "sigmoid", "silu", "exp", "softmax", "layer_norm", "rms_norm")
_PERMUTATIONS = ("permute_0213", "transpose")
_MEMORIES, _CALLS = {"pinned", "pageable"}, {"blocking", "nonblocking"}
# A row that was measured did fit, whatever workspace or variant of the card that took.
_ROOMY = "16 TiB"


@dataclass(frozen=True)
class Experiment:
    operator: str
    inputs: Mapping[str, Shaped]
    attrs: Mapping[str, object]
    # The attributes of a `quantise_symmetric` that x goes through first, within the measured time.
    quantising: Mapping[str, object] | None = None

    def call(self, ctx: Context) -> None:
        inputs = {
            name: ctx.random(x.shape, x.dtype or "float32") for name, x in self.inputs.items()
        }
        if self.quantising:
            narrow = kernels.call(ctx, QUANTISER, inputs["x"], **self.quantising)
            inputs["x"], inputs["x_scale"] = narrow
        kernels.call(ctx, self.operator, **inputs, **self.attrs)

    def estimate(self, spec: DeviceSpec, checks: bool = True) -> Report:
        if self.quantising:
            return runner.estimate(self.call, spec, checks=checks)
        inputs, attrs = self.inputs, self.attrs
        return runner.estimate(self.operator, spec, inputs=inputs, attrs=attrs, checks=checks)


@contextmanager
def blaming(row: Row) -> Iterator[None]:
    """Put the row's file and line before an error."""
    try:
        yield
    except XpusimError as error:
        raise InvalidArgument(f"{row.where}: {error.args[0]}") from None


def experiment_for(row: Row) -> Experiment:
    if row.obstacle:
        raise InvalidArgument(row.obstacle)
    if row.family == "host_copy":
        raise InvalidArgument("A spec is fitted to kernels, not to host copies; leave these out.")
    if row.family == "collective":
        raise InvalidArgument("A spec is fitted to kernels, not to collectives; leave these out.")
    if row.family in WHOLE_RUNS:
        raise InvalidArgument("A spec is fitted to kernels, not to whole models; leave these out.")
    if row.family == "attention":
        return _attention_layer(row)
    if row.family == "quantised":
        return Experiment("quantised_linear", *quantised_layers.layer_of(row))
    if row.text("op") == "copy" and row.family == "memory_bound":
        shape, dtype = _copied(row)
        return Experiment("expand", {"x": Shaped(shape, dtype)}, {"shape": shape})
    dtype = row.dtype
    tf32 = {"tf32": True} if dtype == "tf32" and row.family != "memory_bound" else {}

    def shaped(*dims: int) -> Shaped:
        return Shaped(dims, "float32" if tf32 else dtype)

    if row.family == "gemm":
        batch, m, n, k = map(row.integer, ("batch", "m", "n", "k"))
        trans_a, trans_b = (bool(row.integer(name, least=0)) for name in ("trans_a", "trans_b"))
        if batch == 1 and trans_b and not trans_a:
            inputs = {"x": shaped(m, k), "weight": shaped(n, k)}
            return Experiment("linear", inputs, {"transpose_weight": True} | tf32)
        x, y = ((k, m) if trans_a else (m, k)), ((n, k) if trans_b else (k, n))
        inputs = {"x": shaped(batch, *x), "y": shaped(batch, *y)}
        return Experiment("matmul", inputs, {"transpose_x": trans_a, "transpose_y": trans_b} | tf32)
    if row.family == "convolution":
        n, c, h, w, k, r, s = map(row.integer, "nchwkrs")
        attrs: dict[str, object] = {
            "strides": [row.integer("stride_h"), row.integer("stride_w")],
            "paddings": [row.integer("pad_h", least=0), row.integer("pad_w", least=0)],
            **tf32,
        }
        if dtype in ("float32", "float64"):
            return Experiment(
                "conv2d", {"x": shaped(n, c, h, w), "filter": shaped(k, c, r, s)}, attrs
            )
        inputs = {"x": shaped(n, h, w, c), "filter": shaped(k, r, s, c)}
        return Experiment("conv2d", inputs, attrs | {"data_format": "NHWC"})
    op, rows, cols = row.text("op"), row.integer("rows"), row.integer("cols")
    if op in _BINARY:
        return Experiment(_BINARY[op], dict.fromkeys("xy", shaped(rows, cols)), {})
    if op == "transpose":
        return Experiment(op, {"x": shaped(rows, cols)}, {"perm": [1, 0]})
    if op == "permute_0213":
        heads = next((count for count in range(16, 1, -1) if rows % count == 0), 1)
        return Experiment(
            "transpose", {"x": shaped(1, rows // heads, heads, cols)}, {"perm": [0, 2, 1, 3]}
        )
    if op not in _UNARY:
        raise InvalidArgument(
            f"There is no op '{op}'. {suggest(op, [*_BINARY, *_UNARY, *_PERMUTATIONS])}"
        )
    return Experiment(op, {"x": shaped(rows, cols)}, {})


def _attention_layer(row: Row) -> Experiment:
    """A server's causal layer: a whole prompt, or one new token against the cache."""
    phase, window = row.text("phase"), row.integer("window", least=0, default=0)
    if phase not in ("prefill", "decode"):
        raise InvalidArgument(f"phase is '{phase}'; write prefill or decode.")
    batch, heads, kv_heads, size, keys = map(
        row.integer, ("batch", "heads", "kv_heads", "head_dim", "seq")
    )
    queries, dtype, fp8 = keys if phase == "prefill" else 1, row.dtype, "none"
    if dtype == "fp8":
        comes_narrow = phase == "prefill" or row.text("software") in _CAST_BEFORE_TIMING
        dtype, fp8 = "bfloat16", "all" if comes_narrow else "cache"
    cache = Shaped((batch, kv_heads, keys, size), dtype)
    return Experiment(
        "flash_attention",
        {"q": Shaped((batch, heads, queries, size), dtype), "k": cache, "v": cache},
        {
            "causal": True,
            "offset": keys - queries,
            # A window that holds every key hides none.
            "left_window": window - 1 if window < keys else -1,
            "library": row.text("kernel") or AUTOMATIC,
            "fp8": fp8,
            "paged": True,
        },
    )


def _copied(row: Row) -> tuple[list[int], str]:
    """A count of bytes has no type, and is moved as words where it can be."""
    if "rows" in row.values:
        return [row.integer("rows"), row.integer("cols")], row.dtype
    words, rest = divmod(row.integer("bytes"), 4)
    return ([row.integer("bytes")], "uint8") if rest else ([words], "float32")


def transfer_for(row: Row) -> Transfer:
    """The host copy that a row timed. Unless its `variant` says so, it is blocking."""
    variant = re.sub(r"non[-_ ]?blocking", "nonblocking", row.text("variant"))
    words = set(re.findall(r"[^\W_]+", variant))
    if words - {*_MEMORIES, *_CALLS} or len(words & _MEMORIES) != 1 or words >= _CALLS:
        raise InvalidArgument(
            f"variant is '{row.text('variant')}'; "
            "write pinned or pageable, and blocking or non-blocking."
        )
    return Transfer(
        row.integer("bytes"),
        "to_device" if row.text("op") == "host_to_device" else "to_host",
        pinned="pinned" in words,
        blocking="nonblocking" not in words,
    )


class Rigs:
    """The spec for each row: its device, under its source's stack and caches.

    `device` and `stack`, where given, stand in for what the rows say.
    """

    def __init__(
        self, device: str | Path | DeviceSpec | None = None, stack: str | None = None
    ) -> None:
        self.unknown_sources: set[str] = set()
        self.unknown_software: set[str] = set()
        self._device = device
        self._stack = stack
        self._cards: dict[tuple[Path, str], DeviceSpec] = {}
        self._specs: dict[tuple[Path, str, str, str | None, bool, str], DeviceSpec] = {}

    def card(self, row: Row, folder: Path) -> DeviceSpec:
        """The device as it is, for work that brings its own software and depends on its memory."""
        name = "" if self._device else row.values.get("device", "")
        if (key := (folder, name)) not in self._cards:
            found = load_spec(self._device) if self._device else _named_device(name, folder)
            self._cards[key] = found
        return self._cards[key]

    def spec(self, row: Row, folder: Path, usual_stack: str | None = None) -> DeviceSpec:
        """`usual_stack` is for work that is not run as the source's kernels were."""
        name, source = "" if self._device else row.values.get("device", ""), row.text("source")
        # Attention is timed on one set of tensors, even by a source that rotates its others.
        replays = row.family == "attention" and source in SOURCES
        library = quantised_layers.library_of(row)
        if row.family == "quantised" and not (library or row.is_blank("software")):
            self.unknown_software.add(row.text("software"))
        if (key := (folder, name, source, usual_stack, replays, library)) not in self._specs:
            base = load_spec(self._device) if self._device else _named_device(name, folder)
            stack, cache = SOURCES.get(source, (base.host.stack, base.cache))
            cache = "warm" if replays else cache
            if source in stack_names():
                stack = source
            elif usual_stack:
                stack = usual_stack
            elif source and source not in SOURCES and not self._stack:
                self.unknown_sources.add(source)
            if source == "timm" and base.kind == "cpu":
                stack = "compiled"
            overrides = {"host.stack": self._stack or stack, "cache": cache, "gm.size": _ROOMY}
            if library and base.kind == "gpu":
                overrides["quantised_library"] = library
            if library == quantised_layers.PROFILED:
                overrides["cache"] = "cold"
            self._specs[key] = load_spec(base, overrides)
        return self._specs[key]


def locate_device(name: str, folder: Path) -> str | dict[str, object]:
    """A spec file in the folder, a built-in's name, or the figures in the folder's devices.csv."""
    if not name:
        raise InvalidArgument("The row names no device; add a device column, or pass -d.")
    if (beside := folder / f"{Path(name).name.removesuffix('.toml')}.toml").is_file():
        return str(beside)
    if name.lower() in builtin_names():
        return name
    return values_from_table(folder / "devices.csv", name) or name


def _named_device(name: str, folder: Path) -> DeviceSpec:
    found = locate_device(name, folder)
    return load_spec(found) if isinstance(found, str) else spec_from_values(found, name)
