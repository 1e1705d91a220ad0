"""Running a Python function over a grid, as one launch."""

import inspect
from array import array
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, update_wrapper
from itertools import product
from math import prod
from typing import Any, TypeAlias

import numpy as np

from xpusim.configs import DeviceSpec, GPUSpec, XpusimError
from xpusim.devices import Context, FindingError, InvalidArgument, ResourceExhausted
from xpusim.devices.request import Access, as_region
from xpusim.devices.running_launch import recording
from xpusim.kernels.tiles.lanes import Lanes
from xpusim.kernels.tiles.off_chip import OffChipMemory
from xpusim.kernels.tiles.references import Ref
from xpusim.kernels.tiles.running import CURRENT, LaunchState
from xpusim.kernels.tiles.spellings import TritonSpelling, as_triton_spelling
from xpusim.kernels.tiles.views import View
from xpusim.kernels.tiles.warps import Locks
from xpusim.kernels.tiles.watchdog import watching
from xpusim.memory import Buffer, Region, Tensor
from xpusim.memory.buffer import ShapeLike, as_shape
from xpusim.memory.dtypes import DType
from xpusim.numerics.arrays import Shape
from xpusim.sim.programs import Programs

Grid: TypeAlias = ShapeLike | Callable[[Mapping[str, Any]], ShapeLike]

MAX_PROGRAMS = 2**24
_MAX_STEPS = 100_000
_ARGUMENT_CHARACTERS = 60


