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
from typing import NamedTuple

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
LONGEST_UNREAD = 2.0  # A file that keeps changing is read this often.
LONGEST_UNWATCHED = 2.0


class _Version(NamedTuple):
    modified_at: int
    changed_at: float
    size: int
    inode: int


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
            self.table = TermsTable(value)
        elif isinstance(value, (str, PathLike)):
            self.path = Path(value).expanduser().absolute()
            self._loaded = self._latest = _version_of(self.path)
            self._changed_at = self._polled_at = -math.inf
            self._unread_since, self._was_renamed = math.inf, False
            self.table = self._whole_table = _table_of(self.path, _content_of(self.path))
        else:
            raise TermsError("it must be a dict, or the path of a TOML file")

    def of(self, site: Site) -> Terms:
        if not (entries := list(self.table.entries_for(site))):
            return NO_TERMS
        self.used.update(entries)
        return reduce(Terms.refined_by, (terms for _, terms in entries))

    def is_unwatched(self, now: float) -> bool:
        """Whether nobody has looked at the file lately, as in a script that was busy or idle."""
        return now > self._polled_at + LONGEST_UNWATCHED

    def reload_if_edited(self, now: float) -> bool:
        """Whether the terms are new. It may block, and another thread may use them meanwhile.

        A file is loaded once it has settled. One that keeps changing may be half written, so it
        lifts none of the last whole file's restrictions until then.
        """
        assert self.path
        if (version := _version_of(self.path)) != self._latest:
            self._note_change(version, now)
        self._polled_at = now
        if version == self._loaded:
            return False
        self._unread_since = min(self._unread_since, now)
        is_settled = now >= self._changed_at + SETTLE_SECONDS
        if not (is_settled or now >= self._unread_since + LONGEST_UNREAD):
            return False
        self._polled_at = math.inf  # A long file takes seconds, and must be parsed only once.
        try:
            self._load(self.path, may_be_whole=is_settled or self._was_renamed)
        except TermsError as error:
            self._loaded = version
            logger.error(
                "ROBOTS_PLUS_SITES keeps its earlier terms: %s", printable(str(error), 999)
            )
            return False
        finally:
            self._polled_at, self._unread_since = now, math.inf
        logger.info("Took up the terms in %s", self.path)
        return True

    def _note_change(self, version: _Version | None, now: float) -> None:
        self._was_renamed = bool(version and self._latest and version.inode != self._latest.inode)
        self._latest, self._changed_at = version, now
        if version and self.is_unwatched(now):  # The edit may have settled long ago.
            self._changed_at -= max(time.time() - version.changed_at, 0)

    def _load(self, path: Path, may_be_whole: bool) -> None:
        content = _content_of(path)
        is_whole = may_be_whole and _version_of(path) == self._latest
        table = _table_of(path, content)
        if not is_whole:
            table.put_on_top_of(self._whole_table)
        elif self.table and not table:
            raise TermsError(f'{path} has become empty. To end all terms, write ["*"] in it')
        else:
            self._loaded, self._whole_table = self._latest, table
        self.table = table


def _version_of(path: Path) -> _Version | None:
    with suppress(OSError):
        about = path.stat()
        return _Version(about.st_mtime_ns, about.st_ctime, about.st_size, about.st_ino)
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
