"""`xpusim puzzles` and `xpusim check`."""

from pathlib import Path
from typing import Annotated

import typer

from xpusim.cli.failures import FOUND_ERRORS
from xpusim.cli.options import option
from xpusim.cli.startup import load_simulator


def puzzles(
    folder: Annotated[Path, typer.Argument(help="Where to put them; it is made if need be.")],
    solutions: Annotated[
        bool, typer.Option("--solutions", help="Add the solutions, in a folder of their own.")
    ] = False,
    notebooks: Annotated[
        bool, typer.Option("--notebooks", help="Write Jupyter notebooks in place of scripts.")
    ] = False,
) -> None:
    """Hand out the puzzles, in which you write kernels."""
    from xpusim.puzzles.handout import hand_out
    from xpusim.reports.console import inert

    written, kept = hand_out(folder, solutions=solutions, notebooks=notebooks)
    also = f", and left alone {kept} that {'was' if kept == 1 else 'were'} there" * bool(kept)
    print(
        inert(f"Wrote {written} file{'s' * (written != 1)}{also}. Start at {folder / 'README.md'}.")
    )


def check(
    files: Annotated[
        list[Path], typer.Argument(help="Scripts, notebooks, or folders that hold them.")
    ],
    json: Annotated[
        Path | None, option("--json", metavar="FILE", help="Save the marks; - prints them.")
    ] = None,
    html: Annotated[
        Path | None, option("--html", metavar="FILE", help="Save the marks as a page.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Choose other sizes and values.")] = 0,
) -> None:
    """Mark answers to the puzzles and to the course's exercises."""
    load_simulator()
    from xpusim.cli.destinations import Destinations
    from xpusim.puzzles import answers, views
    from xpusim.puzzles.marking import Attempt
    from xpusim.puzzles.marks import MarkSheet
    from xpusim.reports.console import plain, show
    from xpusim.runner import outputs

    def as_json(attempts: list[Attempt]) -> str:
        sheet = MarkSheet(seed=seed, answers=[each.marks for each in attempts])
        return sheet.model_dump_json(indent=2) + "\n"

    def as_html(attempts: list[Attempt]) -> str:
        from xpusim.puzzles import page

        return page.as_html(attempts)

    destinations = Destinations[list[Attempt]](
        {"--json": (json, as_json), "--html": (html, as_html)}
    )
    found, skipped = answers.find_answers(files)
    outputs.check_destinations(destinations.paths, [each.path for each in found])
    for reason in skipped:
        show(plain(f"Skipped: {reason}"), stderr=True)
    attempts = answers.mark_all(found, seed)
    destinations.write(attempts)
    if not destinations.prints:
        show(views.render(attempts[0]) if len(found) == 1 else views.render_class(attempts))
    if not all(each.solved for each in attempts):
        raise typer.Exit(FOUND_ERRORS)
