"""robots-plus verify"""

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from contextlib import closing

from tqdm import tqdm

from ..robotstxt.text import printable
from ..urls import without_password
from .terminal import CommandError, coloured, print_json
from .trails import Problem
from .trails.audit import Audit
from .trails.history import History
from .trails.items import Items
from .trails.reading import MALFORMED, MOST_BAD_LINES_AT_START, merged_lines
from .trails.seals import Seals

MAX_LISTED = 10_000  # With --json, all problems are held in memory at once.


class _Report:
    """Prints what is found as it comes, or collects it for --json."""

    def __init__(self, as_json: bool) -> None:
        self.problem_count, self._as_json = 0, as_json
        self.notes: list[str] = []
        self.problems: list[Problem] = []
        self.history: list[str] = []
        self.has_history = False

    def add_problems(self, problems: Iterable[Problem]) -> None:
        for one in problems:
            self.problem_count += 1
            if not self._as_json:
                place = f"{printable(one.file)}:{one.line}"
                tqdm.write(f"{place}: {printable(one.problem, 2000)}", sys.stdout)
            elif len(self.problems) < MAX_LISTED:
                self.problems.append(one)

    def add_unread(self, file: str, line: int, is_cut_off: bool) -> None:
        if is_cut_off:
            self.notes.append(f"{file}:{line} is cut off. Its run is verified up to there.")
        else:
            self.add_problems([Problem(file, line, "it is damaged, or no line of a trail")])

    def add_history(self, words: str) -> None:
        self.has_history = True
        if self._as_json:
            self.history.append(words)
        else:
            tqdm.write(printable(words, 2000), sys.stdout)


def run(options: Namespace) -> int:
    report, seals, audit = _Report(options.json), Seals(options.key), Audit()
    items = Items(options.items, options.column) if options.items is not None else None
    history = History(options.site) if options.site else None
    with closing(audit.files):
        is_a_trail = False
        # Problems are held back until the file is known to be a trail.
        problems: list[Problem] = []
        for _, file, number, text, event in merged_lines(options.trails, report.add_unread):
            try:
                found = seals.add(text, event, file, number) + audit.add(event, (file, number))
                if items:
                    items.add(event)
                if history and (words := history.tell(event)):
                    report.add_history(words)
                is_a_trail = True
            except MALFORMED as error:
                found = [f"it is no sound event ({error!r})"]
            problems += (Problem(file, number, problem) for problem in found)
            if is_a_trail and problems:
                report.add_problems(problems)
                problems = []
            elif len(problems) > MOST_BAD_LINES_AT_START:
                break
        if not is_a_trail:
            raise CommandError(f"{problems[0].file}:{problems[0].line} is no event of a trail")
        try:
            report.add_problems(audit.remaining_problems())
        except MALFORMED as error:
            report.add_problems([Problem(file, number, f"an event above is not sound ({error!r})")])
    if not (audit.counts["runs"] or seals.ended_runs):
        raise CommandError("there is no start of a run, so it is no trail, or one from 0.1.0")
    report.add_problems(seals.problems())
    if items:
        report.add_problems(items.problems())
        report.notes.append(f"Items checked: {items.count:,}.")
    if history and not report.has_history:
        report.notes.append(f"The trail has nothing on {without_password(options.site)}.")
    if runs := seals.open_runs:
        report.notes.append(
            f"These runs have no end, so a missing line would not show: {', '.join(runs)}. They "
            "are running, were killed, or are from a release that wrote none."
        )
    if unread := audit.counts["unread tdmreps"]:
        report.notes.append(
            f"A tdmrep.json was not read, and so reserved nothing. Times: {unread:,}."
        )
    if earlier := audit.counts["earlier lines"]:
        report.notes.append(
            f"{earlier} lines are from 0.1.0, which did not record enough to verify."
        )
    _print(report, audit.counts, options)
    return int(bool(report.problem_count))


def _print(report: _Report, counts: Counter[str], options: Namespace) -> None:
    if not options.json:
        notes = (printable(note, 2000) for note in report.notes)
        print(*notes, _summary(counts, report.problem_count), sep="\n")
        return
    print_json(
        {
            "holds": not report.problem_count,
            **{name: counts[name] for name in ("runs", "requests", "gaps", "bypassed")},
            "notes": report.notes,
            "problems": [problem._asdict() for problem in report.problems],
            **({"history": report.history} if options.site else {}),
        }
    )


def _summary(counts: Counter[str], problems: int) -> str:
    verdict = (
        coloured(f"Problems: {problems:,}.", "red") if problems else coloured("All hold.", "green")
    )
    names = ("runs", "requests", "denials", "gaps", "bypassed")
    return f"{verdict} {', '.join(f'{name}: {counts[name]:,}' for name in names).capitalize()}."
