"""ROBOTS_PLUS_SITES as the user gave it: a dict, JSON from `-s`, or a file that may be edited."""

import json
import logging
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from os import PathLike
from pathlib import Path

from ..robotstxt.text import as_lines, decode, printable, refuse_if_undecoded
from ..urls import Site
from . import NO_TERMS, Terms, TermsError
from .table import TermsTable

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

logger = logging.getLogger(__name__)

MAX_BYTES = 50_000_000
SETTLE_SECONDS = 1.0  # Editors empty a file before they write it.


class SiteTerms:
    def __init__(self, value: object) -> None:
        self.path: Path | None = None
        self.used: dict[str, Terms] = {}  # The reports list these, by key.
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
            self._seen_at, self._table = 0.0, _read_file(self.path)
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
        if version == self._read or now < self._seen_at + SETTLE_SECONDS:
            return False
        self._read = version
        try:
            table = _read_file(self.path)
        except TermsError as error:
            logger.error(
                "ROBOTS_PLUS_SITES keeps its earlier terms: %s", printable(str(error), 999)
            )
            return False
        if _version_of(self.path) != version:  # It was being written again.
            return False
        self._table = table
        logger.info("Took up the terms in %s", self.path)
        return True


def _version_of(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        about = path.stat()
        return about.st_mtime_ns, about.st_ctime_ns, about.st_size, about.st_ino
    return None


def _read_file(path: Path) -> TermsTable:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise TermsError(f"it is larger than {MAX_BYTES:,} bytes")
        text = as_lines(decode(content)[0]).removeprefix("\n")
        refuse_if_undecoded(text)
        text = text.replace("\xa0", " ")  # Text that is pasted from an e-mail has these.
        return TermsTable(tomllib.loads(text))
    except OSError as error:
        raise TermsError(f"cannot read {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise TermsError(f"{path} is not valid TOML: {error}") from None
    except ValueError as error:
        raise TermsError(f"{path}: {error}") from None
