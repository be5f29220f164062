"""robots-plus verify"""

import heapq
import json
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

from tqdm import tqdm

from ..robotstxt.text import printable
from .audit import Audit
from .lines import lines_of, opened
from .terminal import CommandError, coloured, print_json

MAX_LISTED = 10_000  # with --json, which must hold them all at once


class _Line(NamedTuple):
    time: str
    file: str
    number: int
    event: dict[str, Any]


def run(options: Namespace) -> int:
    audit = Audit()
    notes: list[str] = []
    problems: list[dict[str, Any]] = []
    problem_count = 0
    with ExitStack() as stack:
        names = dict.fromkeys(options.trails)
        trails = [_events(stack.enter_context(opened(name)), name, notes) for name in names]
        merged = heapq.merge(*trails, key=lambda line: line.time)
        for _, file, number, event in tqdm(merged, unit=" lines", leave=False, disable=None):
            try:
                found = audit.add(event)
            except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
                raise CommandError(f"{file}:{number} is no event of a trail ({error!r})") from None
            problem_count += len(found)
            for problem in found:
                if not options.json:
                    tqdm.write(
                        f"{printable(file)}:{number}: {printable(problem, 2000)}", sys.stdout
                    )
                elif len(problems) < MAX_LISTED:
                    problems.append({"file": file, "line": number, "problem": problem})
    if not audit.counts["runs"]:
        raise CommandError("there is no start of a run, so it is no trail, or one from 0.1.0")
    if earlier := audit.counts["earlier lines"]:
        notes.append(f"{earlier} lines are from 0.1.0, which did not record enough to verify them.")
    if options.json:
        totals = {name: audit.counts[name] for name in ("runs", "requests", "gaps", "bypassed")}
        print_json({"holds": not problem_count, **totals, "notes": notes, "problems": problems})
    else:
        print(*map(printable, notes), _summary(audit.counts, problem_count), sep="\n")
    return int(bool(problem_count))


def _summary(counts: Counter[str], problems: int) -> str:
    verdict = (
        coloured(f"Problems: {problems:,}.", "red") if problems else coloured("All hold.", "green")
    )
    names = ("runs", "requests", "denials", "gaps", "bypassed")
    return f"{verdict} {', '.join(f'{name}: {counts[name]:,}' for name in names).capitalize()}."


def _events(file: IO[bytes], name: str, notes: list[str]) -> Iterator[_Line]:
    """A line may be cut off at the end of a run, if the run was killed or its disk was full."""
    cut, is_empty = 0, True
    for number, text in enumerate(lines_of(file, name), 1):
        if not text.strip():
            continue
        try:
            event = json.loads(text)
            line = _Line(str(event["time"]), name, number, event)
        except (ValueError, LookupError, TypeError, RecursionError):
            if not '{"time": "'.startswith(text.strip()[:10]):
                raise CommandError(f"{name}:{number} is no line of a trail") from None
            cut = number
            continue
        if cut and event.get("event") != "run":
            raise CommandError(f"{name}:{cut} is damaged, in the middle of a run")
        if cut:
            notes.append(f"{name}:{cut} is cut off. Its run is verified up to there.")
        cut, is_empty = 0, False
        yield line
    if is_empty:
        raise CommandError(f"{name} has no whole line of a trail")
    if cut:
        notes.append(f"{name}:{cut} is cut off. The trail is verified up to there.")
