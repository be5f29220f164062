"""A running job's requests, in an SQLite file that is whole whenever the process is killed.

Changes are held in memory and committed together, so a full disk only puts them off. A request
stays in the file until what came of it is there too. docs/formats.md has the format.
"""

import logging
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from ...core.stores.sqlite import close_with
from ...robotstxt.text import printable

logger = logging.getLogger(__name__)

FILE_NAME = "robots_plus.queue.sqlite3"
UNREADABLE = "requests.unreadable"
FORMAT_VERSION = 3  # Version 1 is Scrapy's own layout, which a stopped job still has.
LARGEST_RANK = 2**63 - 1  # SQLite has no larger integer.

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN;
CREATE TABLE IF NOT EXISTS requests (id INTEGER PRIMARY KEY, origin, slot, rank, is_start, data);
CREATE TABLE IF NOT EXISTS methods (name PRIMARY KEY);
CREATE TABLE IF NOT EXISTS copies (path PRIMARY KEY);
CREATE TABLE IF NOT EXISTS strikes (fingerprint PRIMARY KEY, count);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_INSERT = "REPLACE INTO requests VALUES (?, ?, ?, ?, ?, ?)"


class JobError(ValueError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"Cannot resume the job in JOBDIR: {printable(problem)}. Nothing is lost.")


class Row(NamedTuple):
    id: int
    origin: str | None
    slot: str
    rank: int
    is_start: bool
    data: bytes


class JobFile:
    def __init__(self, jobdir: Path) -> None:
        self.path = jobdir / FILE_NAME
        self.added: dict[int, Row] = {}
        self.methods: set[str] = set()  # The callbacks and errbacks that the requests name.
        # The strikes that are yet to be written. 0 removes one.
        self.strikes: dict[bytes, int] = {}
        self._done: list[tuple[int]] = []
        self._db: sqlite3.Connection | None = None
        self._is_failing = False
        self.copies: list[str] = []  # Scrapy's queue files whose requests are among `added`.

    @property
    def db(self) -> sqlite3.Connection:
        """An exclusive lock also lets the log do without shared memory, as on a network disk."""
        if self._db is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            db = sqlite3.connect(self.path, timeout=1, check_same_thread=False)
            try:
                db.execute("PRAGMA locking_mode = EXCLUSIVE")
                if db.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                    raise JobError("a later release wrote it. Upgrade scrapy-robots-plus")
                db.executescript(_SCHEMA)
            except BaseException:
                db.close()
                raise
            self._db = db
            close_with(self, db.close)
        return self._db

    def repair(self) -> None:
        """Keep what can be read of a damaged file."""
        try:
            if self.db.execute("PRAGMA quick_check(1)").fetchone() == ("ok",):
                return
        except sqlite3.OperationalError:
            # The file is locked or the disk is full, which is no damage.
            raise
        except sqlite3.DatabaseError:
            pass
        self.close()
        with closing(sqlite3.connect(damaged := move_aside(self.path, self.path.parent))) as old:
            # Otherwise SQLite refuses a file that is too short.
            old.execute("PRAGMA writable_schema = ON")
            for order in ("ASC", "DESC"):
                with self.db, suppress(sqlite3.DatabaseError):
                    for row in old.execute(f"SELECT * FROM requests ORDER BY id {order}"):
                        self.db.execute(_INSERT, row)
        (count,) = self.db.execute("SELECT count(*) FROM requests").fetchone()
        logger.warning("JOBDIR's queue is damaged. %d requests were read from %s", count, damaged)

    def index(self) -> Iterator[tuple[int, str | None, str, int, bool]]:
        return self.db.execute("SELECT id, origin, slot, rank, is_start FROM requests ORDER BY id")

    def column(self, table: str) -> list[str]:
        return [value for (value,) in self.db.execute(f"SELECT * FROM {table}")]

    def read(self, id: int) -> bytes:
        return self.row(id).data

    def row(self, id: int) -> Row:
        query = "SELECT * FROM requests WHERE id = ?"
        return self.added.get(id) or Row(*self.db.execute(query, (id,)).fetchone())

    def earlier_strikes(self) -> dict[bytes, int]:
        return dict(self.db.execute("SELECT * FROM strikes"))

    def remove(self, id: int) -> None:
        if not self.added.pop(id, None):
            self._done.append((id,))

    def write(self, rows: Iterable[Row], copies: Iterable[str] = ()) -> None:
        """`copies` are files whose requests are now in this one, to be deleted after a crash."""
        with self.db as db:
            db.executemany(_INSERT, rows)
            db.executemany("DELETE FROM requests WHERE id = ?", self._done)
            db.executemany("INSERT OR IGNORE INTO methods VALUES (?)", zip(self.methods))
            for fingerprint, count in self.strikes.items():
                if count:
                    db.execute("REPLACE INTO strikes VALUES (?, ?)", (fingerprint, count))
                else:
                    db.execute("DELETE FROM strikes WHERE fingerprint = ?", (fingerprint,))
            db.execute("DELETE FROM copies")
            db.executemany("INSERT INTO copies VALUES (?)", zip(copies))

    def commit(self) -> bool:
        """Whether the file is now up to date."""
        if self.added or self._done or self.strikes:
            try:
                self.write(self.added.values(), self.copies)
            except (sqlite3.Error, OSError) as error:
                if not self._is_failing:
                    logger.warning("Cannot write %s: %s. Going on from memory.", self.path, error)
                self._is_failing = True
                return False
            self.added, self._done, self.strikes, self._is_failing = {}, [], {}, False
        return True

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def delete(self) -> None:
        self.close()
        self.path.unlink(missing_ok=True)


def move_aside(path: Path, jobdir: Path) -> Path:
    (jobdir / UNREADABLE).mkdir(exist_ok=True)
    return path.rename(jobdir / UNREADABLE / f"{uuid4().hex[:8]}-{path.name}")
