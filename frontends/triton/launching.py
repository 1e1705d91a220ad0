"""A Triton kernel as one launch on the card, among PyTorch's own."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from xpusim.devices import launch as launches
from xpusim.frontends.pytorch import guesses
from xpusim.frontends.pytorch.checks import Mode, Operand
from xpusim.frontends.pytorch.tensors import Geometry
from xpusim.frontends.triton.arguments import situation, tensors_among
from xpusim.frontends.triton.recording import Kernel, Recording
from xpusim.kernels.tiles.launching import MAX_PROGRAMS
from xpusim.memory.buffer import Buffer
from xpusim.memory.errors import InvalidArgument
from xpusim.memory.origins import GIVEN_ORIGIN
from xpusim.numerics.arrays import Shape
from xpusim.sim.programs import Programs

_MOST_REMEMBERED = 256
# An estimate holds a number for each program, and runs only a few.
_MOST_SAMPLED_PROGRAMS = 2**26


def require_size(kernel: Kernel, grid: Shape) -> None:
    most = MAX_PROGRAMS if kernel.card.values else _MOST_SAMPLED_PROGRAMS
    if prod(grid) > most:
        raise InvalidArgument(
            f"The grid of {kernel.name} has {prod(grid):,} programs, and at most {most:,} are "
            "simulated. Use larger tiles or smaller inputs."
        )


def has_values(kernel: Kernel, arguments: Sequence[Any]) -> bool:
    """An estimate computes a kernel too, if all that it is given is small and known."""
    card = kernel.card
    types = [each.type for each in kernel.analysis.body[0].arguments if each.type.is_pointer]
    for tensor, kind in zip(tensors_among(arguments), types, strict=True):
        storage, dtype = tensor.storage, torch.int8 if kind.element[0] == "i" else torch.float32
        whole = Geometry((storage.nbytes // kind.dtype.itemsize,), (1,), dtype)
        if not (card.values or (storage.known and not storage.is_learnt and card.keeps(whole))):
            return False
    return True


def launch(kernel: Kernel, grid: Shape, arguments: Sequence[Any], is_queued: bool = True) -> None:
    """Unless it `is_queued`, it takes no place on the timeline."""
    card, computes = kernel.card, has_values(kernel, arguments)
    given = [each.storage for each in tensors_among(arguments)]
    with card.checks.launching(kernel.name):
        recording = _recording(kernel, grid, arguments, computes)
    task, operands = recording.task, []
    for view, storage, extent in zip(
        task.views, recording.storages, recording.extents, strict=True
    ):
        assert storage.ref is not None
        region = Buffer(storage.ref, view.dtype, 0).view(view.shape)
        mode = Mode(view.reads, view.writes)
        operands.append(Operand(view.operand, storage, region, mode, [extent], is_carried=True))
        if view.writes and not computes:
            storage.forget()
        elif view.writes:
            storage.guesses = storage.guesses.union(*(each.guesses for each in given))
    card.memory.check_reuse()
    request = card.checks.before(kernel.name, operands)
    if is_queued:
        buffers = [each.region.buffer for each in operands]
        launches.record(
            card.ctx.device, card.queues.thread.stream, task, buffers, GIVEN_ORIGIN.get()
        )
        _explain(kernel, recording)
        if kernel.depends_on_data:
            guesses.use(card, given)
    card.checks.after(request, operands, queued=is_queued)


def _recording(kernel: Kernel, grid: Shape, arguments: Sequence[Any], computes: bool) -> Recording:
    """Like launches share a task, and an estimate runs only the first of them."""
    given = [each.storage for each in tensors_among(arguments)]
    key = grid, computes, situation(arguments)
    known = kernel.remembered.get(key)
    if known and not computes:
        return known[0]._replace(storages=[given[at] for at in known[1]])
    recording = kernel.record(grid, arguments, computes, is_reported=not known)
    if known:
        return recording._replace(task=known[0].task)
    if not kernel.depends_on_data and all(each in given for each in recording.storages):
        if len(kernel.remembered) == _MOST_REMEMBERED:
            del kernel.remembered[next(iter(kernel.remembered))]
        places = [given.index(each) for each in recording.storages]
        kernel.remembered[key] = recording._replace(storages=()), places
    return recording


def _explain(kernel: Kernel, recording: Recording) -> None:
    card, work = kernel.card, recording.task.work
    if isinstance(work, Programs) and work.sample:
        card.note(
            f"The estimate of {kernel.name} is sampled: it ran the first waves of the grid, the "
            "ends of each axis, and one program of each kind. Only those were checked."
        )
    if recording.guessed:
        card.assume(f"Unknown data that {kernel.name} loads at {recording.guessed} is read as 0")
