"""robots-plus verify"""

import heapq
import json
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from typing import IO, NamedTuple

from tqdm import tqdm

from ..robotstxt.text import printable
from .lines import lines_of, opened
from .terminal import CommandError, coloured, print_json
from .trails import Event, Problem
from .trails.audit import Audit
from .trails.history import History
from .trails.items import Items
from .trails.seals import Seals

MAX_LISTED = 10_000  # With --json, all problems are held in memory at once.

MOST_BAD_LINES_AT_START = 100  # With more, the file is taken to be no trail.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)
_START_OF_A_LINE = '{"time": "'


class _Line(NamedTuple):
    time: str
    file: str
    number: int
    text: str
    event: Event


class _Report:
    """Prints what is found as it comes, or collects it for --json."""

    def __init__(self, as_json: bool) -> None:
        self.problem_count, self._as_json = 0, as_json
        self.notes: list[str] = []
        self.problems: list[Problem] = []
        self.history: list[str] = []

    def add_problems(self, problems: Iterable[Problem]) -> None:
        for one in problems:
            self.problem_count += 1
            if not self._as_json:
                place = f"{printable(one.file)}:{one.line}"
                tqdm.write(f"{place}: {printable(one.problem, 2000)}", sys.stdout)
            elif len(self.problems) < MAX_LISTED:
                self.problems.append(one)

    def add_history(self, words: str) -> None:
        if self._as_json:
            self.history.append(words)
        else:
            tqdm.write(printable(words, 2000), sys.stdout)


def run(options: Namespace) -> int:
    report, seals, audit = _Report(options.json), Seals(options.key), Audit()
    items = Items(options.items, options.column) if options.items is not None else None
    history = History(options.site) if options.site else None
    with closing(audit.files), ExitStack() as stack:
        files = {name: stack.enter_context(opened(name)) for name in dict.fromkeys(options.trails)}
        trails = [_events(file, name, report) for name, file in files.items()]
        merged = tqdm(heapq.merge(*trails, key=_time), unit=" lines", leave=False, disable=None)
        is_a_trail = False
        problems: list[Problem] = []  # They are held back until it is known to be a trail.
        for _, file, number, text, event in merged:
            try:
                found = seals.add(text, event, file, number) + audit.add(event, (file, number))
                if items:
                    items.add(event)
                if history and (words := history.tell(event)):
                    report.add_history(words)
                is_a_trail = True
            except _MALFORMED as error:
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
        except _MALFORMED as error:
            report.add_problems([Problem(file, number, f"an event above is not sound ({error!r})")])
    if not (audit.counts["runs"] or seals.has_an_end):
        raise CommandError("there is no start of a run, so it is no trail, or one from 0.1.0")
    report.add_problems(seals.problems())
    if items:
        report.add_problems(items.problems())
        report.notes.append(f"Items checked: {items.count:,}.")
    if runs := seals.without_an_end:
        report.notes.append(
            f"These runs have no end, so a missing line would not show: {', '.join(runs)}. They "
            "are running, were killed, or are from a release that wrote none."
        )
    if earlier := audit.counts["earlier lines"]:
        report.notes.append(
            f"{earlier} lines are from 0.1.0, which did not record enough to verify."
        )
    _print(report, audit.counts, options)
    return int(bool(report.problem_count))


def _time(line: _Line) -> str:
    return line.time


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


def _events(file: IO[bytes], name: str, report: _Report) -> Iterator[_Line]:
    """A line may be cut off at the end of a run, if the run was killed or its disk was full."""
    unread: dict[int, bool] = {}  # For each line since the last sound one, whether it looks cut.
    is_empty = True
    for number, text in enumerate(lines_of(file, name), 1):
        if not text.strip():
            continue
        try:
            event = json.loads(text)
            line = _Line(str(event["time"]), name, number, text, event)
        except (ValueError, LookupError, TypeError, RecursionError):
            unread[number] = _looks_cut(text.strip())
            if is_empty and len(unread) > MOST_BAD_LINES_AT_START:
                raise CommandError(f"{name}:{min(unread)} is no line of a trail") from None
            continue
        if unread:
            _report_unread(unread, name, report, ends_a_run=event.get("event") == "run")
        unread, is_empty = {}, False
        yield line
    if is_empty:
        raise CommandError(f"{name} has no whole line of a trail")
    _report_unread(unread, name, report, ends_a_run=True)


def _looks_cut(text: str) -> bool:
    is_whole_end = '"digest"' in text and text.endswith("}")
    return _START_OF_A_LINE.startswith(text[: len(_START_OF_A_LINE)]) and not is_whole_end


def _report_unread(lines: dict[int, bool], name: str, report: _Report, ends_a_run: bool) -> None:
    for number, looks_cut in lines.items():
        if looks_cut and ends_a_run:
            report.notes.append(f"{name}:{number} is cut off. Its run is verified up to there.")
        else:
            report.add_problems([Problem(name, number, "it is damaged, or no line of a trail")])
