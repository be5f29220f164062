"""The URLs in a list, a table or a JSON Lines feed. What can be read two ways is not guessed."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from ..urls import site_of, without_password
from .sources import full_url
from .terminal import CommandError

SAMPLE_LINES = 200
SEPARATORS = "\t;|,"
WHOLE_LINE = "line"

_NO_CONTENT = ("#", "// ", "```")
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


def read_list(lines: Callable[[], Iterator[str]], column: str | None) -> Iterator[Listed]:
    """`lines` starts the file anew. `column` is a name, a number from 1, or "line"."""
    sample = list(islice(filter(_has_content, lines()), SAMPLE_LINES))
    if sample and re.match(r"\s*(?:\{|\[\s*(?:\{|$))", sample[0]):
        if any(line.strip() in ("{", "[{") for line in sample[:2]):
            return _from_json(_items_of_indented(lines()), column)
        return _from_json(lines(), column)
    if column != WHOLE_LINE and (table := _table_of(sample, column)):
        return _from_table(lines(), table)
    return _from_plain(lines(), is_sure=column == WHOLE_LINE)


def cleaned(cell: str) -> str:
    return full_url(cell.strip().strip("\"'<>\u200b\u201c\u201d").strip())


def _has_content(line: str) -> bool:
    return bool(line.strip(f' \r\n"{SEPARATORS}')) and not line.lstrip().startswith(_NO_CONTENT)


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
            yield Listed(url, number, shorter if has_two_readings else None)


def _table_of(sample: list[str], column: str | None) -> _Table | None:
    named = re.fullmatch(r'"?sep=(.)"?\s*', sample[0]) if sample else None  # as Excel reads it
    tables, doubtful = [], None
    for separator in named[1] if named else SEPARATORS:
        rows = list(_rows(sample[bool(named) :], separator))
        first = next((n for n, row in enumerate(rows) if any(map(_looks_like_url, row))), len(rows))
        header, body = rows[first - 1] if first else [], rows[first:]
        if not body or sum(len(row) > 1 for row in body) < 0.8 * len(body):
            continue
        candidates = _url_columns(body)
        if len(header) == 1 and header[0].strip().lower() in _COLUMN_NAMES and not column:
            continue
        if not candidates and not column:
            continue
        header = header if len(header) > 1 else []
        if column or header or separator == "\t" or _shows_columns(body, candidates, sample):
            tables.append((not header, separator, header, candidates))
        elif len(body) > 1 and len(set(map(len, body))) == 1:
            doubtful = separator
    if tables:
        _, separator, header, candidates = min(tables, key=lambda table: table[0])
        return _Table(separator, header, _choose(column, header, candidates))
    if doubtful:
        raise CommandError(
            f'every line has a "{doubtful}", which may end the URL or be part of it. '
            f"Say which with --column 1 or --column {WHOLE_LINE}"
        )
    if column and column != "1" and sample and sample[0].strip(' "\r\n').lower() != column.lower():
        raise CommandError(f"the list has one column only, so there is no column {column}")
    return None


def _rows(lines: Iterable[str], separator: str) -> Any:
    csv.field_size_limit(2**30)  # a feed may hold whole pages
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _url_columns(body: list[list[str]]) -> list[int]:
    """Those with whole URLs, or failing that with bare hosts or paths."""
    cells = [
        (n, cell.strip()) for row in body for n, cell in enumerate(row) if _looks_like_url(cell)
    ]
    is_one_url = re.compile(r"\S*$|[^\t;|,]*$").match  # and no row under another separator
    whole = Counter(n for n, cell in cells if "://" in cell and is_one_url(cell))
    counts = whole or Counter(n for n, cell in cells if is_one_url(cell))
    return sorted(n for n in counts if 2 * counts[n] >= max(counts.values()))


def _shows_columns(body: list[list[str]], candidates: list[int], sample: list[str]) -> bool:
    """Whether the lines cannot be whole URLs, which have no spaces or quotes."""
    rests = ["".join(row[1:]) for row in body]
    is_quoted = any('"' in line for line in sample)
    return candidates != [0] or is_quoted or not any(rests) or any(" " in rest for rest in rests)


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
    usual = [n for n in candidates if n < len(names) and lowered[n] in _COLUMN_NAMES]
    if len(chosen := usual or candidates) == 1:
        return chosen[0]
    shown = ", ".join(
        names[n] if n < len(names) else str(n + 1) for n in candidates or range(len(names))
    )
    raise CommandError(
        f"it is not clear which column has the URLs. Give --column with one of: {shown}"
    )


def _from_table(lines: Iterator[str], table: _Table) -> Iterator[Listed]:
    rows, has_begun = _rows(lines, table.separator), False
    for row in rows:
        has_begun = has_begun or any(map(_looks_like_url, row))
        if not has_begun or not _has_content("".join(row)) or row == table.header:
            continue
        url = cleaned(row[table.column]) if table.column < len(row) else ""
        if table.header and any(row[len(table.header) :]):
            problem = "it has more cells than the header, so a separator may be part of its URL"
            yield Listed(without_password(url), rows.line_num, problem=f"{problem}. Quote that URL")
        elif not url:
            yield Listed("", rows.line_num, problem=f"it has nothing in column {table.column + 1}")
        else:
            yield Listed(url, rows.line_num)


def _items_of_indented(lines: Iterator[str]) -> Iterator[str]:
    try:
        items = json.loads("".join(lines))
    except (ValueError, RecursionError) as error:
        raise CommandError(f"the list starts as JSON, but is not valid: {error}") from None
    return map(json.dumps, items if isinstance(items, list) else [items])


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
            urls = [n for n, name in enumerate(names) if site_of(str(item[name]).strip())]
            column = names[_choose(None, names, urls)]
        url = next((value for name, value in item.items() if name.lower() == column.lower()), None)
        if isinstance(url, str):
            yield Listed(cleaned(url), number)
        else:
            yield Listed("", number, problem=f'it has no "{column}"')
