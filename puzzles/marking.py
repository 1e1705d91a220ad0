"""Marking an answer on every case of its puzzle."""

import zlib
from dataclasses import dataclass

import numpy as np

from xpusim.devices import Finding, FindingError
from xpusim.puzzles.host_work import host_work, unread_input
from xpusim.puzzles.marks import Mark, Marks
from xpusim.puzzles.puzzle import Case, Puzzle
from xpusim.puzzles.results import wrong_values
from xpusim.puzzles.supervision import Outcome, OutOfTime, describe_site
from xpusim.puzzles.trial import Answer, Trial, run_trial
from xpusim.reports import Report, summarize

RUNS, ON_THE_CARD, BUGS, VALUES = "runs", "on the card", "no bugs", "values"
_METHOD = "method"


@dataclass(frozen=True)
class Attempt:
    """An answer's marks, with the report of one case: the first that failed, or else the last."""

    marks: Marks
    report: Report | None = None
    printed: str = ""
    case: Case | None = None

    @property
    def solved(self) -> bool:
        return self.marks.solved


def cases_of(puzzle: Puzzle, seed: int) -> list[Case]:
    return list(puzzle.cases(np.random.default_rng([seed, zlib.crc32(puzzle.name.encode())])))


def mark(puzzle: Puzzle, answer: Answer, seed: int, file: str | None = None) -> Attempt:
    """A wrong case ends the marking. One that is only slow does not, as a later may be wrong."""
    cases = cases_of(puzzle, seed)
    found: dict[str, Mark] = {}
    shown: tuple[Report, str, Case] | None = None
    is_sound = True
    for case in cases:
        trial, marks = _try(puzzle, answer, case)
        is_sound = all(each.passed for each in marks)
        if is_sound and not case.rules and case is not cases[-1]:
            continue
        if isinstance(trial.outcome.error, OutOfTime):  # its trace may be of any length
            return unfinished(puzzle, trial.outcome.complaint, seed, file, trial.outcome.printed)
        report = summarize(trial.trace)
        for rule in case.rules if is_sound else ():
            passed, message = rule.judge(report)
            marks.append(Mark(name=rule.name, passed=passed, message=message, case=case.label))
        if not is_sound or all(each.passed for each in found.values()):
            shown = report, trial.outcome.printed, case
        if not is_sound:
            found = {name: each for name, each in found.items() if not each.passed}
        for each in marks:
            if each.name not in found or found[each.name].passed:
                found[each.name] = each
        if not is_sound:
            break
    assert shown is not None
    latency = report.latency_us if is_sound else None
    return Attempt(_gathered(puzzle, cases, found, file, latency), *shown)


def unfinished(
    puzzle: Puzzle, message: str, seed: int, file: str | None, printed: str = ""
) -> Attempt:
    """The marks of an answer that did not load, or did not end."""
    found = {RUNS: Mark(name=RUNS, passed=False, message=message)}
    return Attempt(_gathered(puzzle, cases_of(puzzle, seed), found, file, None), None, printed)


def _try(puzzle: Puzzle, answer: Answer, case: Case) -> tuple[Trial, list[Mark]]:
    """The blind trial is first, or an answer could bring along what it saw in the other."""
    blind = run_trial(puzzle, answer, case, blind=True)
    seen = blind if _is_endless(blind.outcome) else run_trial(puzzle, answer, case)
    complaints = {ON_THE_CARD: host_work(puzzle, blind, seen), BUGS: _first_bug(seen)}
    if seen.outcome.error:
        complaints = {name: text for name, text in complaints.items() if text}
        if isinstance(seen.outcome.error, FindingError):
            complaints.pop(BUGS, None)
        complaints[RUNS] = seen.outcome.complaint
    else:
        wrong = wrong_values(seen, case, "" if seen.trace.findings else puzzle.pitfall)
        if wrong and not complaints[BUGS] and seen.trace.findings:  # a warning may be the cause
            wrong += f" {_told(seen.trace.findings[0])}"
        complaints |= {RUNS: None, VALUES: wrong}
        if not any(complaints.values()):
            complaints[ON_THE_CARD] = unread_input(seen)
            if puzzle.method:
                complaints[_METHOD] = puzzle.method(blind.workings)
    return seen, [
        Mark(name=name, passed=not text, message=text or "", case=case.label if text else None)
        for name, text in complaints.items()
    ]


def _is_endless(outcome: Outcome) -> bool:
    return isinstance(outcome.error, OutOfTime | FindingError)


def _first_bug(trial: Trial) -> str | None:
    if not trial.ctx.checks.enabled or trial.ctx.checks.allowed:
        return "Your answer turns the checks off. Leave them on."
    errors = [each for each in trial.trace.findings if each.severity == "error"]
    if not errors:
        return None
    more = f" That is the first of {len(errors)} findings." if len(errors) > 1 else ""
    return _told(errors[0]) + more


def _told(finding: Finding) -> str:
    site, text = finding.location, f"{finding.kind}: {finding.message} {finding.hint}"
    return f"{describe_site(site)}, {text.replace(f'{site.file}:', 'line ')}" if site else text


def _gathered(
    puzzle: Puzzle, cases: list[Case], found: dict[str, Mark], file: str | None, us: float | None
) -> Marks:
    rules = dict.fromkeys(rule.name for case in cases for rule in case.rules)
    marks = [
        found.get(name) or Mark(name=name, passed=None)
        for name in (RUNS, ON_THE_CARD, BUGS, VALUES, *[_METHOD] * bool(puzzle.method), *rules)
    ]
    solved = all(each.passed for each in marks)
    return Marks(file=file, puzzle=puzzle.name, solved=solved, latency_us=us, marks=marks)
