"""A trail's robots.txt and tdmrep.json files, and the verdicts that are worked out from them.

Sites come round in turn, so no cache of parsed files would help a broad crawl. The first files stay
parsed. The verdicts of the others wait on disk, and are then worked out file by file.
"""

import marshal
import sqlite3
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from ...core.rules.fetching import FetchedFile
from ...core.rules.rules import ExtraFile, Rules
from ...robotstxt import VisitTime
from ...settings import Config

KEPT_FILES, KEPT_BYTES = 2000, 10_000_000


class InForce(NamedTuple):
    """All that a site's rules are built from. Bodies are named by their hashes."""

    run: str
    sha256: str
    status: int
    charset: str | None
    truncated: bool
    tdmrep: str | None = None


class Files:
    def __init__(self, configs: dict[str, Config]) -> None:
        self._configs, self._db = configs, sqlite3.connect("")
        self._db.execute("CREATE TABLE bodies (sha256 PRIMARY KEY, body)")
        self._db.execute("CREATE TABLE later (number, entry)")
        self._kept: dict[InForce, Rules] = {}
        self._kept_bytes = 0
        self._numbers: dict[InForce, int] = {}
        self._timings: dict[tuple[InForce, str], tuple[float, VisitTime | None]] = {}
        self._parse: Callable[[InForce], Rules] = lru_cache(1)(self._rules)

    def close(self) -> None:
        self._db.close()

    def add_body(self, sha256: str, body: bytes) -> None:
        self._db.execute("INSERT OR IGNORE INTO bodies VALUES (?, ?)", (sha256, body))

    def body(self, sha256: str | None) -> bytes | None:
        row = self._db.execute("SELECT body FROM bodies WHERE sha256 = ?", (sha256,)).fetchone()
        return row[0] if row else None

    def at_hand(self, file: InForce) -> Rules | None:
        has_room = len(self._kept) < KEPT_FILES and self._kept_bytes < KEPT_BYTES
        if has_room and file not in self._kept:
            self._kept[file] = rules = self._rules(file)
            self._kept_bytes += len(rules.parsed.body)
        return self._kept.get(file)

    def timing(self, file: InForce, agent: str) -> tuple[float, VisitTime | None]:
        """The delay and the Visit-time that a file asks of an agent."""
        if (file, agent) not in self._timings:
            rules = self.at_hand(file) or self._parse(file)
            self._timings[file, agent] = rules.delay_seconds(agent), rules.robots.visit_time(agent)
        return self._timings[file, agent]

    def put_off(self, file: InForce, entry: Any) -> None:
        number = self._numbers.setdefault(file, len(self._numbers))
        self._db.execute("INSERT INTO later VALUES (?, ?)", (number, marshal.dumps(entry)))

    def those_put_off(self) -> Iterator[tuple[Rules, Any]]:
        files = list(self._numbers)
        for number, entry in self._db.execute("SELECT * FROM later ORDER BY number"):
            yield self._parse(files[number]), marshal.loads(entry)

    def _rules(self, file: InForce) -> Rules:
        body = self.body(file.sha256) or b""
        fetched = FetchedFile("", file.status, 0, body, file.charset, file.truncated)
        rules = Rules.under(self._configs[file.run], fetched)
        rules.extra_file = ExtraFile(self.body(file.tdmrep) or b"")
        return rules
