"""The lines of several trails, in order of time."""

import heapq
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby
from operator import attrgetter
from typing import IO, NamedTuple

from tqdm import tqdm

from ..lines import lines_of, opened
from ..terminal import CommandError
from . import Event

MOST_BAD_LINES_AT_START = 100  # With more, the file is taken to be no trail.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)
_START_OF_A_LINE = '{"time": "'
_time_of = attrgetter("time")

# Called with the file and number of an unreadable line, and whether the line is only cut off.
Unread = Callable[[str, int, bool], None]


class Line(NamedTuple):
    time: str
    file: str
    number: int
    text: str
    event: Event


def merged_lines(names: Iterable[str], on_unread: Unread) -> Iterator[Line]:
    with ExitStack() as stack:
        files = {name: stack.enter_context(opened(name)) for name in dict.fromkeys(names)}
        trails = [_lines(file, name, on_unread) for name, file in files.items()]
        merged = tqdm(heapq.merge(*trails, key=_time_of), unit=" lines", leave=False, disable=None)
        for _, lines in groupby(merged, _time_of):
            # A copy of a trail repeats its lines, and only those of the first file count.
            first_in: dict[str, str] = {}
            yield from (one for one in lines if first_in.setdefault(one.text, one.file) == one.file)


def _lines(file: IO[bytes], name: str, on_unread: Unread) -> Iterator[Line]:
    """A line may be cut off at the end of a run, if the run was killed or its disk was full."""
    unread: dict[int, bool] = {}  # For each line since the last sound one, whether it looks cut.
    is_empty = True
    for number, text in enumerate(lines_of(file, name), 1):
        if not text.strip():
            continue
        try:
            event = json.loads(text)
            line = Line(str(event["time"]), name, number, text, event)
        except (ValueError, LookupError, TypeError, RecursionError):
            unread[number] = _looks_cut(text.strip())
            if is_empty and len(unread) > MOST_BAD_LINES_AT_START:
                raise CommandError(f"{name}:{min(unread)} is no line of a trail") from None
            continue
        for earlier, looks_cut in unread.items():
            on_unread(name, earlier, looks_cut and event.get("event") == "run")
        unread, is_empty = {}, False
        yield line
    if is_empty:
        raise CommandError(f"{name} has no whole line of a trail")
    for number, looks_cut in unread.items():
        on_unread(name, number, looks_cut)


def _looks_cut(text: str) -> bool:
    is_whole_end = '"digest"' in text and text.endswith("}")
    return _START_OF_A_LINE.startswith(text[: len(_START_OF_A_LINE)]) and not is_whole_end
