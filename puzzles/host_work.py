"""Telling whether the card did an answer's work.

The answer runs twice. The first trial is blind: its tensors hold no values, so there is nothing to
read, by whatever route. An answer that only describes work for the card does not notice, and
launches the same in both.
"""

from xpusim.puzzles.puzzle import Input, Puzzle
from xpusim.puzzles.supervision import describe_site
from xpusim.puzzles.trial import Trial
from xpusim.sim.programs import Programs
from xpusim.sim.trace import Launch

_RULE = "The card must do the work, and the host may only launch it."


def host_work(puzzle: Puzzle, blind: Trial, seen: Trial) -> str | None:
    """What the host did that the card should have."""
    for launch in seen.launches:
        if complaint := _misplaced(puzzle, seen, launch):
            site = launch.origin.site
            return f"{describe_site(site) if site else 'Your answer'} {complaint}"
    for name in seen.reached:
        return f"Your answer reaches into '{name}' from the host, or from another device. {_RULE}"
    for site in blind.blindfold.peeking:
        return (
            f"{describe_site(site)} takes a tile's values into Python or NumPy. {_RULE} Compute "
            "with tiles, and choose with tl.where or a mask in place of `if`. print(tile) is fine."
        )
    failure = blind.outcome
    if failure.error and failure.site != seen.outcome.site:
        return f"{failure.where} needs the values on the host, in Python or NumPy. {_RULE}"
    if seen.outcome.error:
        return None
    if failure.error or _outline(blind) != _outline(seen):
        return f"Your answer launches other work when it cannot see the values. {_RULE}"
    return None


def unread_input(seen: Trial) -> str | None:
    """A right result that does not come from the inputs was not computed here."""
    read = {
        buffer
        for launch in seen.launches
        for buffer, view in zip(launch.buffers, launch.task.views, strict=True)
        if view.reads
    }
    for operand in seen.operands:
        if isinstance(operand.role, Input) and operand.tensor.buffer.allocation.number not in read:
            return f"No launch reads '{operand.name}', so the result is not from it. {_RULE}"
    return None


def _misplaced(puzzle: Puzzle, seen: Trial, launch: Launch) -> str | None:
    task = launch.task
    if task.phase == "download":
        return f"copies values to the host. {_RULE}"
    if task.phase == "upload":
        return f"uploads values that the host made. {_RULE} For scratch memory, use ctx.empty."
    if launch.device != seen.ctx.device.number:
        return f"runs {task.name} on the host's CPU, or on another device. {_RULE}"
    if puzzle.tiles_only and not isinstance(task.work, Programs):
        return (
            f"calls the built-in {task.operator or task.name}. Here you write the kernel yourself, "
            "under @tl.kernel."
        )
    return None


def _outline(trial: Trial) -> list[object]:
    """The launches' names, and how many steps each program takes. Data may decide the rest."""
    outline: list[object] = []
    for launch in trial.launches:
        outline.append(launch.task.name)
        if isinstance(work := launch.task.work, Programs):
            outline.append([len(work.traces[each]) for each in work.trace_of])
    return outline
