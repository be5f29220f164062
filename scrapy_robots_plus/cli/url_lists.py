"""The URLs in a list, a table or a JSON Lines feed. What can be read two ways is not guessed."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from ..urls import http_site_of
from .sources import full_url
from .terminal import CommandError

SAMPLE_LINES = 200
SEPARATORS = "\t;|,"
WHOLE_LINE = "line"

_NO_CONTENT = re.compile(r"\s*(?:#(?!.*[,;|\t]https?://)|// |```)")
_SECOND_URL = re.compile(r"[\s,;|]https?://")
_COLUMN_NAMES = ("url", "urls", "uri", "link", "address", "loc")
_FIRST_CELL = re.compile(r"[^\s,;|]*")
_NOT_A_HOST = re.compile(r"\d+(?:\.\d+){0,2}(?:[:/].*)?$|[^/:]*@")


class Listed(NamedTuple):
    """`shorter` is the other way to read the line. `problem` says why it has no URL."""

    url: str
    line: int = 0
    shorter: str | None = None
    problem: str | None = None


class _Table(NamedTuple):
    separator: str
    header: list[str]
    column: int
    width: int  # The number of cells in the header, or in most rows.


def read_list(lines: Callable[[], Iterator[str]], column: str | None) -> Iterator[Listed]:
    """`lines` starts the file anew. `column` is a name, a number from 1, or "line"."""
    sample = list(islice(filter(_has_content, lines()), SAMPLE_LINES))
    if sample and re.match(r"\s*(?:\{|\[\s*(?:[{\"]|$))", sample[0]):
        starts = [line.strip() for line in sample[:2]]
        is_of_strings = starts[-1].lstrip("[ ").startswith('"')
        is_indented = "{" in starts or "[{" in starts
        if is_of_strings or is_indented or len(sample) == 1:
            return _from_json(_items_of_whole(lines()), column)
        return _from_json(lines(), column)
    if column != WHOLE_LINE and (table := _table_of(sample, column)):
        return _from_table(lines(), table)
    return _from_plain(lines(), is_sure=column == WHOLE_LINE)


def cleaned(cell: str) -> str:
    text = cell.strip().strip('"<>\u200b\u201c\u201d').strip()
    if text.startswith("'"):  # A URL may end with an apostrophe of its own.
        text = text[1:].removesuffix("'").strip()
    return full_url(text)


def _has_content(line: str) -> bool:
    return bool(line.strip(f' \r\n"{SEPARATORS}')) and not _NO_CONTENT.match(line)


def _looks_like_url(cell: str) -> bool:
    if _NOT_A_HOST.match(cell.strip()) and ":" not in cell.partition("@")[0].lstrip("0123456789"):
        return False
    url = cleaned(cell)
    return url.startswith("/") or bool(re.match(r"https?://", url, re.IGNORECASE))


def _from_plain(lines: Iterator[str], is_sure: bool) -> Iterator[Listed]:
    is_heading = True
    for number, line in enumerate(lines, 1):
        if not _has_content(line):
            continue
        is_heading = (
            is_heading and not _looks_like_url(line) and not re.search(r"\w[/.]\w*[a-z]|//", line)
        )
        if not is_heading:
            is_quoted = line.strip().startswith('"') and line.count('"') == 2
            url, shorter = cleaned(line), cleaned(_FIRST_CELL.findall(line.strip())[0])
            has_two_readings = shorter != url and not is_sure and not is_quoted
            yield _listed(url, number, is_sure)._replace(
                shorter=shorter if has_two_readings else None
            )


def _listed(url: str, line: int, is_sure: bool = False) -> Listed:
    if is_sure or not _SECOND_URL.search(url):
        return Listed(url, line)
    return Listed(
        url, line, problem="it has several URLs in one place. Give each a line of its own"
    )


def _table_of(sample: list[str], column: str | None) -> _Table | None:
    # Excel takes the separator from such a first line.
    named = re.fullmatch(r'"?sep=(.)"?\s*', sample[0]) if sample else None
    tables, doubtful = [], None
    for separator in named[1] if named else SEPARATORS:
        rows = list(_rows(sample[bool(named) :], separator))
        first = next((n for n, row in enumerate(rows) if any(map(_looks_like_url, row))), len(rows))
        first = next((n + 1 for n, row in enumerate(rows[:first]) if _usual_columns(row)), first)
        header, body = rows[first - 1] if first else [], rows[first:]
        if not body or sum(len(row) > 1 for row in body) < 0.8 * len(body):
            continue
        candidates = _url_columns(body)
        if len(header) == 1 and header[0].strip().lower() in _COLUMN_NAMES and not column:
            continue
        if not candidates and not column:
            continue
        header = header if len(header) > 1 else []
        is_plainly_a_table = column or header or separator == "\t"
        if is_plainly_a_table or _shows_columns(body, candidates, sample):
            width = len(header) or Counter(map(len, body)).most_common(1)[0][0]
            tables.append((not header, separator, header, candidates, width))
        elif len(body) > 1 and len(set(map(len, body))) == 1:
            doubtful = separator
    if tables:
        _, separator, header, candidates, width = min(tables, key=lambda table: table[0])
        return _Table(separator, header, _choose(column, header, candidates), width)
    if doubtful:
        raise CommandError(
            f'every line has a "{doubtful}", which may end the URL or be part of it. '
            f"Say which with --column 1 or --column {WHOLE_LINE}"
        )
    names_of_only_column = ("1", *(line.strip(' "\r\n').lower() for line in sample[:1]))
    if column and sample and column.lower() not in names_of_only_column:
        raise CommandError(f"the list has one column only, so there is no column {column}")
    return None


def _rows(lines: Iterable[str], separator: str) -> Any:
    csv.field_size_limit(2**30)  # A feed may hold whole pages.
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _url_columns(body: list[list[str]]) -> list[int]:
    """The columns with whole URLs, or failing that with bare hosts or paths."""
    cells = [
        (n, cell.strip()) for row in body for n, cell in enumerate(row) if _looks_like_url(cell)
    ]
    # A cell with both a space and a separator is a row that was split wrongly.
    is_one_url = re.compile(r"\S*$|[^\t;|,]*$").match
    whole = Counter(n for n, cell in cells if "://" in cell and is_one_url(cell))
    counts = whole or Counter(n for n, cell in cells if is_one_url(cell))
    most = max(counts.values(), default=0)
    return sorted(n for n in counts if 2 * counts[n] >= most)


def _shows_columns(body: list[list[str]], candidates: list[int], sample: list[str]) -> bool:
    """Whether the lines cannot be whole URLs, which have no spaces or quotes."""
    rests = ["".join(row[1:]) for row in body]
    is_quoted = any('"' in line for line in sample)
    has_url_in_later_cell = candidates != [0]
    has_spaces, ends_in_separators = any(" " in rest for rest in rests), not any(rests)
    return has_url_in_later_cell or is_quoted or ends_in_separators or has_spaces


def _usual_columns(names: Sequence[str]) -> list[int]:
    return [n for n, name in enumerate(names) if name.strip().lower() in _COLUMN_NAMES]


def _choose(column: str | None, names: Sequence[str], candidates: list[int]) -> int:
    lowered = [name.strip().lower() for name in names]
    if column and column.lower() in lowered:
        return lowered.index(column.lower())
    if column and column.isdecimal() and int(column):
        return int(column) - 1
    if column:
        raise CommandError(
            f"there is no column {column}. It has: {', '.join(names) or 'no header'}"
        )
    usual = [n for n in _usual_columns(names) if n in candidates or lowered[n] == "url"]
    chosen = usual or candidates
    if len(chosen) == 1:
        return chosen[0]
    shown = ", ".join(
        names[n] if n < len(names) else str(n + 1) for n in candidates or range(len(names))
    )
    raise CommandError(
        f"it is not clear which column has the URLs. Give --column with one of: {shown}"
    )


def _from_table(lines: Iterator[str], table: _Table) -> Iterator[Listed]:
    rows, has_begun, last_line = _rows(lines, table.separator), False, 0
    for row in rows:
        is_long, last_line = rows.line_num > last_line + 1, rows.line_num
        is_row = _has_content(table.separator.join(row)) or _only_starts_with_a_hash(table, row)
        if row == table.header or not is_row:
            has_begun = has_begun or (row == table.header and bool(row))
            continue
        if not (has_begun := has_begun or any(map(_looks_like_url, row))):
            continue
        url = cleaned(row[table.column]) if table.column < len(row) else ""
        if is_long and any(map(partial(_swallows_rows, table), row)):
            yield Listed(url, last_line, problem="a quote above is not closed, and hides rows")
        elif any(row[table.width :]):
            problem = "it has more cells than other rows, so a separator may be part of its URL"
            yield Listed(url, last_line, problem=f"{problem}. Quote that URL")
        elif not url:
            yield Listed("", last_line, problem=f"it has nothing in column {table.column + 1}")
        else:
            yield _listed(url, last_line)


def _only_starts_with_a_hash(table: _Table, row: list[str]) -> bool:
    """A whole row with a URL is no comment, even if its first cell is one such as `#1`."""
    is_whole = 0 < table.column < len(row) == table.width
    return is_whole and bool(re.match(r"#\S", row[0])) and _looks_like_url(row[table.column])


def _swallows_rows(table: _Table, cell: str) -> bool:
    rows = (line.split(table.separator) for line in cell.splitlines()[1:])
    return any(
        len(row) == table.width and _looks_like_url(row[table.column])
        for row in rows
        if table.column < len(row)
    )


def _items_of_whole(lines: Iterator[str]) -> Iterator[str]:
    try:
        items = json.loads("".join(lines))
    except (ValueError, RecursionError) as error:
        raise CommandError(f"the list starts as JSON, but is not valid: {error}") from None
    items = items if isinstance(items, list) else [items]
    return (json.dumps({"url": item} if isinstance(item, str) else item) for item in items)


def _from_json(lines: Iterator[str], column: str | None) -> Iterator[Listed]:
    """Scrapy's JSON feeds have an item on each line too."""
    for number, line in enumerate(lines, 1):
        if not _has_content(line):
            continue
        if not (text := line.strip().removeprefix("[").removesuffix("]").strip().removesuffix(",")):
            continue
        try:
            item = dict(json.loads(text))
        except (ValueError, TypeError, RecursionError):
            yield Listed("", number, problem="it is not one JSON object, as in a JSON Lines feed")
            continue
        if column is None:
            names = list(item)
            urls = [n for n, name in enumerate(names) if http_site_of(str(item[name]).strip())]
            column = names[_choose(None, names, urls)]
        url = next((value for name, value in item.items() if name.lower() == column.lower()), None)
        if isinstance(url, str):
            yield Listed(full_url(url.strip()), number)
        else:
            yield Listed("", number, problem=f'it has no "{column}"')
