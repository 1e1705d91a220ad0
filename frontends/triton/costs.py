"""The steps that each of a kernel's operations adds to a program's trace, besides its accesses."""

from collections import Counter
from collections.abc import Iterator
from math import prod

from xpusim.configs import GPUSpec
from xpusim.devices import Context
from xpusim.frontends.triton.analysis import (
    ACCESSES,
    COMBINING,
    CONTROL,
    MOVING,
    SPREADING,
    Analysis,
    Form,
    steps_of,
)
from xpusim.frontends.triton.compiler import Answers
from xpusim.frontends.triton.formulas import formula_of
from xpusim.frontends.triton.ir import Operation, Type, walk
from xpusim.frontends.triton.tiles import TF32
from xpusim.kernels.ops.products import multiplies_in_int16
from xpusim.memory.dtypes import (
    DTYPE_BY_NAME,
    DType,
    bfloat16,
    float16,
    float32,
    int8,
    int16,
    int32,
)
from xpusim.sim.costs.kinds.gpu.tiles import WARP
from xpusim.sim.programs import Action, Arithmetic, Barrier, OnChip, Product, Spill

_DIVISIONS = ("arith.divsi", "arith.remsi", "arith.divui", "arith.remui")
# By TTIR's input precision: a float32 product as so many of a narrower type.
_SPLIT_PRODUCTS = {TF32: (1, float32), 1: (3, float32), 3: (3, bfloat16), 4: (6, bfloat16)}
_FREE = ACCESSES | CONTROL | SPREADING | MOVING
_WAVEFRONT_BYTES = 128
# A shuffle takes two issue slots. The compiler repeats a barrier where it unrolls a loop.
_SHUFFLE_OPS, _MOST_BARRIERS = 2, 2


class Costs:
    def __init__(self, analysis: Analysis, answers: Answers, ctx: Context, threads: int) -> None:
        self._analysis, self._answers, self._ctx = analysis, answers, ctx
        self._threads = threads if isinstance(ctx.spec, GPUSpec) else 1
        self._uses = Counter(v for each in analysis.operations for v in each.operands)
        sums = (each for each in analysis.operations if each.name in ("arith.addf", "arith.subf"))
        self._fused = {
            next((v for v in each.operands if self._is_lone_product(v.producer)), None)
            for each in sums
        }
        self._spills = self._place_spills()

    def of(self, operation: Operation) -> Iterator[Action]:
        if any(value in self._analysis.used for value in operation.results):
            if operation.name in ("tt.dot", "tt.dot_scaled"):
                yield self._product(operation)
            elif ops := round(self._operations(operation)):
                types = [each.type for each in (*operation.operands, *operation.results)]
                yield Arithmetic(ops, max(each.size for each in types), _lane_type(types))
        if nbytes := self._spills.get(operation):
            yield Spill(nbytes * self._threads)

    def exchanges(self, operation: Operation) -> Iterator[Action]:
        """The compiler's traffic through shared memory. A product's rate allows for its own."""
        place = self._answers.place(operation.chain)
        if place.barriers and not (place.ahead or operation.name in ("tt.dot", "scf.for")):
            if nbytes := 2 * place.exchanged_bytes:
                yield OnChip(nbytes, *[-(-nbytes // _WAVEFRONT_BYTES)] * 2)
            yield from [Barrier()] * min(place.barriers, _MOST_BARRIERS)

    def _is_lone_product(self, operation: Operation | None) -> bool:
        return bool(
            operation and operation.name == "arith.mulf" and self._uses[operation.results[0]] == 1
        )

    def _operations(self, operation: Operation) -> float:
        """A compiler folds most arithmetic on offsets into its addressing, or hoists it."""
        name, result = operation.name, operation.results[0]
        if name in COMBINING:
            tile = operation.operands[0].type
            ops = sum(each.ops for step in walk(operation.regions[0]) if (each := formula_of(step)))
            if name == "tt.map_elementwise":
                return tile.size * ops
            across = min(WARP, self._threads, tile.shape[operation.number("axis")]).bit_length() - 1
            shuffles = across * self._threads * (ops + _SHUFFLE_OPS * len(operation.results))
            return tile.size * ops * (2 if name == "tt.scan" else 1) + shuffles
        if name in ("tt.gather", "tt.histogram"):
            return _SHUFFLE_OPS * 2 * max(each.type.size for each in operation.operands)
        form = self._analysis.forms[result]
        if form is not Form.ARRAY and result in self._analysis.from_memory and name not in _FREE:
            return self._threads  # little work, but it has to wait for its load
        formula = formula_of(operation) if form in (Form.INDEX, Form.ARRAY) else None
        if not formula or result in self._fused or (form is Form.INDEX and name not in _DIVISIONS):
            return 0
        divisor = operation.operands[-1].producer if operation.operands else None
        is_by_constant = name in _DIVISIONS and divisor and divisor.name == "arith.constant"
        return (2 if is_by_constant else formula.ops) * max(result.type.size, self._threads)

    def _product(self, operation: Operation) -> Product:
        left, (*batch, m, n) = operation.operands[0].type, operation.type.shape
        k, dtype, is_tf32 = left.shape[-1], _lane_type([left]), False
        if operation.name == "tt.dot_scaled":
            k, dtype = k * (2 if operation.number("a_elem_type") == 4 else 1), bfloat16
        elif left.dtype.itemsize == 1:  # 8-bit floats are as fast as int8
            is_native = vars(self._ctx.spec).get("compute_capability", 0) >= 8.9
            dtype = int8 if left.is_integer or is_native else float16
        elif multiplies_in_int16(self._ctx, dtype):
            dtype = int16
        elif dtype is float32 and self._threads > 1 and self._answers.uses_tensor_cores:
            parts, dtype = _SPLIT_PRODUCTS.get(operation.number("inputPrecision"), (0, float32))
            k, is_tf32 = k * max(1, parts), bool(parts) and dtype is float32
        return Product(m * prod(batch), n, k, dtype, is_tf32, self._answers.uses_tensor_cores)

    def _place_spills(self) -> dict[Operation, int]:
        """They go to the largest tile of each innermost loop, and to that outside all loops."""
        if not self._answers.stack_bytes:
            return {}
        operations = self._analysis.operations
        bodies = [list(steps_of(each.regions[0])) for each in operations if each.name == "scf.for"]
        inside = {each for body in bodies for each in body}
        spills = {}
        groups = [([each for each in operations if each not in inside], self._answers.spilled_once)]
        groups += [
            (body, self._answers.spilled_in_loops)
            for body in bodies
            if all(each.name != "scf.for" for each in body)
        ]
        for group, nbytes in groups:
            if holders := [each for each in group if each.results and not each.regions]:
                spills[max(holders, key=self._register_bytes)] = nbytes
        return spills

    def _register_bytes(self, operation: Operation) -> tuple[int, bool]:
        is_held = self._analysis.forms[operation.results[0]] is Form.ARRAY
        nbytes = is_held * operation.type.size * operation.type.dtype.itemsize
        return nbytes, operation.name not in ACCESSES


def _lane_type(types: list[Type]) -> DType:
    widest = max((each.dtype for each in types), key=lambda each: each.itemsize)
    return int32 if widest.itemsize == 1 else DTYPE_BY_NAME[widest.name]
