"""The passes, their order, and what each is worth."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Literal, NamedTuple, TypeAlias, cast, get_args

from xpusim.configs.errors import suggest
from xpusim.devices import InvalidArgument
from xpusim.kernels.registry import REGISTRY
from xpusim.models.builder import Builder
from xpusim.models.graph import RESHAPE, Graph
from xpusim.models.passes import (
    attention,
    batch_norm,
    chains,
    epilogues,
    layout,
    levels,
    patterns,
    precision,
    quantising,
    vendor,
    views,
)
from xpusim.models.passes.precision import ModelPrecision
from xpusim.models.passes.rewriting import Pinned, Rewriter
from xpusim.models.recording import Recorder, price_together

PassName: TypeAlias = Literal[
    "constants",
    "patterns",
    "attention",
    "batch-norm",
    "conv-fusion",
    "gemm-epilogues",
    "quantised",
    "layout",
    "views",
]
PASSES: tuple[PassName, ...] = get_args(PassName)
Stage: TypeAlias = Callable[[Graph, Builder], Graph]


class Saving(NamedTuple):
    """How much more the model would take with one pass off, with cold caches and no L3."""

    launches: int = 0
    seconds: float = 0.0
    nbytes: int = 0


def pass_names(names: Iterable[str]) -> frozenset[str]:
    spelt = {name.strip().lower().replace("_", "-") for name in names}
    for name in sorted(spelt - {*PASSES, "all"}):
        raise InvalidArgument(f"There is no pass '{name}'. {suggest(name, [*PASSES, 'all'])}")
    return frozenset(PASSES if "all" in spelt else spelt)


def fold_constants(graph: Graph, _: Builder) -> Graph:
    """What no input affects becomes a weight, computed if and when it is uploaded."""
    return graph.with_nodes(node for node in graph.nodes if not node.output.constant)


def _pinned_operators(recorder: Recorder) -> Pinned:
    """Those that run on the CPU or in a user's kernel, which fusion would pass by."""
    kind, blacklist = recorder.spec.kind, recorder.context(values=False).blacklist
    on_cpu = set() if kind == "cpu" else set(map(REGISTRY.canonical, blacklist))

    @cache
    def pinned(op: str) -> bool:
        if op == RESHAPE:
            return False
        kernels = REGISTRY.kernels(op)
        own = {kernel.built_in for key, kernel in kernels.items() if key.backend.kind == kind}
        return op in on_cpu or own != {True}

    return pinned


class PassManager:
    """Runs that differ in a late pass share the work of the earlier ones."""

    def __init__(self, graph: Graph, recorder: Recorder, wanted: ModelPrecision) -> None:
        self._graph = graph
        self._recorder = recorder
        self._precision = wanted
        self._pinned = _pinned_operators(recorder)
        self._done: dict[tuple[int, str], Graph] = {}

    def optimised(self, skipped: frozenset[str]) -> Graph:
        graph = self._graph
        for name, stage in self._stages(skipped):
            key = (id(graph), name)
            if key not in self._done:
                result = stage(graph, Builder(self._recorder))
                self._done[key] = graph if result.nodes == graph.nodes else result
            graph = self._done[key]
        return graph

    def savings(self, skipped: frozenset[str]) -> dict[str, Saving | None]:
        """None for a pass that is off."""
        own = self._totals(self.optimised(skipped))
        savings: dict[str, Saving | None] = dict.fromkeys(PASSES)
        for name in PASSES:
            if name not in skipped:
                other = self._totals(self.optimised(skipped | {name}))
                savings[name] = Saving(
                    other.launches - own.launches,
                    other.seconds - own.seconds,
                    other.nbytes - own.nbytes,
                )
        return savings

    def _totals(self, graph: Graph) -> Saving:
        recordings = [self._recorder.of(node) for node in graph.nodes]
        price_together(recordings)
        return Saving(
            sum(len(each.launches) for each in recordings),
            sum(each.seconds for each in recordings),
            sum(each.nbytes for each in recordings),
        )

    def _stages(self, skipped: frozenset[str]) -> list[tuple[str, Stage]]:
        kind, wanted, pinned = self._recorder.spec.kind, self._precision, self._pinned
        scheme = quantising.SCHEMES.get(wanted)
        if scheme:
            wanted = cast(
                "ModelPrecision", quantising.float_type(self._graph, self._recorder.spec).name
            )
        int16 = kind == "xpu" and wanted == "native"
        fused, fewest = kind == "gpu" and "conv-fusion" not in skipped, "layout" not in skipped
        convert, fusing = partial(precision.convert, precision=wanted), self._fusing
        assign = partial(layout.assign, pinned=self._pinned, fused=fused, fewest=fewest)
        stages: list[tuple[str, Stage, bool]] = [
            ("constants", fold_constants, True),
            ("levels", partial(levels.keep_narrow, pinned=pinned), "quantised" not in skipped),
            ("patterns", fusing(patterns.fuse), True),
            ("attention", fusing(attention.fuse), True),
            # Weights are folded while they are at their widest.
            ("widening", convert, wanted == "float32"),
            ("batch-norm", fusing(batch_norm.fold), True),
            ("narrowing", convert, wanted != "float32"),
            ("conv-fusion", fusing(epilogues.fuse_convolutions), True),
            ("gemm-epilogues", fusing(epilogues.fuse_products), True),
            (
                "quantising",
                partial(quantising.quantise, name=self._precision, pinned=pinned),
                bool(scheme),
            ),
            ("quantised", partial(chains.fuse, pinned=pinned), True),
            ("xpu_conv2d", fusing(vendor.use_xpu_conv2d), int16 and "conv-fusion" not in skipped),
            ("xpu_fc", fusing(vendor.use_xpu_fc), int16 and "gemm-epilogues" not in skipped),
            (f"layout {fused} {fewest}", assign, fused or fewest),
            ("conv2d_fusion", fusing(vendor.use_conv2d_fusion), fused),
            ("views", partial(views.replace_copies, pinned=self._pinned), True),
        ]
        return [(name, stage) for name, stage, on in stages if on and name not in skipped]

    def _fusing(self, rewrite: Callable[[Rewriter, Builder], None]) -> Stage:
        def stage(graph: Graph, b: Builder) -> Graph:
            rewriter = Rewriter(graph, self._pinned)
            rewrite(rewriter, b)
            return rewriter.result()

        return stage
