"""ROBOTS_PLUS_SITES as the user gave it: a dict, JSON from `-s`, or a file that may be edited."""

import json
import logging
import math
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from os import PathLike
from pathlib import Path

from ...robotstxt.text import as_lines, decode, printable, refuse_if_undecoded
from ...terms import NO_TERMS, Terms, TermsError
from ...urls import Site
from .table import TermsTable

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

logger = logging.getLogger(__name__)

MAX_BYTES = 50_000_000
SETTLE_SECONDS = 1.0  # Editors empty a file before they write it.
LONGEST_UNREAD = 2.0  # After this, a file that keeps changing is read at a quiet moment.
QUIET_SECONDS = 0.05


class SiteTerms:
    def __init__(self, value: object) -> None:
        self.path: Path | None = None
        # The entries that have applied to a site, for the reports.
        self.used: dict[str, Terms] = {}
        if isinstance(value, str) and value.lstrip().startswith("{"):
            try:
                value = json.loads(value)
            except ValueError as error:
                raise TermsError(f"it is not valid JSON: {error}") from None
        if isinstance(value, Mapping):
            self._table = TermsTable(value)
        elif isinstance(value, (str, PathLike)):
            self.path = Path(value).expanduser().absolute()
            self._read = self._seen = _version_of(self.path)
            self._seen_at, self._unread_since = 0.0, math.inf
            self._table = _table_of(self.path, _content_of(self.path))
        else:
            raise TermsError("it must be a dict, or the path of a TOML file")

    def of(self, site: Site) -> Terms:
        if not (entries := dict(self._table.entries_for(site))):
            return NO_TERMS
        self.used.update(entries)
        return reduce(Terms.refined_by, entries.values())

    def reload_if_edited(self, now: float) -> bool:
        """Whether the terms are new. It may block, and another thread may use them meanwhile."""
        assert self.path
        if (version := _version_of(self.path)) != self._seen:
            self._seen, self._seen_at = version, now
        if version == self._read:
            return False
        self._unread_since = min(self._unread_since, now)
        try:
            table = self._new_table(self.path, now)
        except TermsError as error:
            self._read, self._unread_since = version, math.inf
            logger.error(
                "ROBOTS_PLUS_SITES keeps its earlier terms: %s", printable(str(error), 999)
            )
            return False
        if table is None:
            return False
        self._table, self._read, self._unread_since = table, version, math.inf
        logger.info("Took up the terms in %s", self.path)
        return True

    def _new_table(self, path: Path, now: float) -> TermsTable | None:
        """None while the file may be only half written."""
        is_settled = now >= self._seen_at + SETTLE_SECONDS
        if not (is_settled or now >= self._unread_since + LONGEST_UNREAD):
            return None
        content = _content_of(path)
        if not is_settled:
            time.sleep(QUIET_SECONDS)
        if _version_of(path) != self._seen:
            return None
        if not (table := _table_of(path, content)) and self._table:
            raise TermsError(f'{path} has become empty. To end all terms, write ["*"] in it')
        return table


def _version_of(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        about = path.stat()
        return about.st_mtime_ns, about.st_ctime_ns, about.st_size, about.st_ino
    return None


def _content_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise TermsError(f"cannot read {path}: {error.strerror}") from None


def _table_of(path: Path, content: bytes) -> TermsTable:
    try:
        if len(content) > MAX_BYTES:
            raise TermsError(f"it is larger than {MAX_BYTES:,} bytes")
        text = as_lines(decode(content)[0]).removeprefix("\n")
        refuse_if_undecoded(text)
        text = text.replace("\xa0", " ")  # Text that is pasted from an e-mail has no-break spaces.
        return TermsTable(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise TermsError(f"{path} is not valid TOML: {error}") from None
    except ValueError as error:
        raise TermsError(f"{path}: {error}") from None