class TileKernel:
    """`kernel[grid](ctx, *arguments)` launches it. Inside another kernel it is a plain function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if type(function).__module__.startswith("triton."):
            raise TritonSpelling("A function under @triton.jit")
        if not inspect.isfunction(function):
            raise InvalidArgument(f"@tiles.kernel takes a function, not {type(function).__name__}.")
        self._function = function
        self._signature = inspect.signature(function)
        self.name: str = function.__name__
        update_wrapper(self, function)

    def __getitem__(self, grid: Grid) -> Callable[..., None]:
        return partial(self._launch, grid)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if CURRENT.get() is None:
            raise InvalidArgument(f"Launch a kernel with a grid: {self.name}[grid](ctx, ...).")
        return self._function(*args, **kwargs)

    def _launch(
        self,
        grid: Grid,
        ctx: Context | None = None,
        /,
        *args: Any,
        num_warps: int = 4,
        max_steps: int = _MAX_STEPS,
        **kwargs: Any,
    ) -> None:
        if not isinstance(ctx, Context):
            raise InvalidArgument(
                f"{self.name}[grid] takes a context first, not {type(ctx).__name__}."
            )
        if CURRENT.get() is not None:
            raise InvalidArgument(f"A kernel cannot launch another; call {self.name}(...) instead.")
        if not isinstance(max_steps, int | float) or not max_steps >= 1:
            raise InvalidArgument(f"max_steps must be a number from 1, not {max_steps!r}.")
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise as_triton_spelling(error) or InvalidArgument(f"{self.name}: {error}.") from None
        bound.apply_defaults()
        sizes = _checked_grid(grid(bound.arguments) if callable(grid) else grid, ctx.spec)
        running = LaunchState(ctx, self.name, sizes, Lanes(ctx.spec, num_warps), max_steps)
        given = {**bound.arguments, **({"num_warps": num_warps} if running.lanes.is_gpu else {})}
        arguments = tuple((name, argument_text(value)) for name, value in given.items())
        with recording(ctx, self.name) as recorder:
            memories: dict[object, OffChipMemory] = {}
            as_argument = partial(_as_argument, running, memories, Locks())
            for name, value in bound.arguments.items():
                bound.arguments[name] = as_argument(name, value)
            running.has_odd_inputs = lambda: any(
                each.has_odd_inputs() for each in memories.values()
            )
            work = self._run(running, partial(self._function, *bound.args, **bound.kwargs))
            if running.data_dependent:
                ctx.note(
                    f"The cost of {self.name} holds for these inputs alone: data decides an "
                    f"address, a mask or a branch at {running.data_dependent}."
                )
            work = replace(work, arguments=arguments, examples=running.sightings.examples())
            recorder.finish(work, _accesses(ctx, list(memories.values())))

    def _run(self, running: LaunchState, program: Callable[[], Any]) -> Programs:
        traces: dict[tuple[int, ...], int] = {}
        trace_of, code = array("q"), inspect.unwrap(self._function).__code__
        token = CURRENT.set(running)
        try:
            with running.noting_non_finite(), watching(running, code.co_filename):
                for number, ids in enumerate(product(*map(range, running.grid[::-1]))):
                    running.begin(number, ids[::-1])
                    if program() is not None:
                        raise InvalidArgument("A kernel returns nothing; store to an argument.")
                    while running.in_flight:
                        next(iter(running.in_flight)).abandon(running)
                    trace_of.append(
                        traces.setdefault(tuple(running.instruction_trace), len(traces))
                    )
        except FindingError:
            raise
        except Exception as error:
            where = f"In program {running.label()} of {self.name}"
            if spelling := as_triton_spelling(error):
                spelling.args = (f"{where}: {spelling.args[0]}",)
                raise spelling.with_traceback(error.__traceback__) from None
            if isinstance(error, XpusimError):
                error.args = (f"{where}: {error.args[0]}", *error.args[1:])
            else:
                error.add_note(f"{where}.")
            raise
        finally:
            CURRENT.reset(token)
        last = max((line for *_, line in code.co_lines() if line), default=code.co_firstlineno)
        return Programs(
            grid=running.grid,
            threads=running.lanes.threads,
            on_chip_bytes=running.most_on_chip,
            steps=running.steps,
            traces=tuple(traces),
            trace_of=np.array(trace_of),
            blocks=np.array(running.blocks),
            source=(code.co_filename, range(code.co_firstlineno, last + 1)),
        )


def kernel(function: Callable[..., Any]) -> TileKernel:
    """Make a plain function into a tile kernel. Its tensors and buffers arrive as references."""
    return TileKernel(function)


def argument_text(value: Any) -> str:
    """Enough to tell launches apart, and the same in every run."""
    if isinstance(value, Tensor | Region):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, Buffer):
        return f"{value.dtype}[{value.size}]"
    if type(value) in (tuple, list):
        text = f"({', '.join(map(argument_text, value[:_ARGUMENT_CHARACTERS]))})"
    elif value is None or isinstance(value, int | float | str | np.generic | DType):
        text = str(value)
    else:
        text = getattr(value, "__name__", type(value).__name__)
    return text if len(text) <= _ARGUMENT_CHARACTERS else f"{text[: _ARGUMENT_CHARACTERS - 3]}..."


def _checked_grid(grid: ShapeLike, spec: DeviceSpec) -> Shape:
    sizes = as_shape(grid)
    if not 1 <= len(sizes) <= 3 or prod(sizes) > MAX_PROGRAMS:
        raise InvalidArgument(
            f"A grid has 1 to 3 axes and at most {MAX_PROGRAMS:,} programs, not {list(sizes)}."
        )
    if excess := grid_excess(sizes, spec):
        raise ResourceExhausted(f"{excess}; put the longest axis first, or use larger tiles.")
    return sizes


def grid_excess(sizes: Shape, spec: DeviceSpec) -> str | None:
    """What is wrong with a grid that is too long for the device."""
    if isinstance(spec, GPUSpec):
        for number, (size, (axis, most)) in enumerate(zip(sizes, spec.grid, strict=False)):
            if size > most:
                return (
                    f"A grid on {spec.name} has at most {most:,} programs along axis {number} "
                    f"(grid.{axis}), not {size:,}"
                )
    return None


def _as_argument(
    running: LaunchState, memories: dict[object, OffChipMemory], locks: Locks, name: str, value: Any
) -> Any:
    part = partial(_as_argument, running, memories, locks)
    if type(value) in (tuple, list):
        return type(value)(part(f"{name}[{i}]", item) for i, item in enumerate(value))
    if type(value) is dict:
        return {key: part(f"{name}[{key!r}]", item) for key, item in value.items()}
    if not isinstance(value, Tensor | Buffer | Region | np.ndarray):
        return value.item() if isinstance(value, np.generic) else value
    region = as_region(value, name)  # type: ignore[arg-type]
    pointer, itemsize = region.buffer, region.dtype.itemsize
    key = (pointer.allocation, region.dtype, pointer.byte_offset % itemsize)
    if key not in memories:
        memories[key] = OffChipMemory(running, name, pointer, locks)
    ref = Ref(memories[key], pointer.byte_offset // itemsize, region.shape, region.strides)
    memories[key].draw_as(name, ref.base, ref.shape, ref.strides)
    if isinstance(value, Tensor) and running.checking:  # a buffer is only a pointer
        view = View(ref.memory, name, ref.base, ref.shape, ref.strides)
        ref.view = None if view.is_whole else view
    return ref


def _accesses(ctx: Context, memories: list[OffChipMemory]) -> list[Access]:
    accesses = []
    for memory in memories:
        for written in (False, True):
            if footprint := memory.footprint(written):
                accesses.append(Access(memory.operand, footprint, not written, written))
                allocation = footprint.buffer.allocation
                if written:
                    allocation.unrounded = None
                    allocation.values_absent |= memory.flat is None and not ctx.device.values
    return accesses
