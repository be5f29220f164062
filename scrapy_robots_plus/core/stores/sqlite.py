"""The embedded store. A file that is not ours, or not sound, is never written to."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import RLock
from weakref import finalize

from ..interfaces import Document, T
from ..rules.fetching import FetchedFile
from .base import (
    MAX_NOTICES,
    TIMEOUT_SECONDS,
    StoreError,
    apply,
    check_version,
    describe,
    migrate_documents,
    restore,
)

APPLICATION_ID = int.from_bytes(b"RbP+", "big")
PRUNE_SECONDS = 600

_SCHEMA = (
    "CREATE TABLE copies (origin TEXT PRIMARY KEY, expires_at REAL, description TEXT, body BLOB)",
    "CREATE INDEX copies_by_expiry ON copies (expires_at)",
    "CREATE TABLE documents (key TEXT PRIMARY KEY, expires_at REAL, document TEXT)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    "PRAGMA user_version = 1",
)


class SqliteStore:
    tells_ports_apart = False
    threads = 1

    def __init__(self, path: str | None) -> None:
        """Without a path the store is a private, temporary file."""
        self.name = f"sqlite:///{path}" if path else "the private SQLite store"
        self.shared = path is not None
        self.path = path
        self._lock = RLock()
        self._db: sqlite3.Connection | None = None
        self._opened = ExitStack()
        close_with(self, self._opened.close)
        self._pruned_at = 0.0

    def open(self) -> None:
        self.close()
        with self._connection():
            pass

    def load(self, origin: str) -> FetchedFile | None:
        query = "SELECT description, body FROM copies WHERE origin = ? AND expires_at > ?"
        with self._connection() as db:
            row = db.execute(query, (origin, time.time())).fetchone()
        return restore(*row) if row else None

    def save(self, origin: str, file: FetchedFile, seconds_kept: float) -> None:
        row = (origin, time.time() + seconds_kept, describe(file), file.body)
        with self._connection() as db:
            db.execute("REPLACE INTO copies VALUES (?, ?, ?, ?)", row)
            self._prune(db)

    def update(self, key: str, change: Callable[[Document, float], T]) -> T:
        with self._connection() as db:
            result, edited, _ = apply(change, *_stored(db, key))
            # Most calls edit nothing, and so need no lock that holds up other processes.
            return self.update_under_lock(key, change) if edited else result

    def update_under_lock(self, key: str, change: Callable[[Document, float], T]) -> T:
        """`update`, with `change` called exactly once."""
        with self._connection() as db, db:
            db.execute("BEGIN IMMEDIATE")
            result, edited, expires_at = apply(change, *_stored(db, key))
            if edited:
                db.execute("REPLACE INTO documents VALUES (?, ?, ?)", (key, expires_at, edited))
            self._prune(db)
            return result

    def documents(self, prefix: str) -> list[str]:
        query = "SELECT key FROM documents WHERE instr(key, ?) = 1 AND expires_at > ? ORDER BY key"
        with self._connection() as db:
            return [key for (key,) in db.execute(query, (prefix, time.time()))]

    def delete_files(self, is_chosen: Callable[[str], bool]) -> int:
        with self._connection() as db:
            origins = [row for row in db.execute("SELECT origin FROM copies") if is_chosen(row[0])]
            db.executemany("DELETE FROM copies WHERE origin = ?", origins)
        return len(origins)

    def add_notice(self, host: str) -> None:
        with self._connection() as db:
            number = db.execute("INSERT INTO notices (host) VALUES (?)", (host,)).lastrowid or 0
            db.execute("DELETE FROM notices WHERE number <= ?", (number - MAX_NOTICES,))

    def notices(self, cursor: str | None) -> tuple[str | None, set[str]]:
        query = "SELECT number, host FROM notices WHERE number > ? ORDER BY number"
        with self._connection() as db:
            rows = db.execute(query, (int(cursor or 0),)).fetchall()
        return str(rows[-1][0]) if rows else cursor, {host for _, host in rows}

    def close(self) -> None:
        with self._lock:
            self._opened.close()
            self._db = None

    def _prune(self, db: sqlite3.Connection) -> None:
        if (now := time.time()) > self._pruned_at + PRUNE_SECONDS:
            self._pruned_at = now
            db.execute("DELETE FROM copies WHERE expires_at <= ?", (now,))
            db.execute("DELETE FROM documents WHERE expires_at <= ?", (now,))

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._db = self._db or self._opened.enter_context(closing(self._connect()))
                yield self._db
            except (sqlite3.Error, OSError) as error:
                raise StoreError(str(error)) from error

    def _connect(self) -> sqlite3.Connection:
        if self.path:
            Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        try:
            return self._connect_with(_use_write_ahead_log if self.shared else _use_memory)
        except sqlite3.OperationalError as error:
            if not self.shared or "locked" in str(error):
                raise
        # The write-ahead log needs shared memory, which network disks do not have.
        with closing(self._new_connection()) as db:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            if db.execute("PRAGMA application_id").fetchone() == (APPLICATION_ID,):
                db.execute("PRAGMA journal_mode = DELETE")
        return self._connect_with(lambda db: None)

    def _connect_with(self, journal: Callable[[sqlite3.Connection], None]) -> sqlite3.Connection:
        db = self._new_connection()
        try:
            _prepare(db)
            journal(db)
        except BaseException:
            db.close()
            raise
        return db

    def _new_connection(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self.path or "", timeout=TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )


def close_with(owner: object, close: Callable[[], None]) -> None:
    """Nothing else closes the files of a crawl that never starts, and Python warns of those."""
    finalize(owner, close).atexit = False  # At exit, a thread may still be using the file.


def _stored(db: sqlite3.Connection, key: str) -> tuple[str | None, float]:
    """A document unless it has expired, and the time."""
    query = "SELECT document FROM documents WHERE key = ? AND expires_at > ?"
    row = db.execute(query, (key, now := time.time())).fetchone()
    return row and row[0], now


def _use_memory(db: sqlite3.Connection) -> None:
    db.execute("PRAGMA journal_mode = MEMORY")


def _prepare(db: sqlite3.Connection) -> None:
    if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
        raise StoreError("the file is damaged")
    with db:
        db.execute("BEGIN IMMEDIATE")
        if db.execute("PRAGMA application_id").fetchone() == (APPLICATION_ID,):
            check_version(db.execute("PRAGMA user_version").fetchone()[0])
        elif db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise StoreError("the file is another program's database")
        else:
            for statement in _SCHEMA:
                db.execute(statement)
        if db.execute("PRAGMA user_version").fetchone() == (1,):
            _migrate_to_version_2(db)


def _migrate_to_version_2(db: sqlite3.Connection) -> None:
    db.execute("CREATE TABLE notices (number INTEGER PRIMARY KEY AUTOINCREMENT, host TEXT)")
    old = dict(db.execute("SELECT key, document FROM documents"))
    db.execute("DELETE FROM documents")
    for key, document in migrate_documents(old).items():
        row = key, document["expires_at"], json.dumps(document)
        db.execute("INSERT INTO documents VALUES (?, ?, ?)", row)
    db.execute("PRAGMA user_version = 2")


def _use_write_ahead_log(db: sqlite3.Connection) -> None:
    """Switch with retries, since SQLite does not wait for this lock and workers start together."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    db.execute("PRAGMA synchronous = NORMAL")
    db.executescript("BEGIN IMMEDIATE; COMMIT")  # Only the log's first use shows whether it works.
