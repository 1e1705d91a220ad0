"""The passes, their order, and what each is worth."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, TypeAlias, get_args

from xpusim.configs.errors import suggest
from xpusim.devices import InvalidArgument
from xpusim.models.builder import Builder
from xpusim.models.graph import Graph
from xpusim.models.passes import batch_norm, epilogues, layout, patterns, precision, vendor
from xpusim.models.passes.precision import ModelPrecision
from xpusim.models.probe import Prober

PassName: TypeAlias = Literal[
    "constants", "patterns", "batch-norm", "conv-fusion", "gemm-epilogues", "layout"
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


class Pipeline:
    """Runs that differ in a late pass share the work of the earlier ones."""

    def __init__(self, graph: Graph, prober: Prober, wanted: ModelPrecision) -> None:
        self._graph = graph
        self._prober = prober
        self._precision = wanted
        self._done: dict[tuple[int, str], Graph] = {}

    def optimised(self, skipped: frozenset[str]) -> Graph:
        graph = self._graph
        for name, stage in self._stages(skipped):
            key = (id(graph), name)
            if key not in self._done:
                result = stage(graph, Builder(self._prober))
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
        profiles = [self._prober.of(node) for node in graph.nodes]
        return Saving(
            sum(len(profile.steps) for profile in profiles),
            sum(profile.seconds for profile in profiles),
            sum(profile.nbytes for profile in profiles),
        )

    def _stages(self, skipped: frozenset[str]) -> list[tuple[str, Stage]]:
        kind, wanted = self._prober.spec.kind, self._precision
        int16 = kind == "xpu" and wanted == "native"
        fused, fewest = kind == "gpu" and "conv-fusion" not in skipped, "layout" not in skipped
        stages: list[tuple[str, Stage, bool]] = [
            ("constants", fold_constants, True),
            ("patterns", patterns.fuse, True),
            ("batch-norm", batch_norm.fold, True),
            ("precision", lambda graph, b: precision.convert(graph, b, wanted), True),
            ("conv-fusion", epilogues.fuse_convolutions, True),
            ("gemm-epilogues", epilogues.fuse_products, True),
            ("xpu_conv2d", vendor.use_xpu_conv2d, int16 and "conv-fusion" not in skipped),
            ("xpu_fc", vendor.use_xpu_fc, int16 and "gemm-epilogues" not in skipped),
            (
                f"layout {fused} {fewest}",
                lambda graph, b: layout.assign(graph, b, fused=fused, fewest=fewest),
                fused or fewest,
            ),
            ("conv2d_fusion", vendor.use_conv2d_fusion, fused),
        ]
        return [(name, stage) for name, stage, on in stages if on and name not in skipped]
