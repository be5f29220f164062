"""The file of a JSON Lines or CSV feed, in which each record is written whole or not at all.

Only a kill in the middle of a write leaves a part of a record. Nothing else is ever removed.
"""

import csv
import json
import logging
import mmap
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import IO, Any

from ...robotstxt.text import printable

logger = logging.getLogger(__name__)

_DIALECT = (
    "dialect",
    "delimiter",
    "doublequote",
    "escapechar",
    "lineterminator",
    "quotechar",
    "quoting",
)


class LineFile(FileIO):
    """Each write is one record. After a failure it takes no more, and `on_error` is told why."""

    def __init__(
        self, opened: IO[bytes], line_end: bytes | None, on_error: Callable[[OSError], None]
    ) -> None:
        with opened:
            super().__init__(os.dup(opened.fileno()), "a")
        self._path, self._line_end, self._on_error = Path(opened.name), line_end, on_error
        self._own_end, self._has_failed = 0, False

    def write(self, record: Any) -> int:
        if not self._has_failed:
            try:
                with _locked(self):
                    self._append(bytes(record))
            except OSError as error:
                self._has_failed = True
                self._on_error(error)
        return len(record)

    def _append(self, record: bytes) -> None:
        start, written = os.fstat(self.fileno()).st_size, 0
        follows_anothers = start != self._own_end
        if follows_anothers and self._line_end and not _ends_with(self._path, self._line_end[-1:]):
            record = self._line_end + record
        try:
            while written < len(record):
                written += os.write(self.fileno(), record[written:])
        except OSError:
            if written and os.fstat(self.fileno()).st_size == start + written:
                self.truncate(start)
            raise
        self._own_end = start + written


def remove_torn_json_line(path: Path) -> None:
    if _ends_with(path, b"\n"):
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start, size = content.rfind(b"\n") + 1, len(content)
        line = content[start:]
    with suppress(ValueError):
        json.loads(line)
        return
    if line.startswith(b"{"):
        _remove_end(path, size, line)


def line_end_of_csv(options: Mapping[str, Any]) -> bytes:
    return str(_dialect_of(options).lineterminator).encode()


def _dialect_of(options: Mapping[str, Any]) -> Any:
    """`options` are the exporter's."""
    given = {name: options[name] for name in _DIALECT if name in options}
    return csv.reader((), **given, strict=True).dialect


def remove_torn_csv_row(path: Path, options: Mapping[str, Any]) -> None:
    """A row may have several lines, so the file is read in the dialect that it is written in."""
    line_end, dialect = line_end_of_csv(options), _dialect_of(options)
    if not (path.is_file() and line_end.endswith(b"\n")):  # The reader needs a line feed.
        return
    # Under QUOTE_NONNUMERIC the reader would fail on a field that is no number.
    quoting: Any = csv.QUOTE_NONE if dialect.quoting == csv.QUOTE_NONE else csv.QUOTE_MINIMAL
    start, size, is_open = 0, 0, False
    with path.open("rb") as file, _fields_of_any_size():
        rows = csv.reader((line.decode("latin-1") for line in file), dialect, quoting=quoting)
        while size < path.stat().st_size:
            start, is_open = size, False
            try:
                next(rows)
            except csv.Error as error:
                # Any error but an open quote is in a row that another program wrote.
                is_open = "end of data" in str(error)
            size = file.tell()
        file.seek(start)
        last = file.read()
    if len(last.splitlines()) == 1 and not last.endswith(b"\n"):
        _remove_end(path, size, last)
    elif is_open:
        # The open quote may be another program's, with sound rows after it. So close it, and remove
        # nothing.
        with path.open("ab") as file:
            file.write((rows.dialect.quotechar or "").encode() + line_end)


@contextmanager
def _fields_of_any_size() -> Iterator[None]:
    limit = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _ends_with(path: Path, end: bytes) -> bool:
    """Whether a file ends so. True also if it is empty or missing."""
    if not (path.is_file() and (size := path.stat().st_size)):
        return True
    with path.open("rb") as file:
        file.seek(max(size - len(end), 0))
        return file.read() == end


def _remove_end(path: Path, size_seen: int, end: bytes) -> None:
    with path.open("r+b") as file, _locked(file):
        # If the file has grown, another worker was only in mid-write.
        if path.stat().st_size == size_seen:
            file.truncate(size_seen - len(end))
            shown = printable(end.decode(errors="replace"), 500)
            logger.info("Removed the record that a kill had cut short from %s: %s", path, shown)


@contextmanager
def _locked(file: IO[bytes]) -> Iterator[None]:
    """Workers may share a feed, and one's write must not look torn to another."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    with suppress(OSError):  # Some disks have no locks.
        fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)
