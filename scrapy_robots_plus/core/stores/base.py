"""The encoding that all stores share."""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields

from ...urls import without_www
from ..interfaces import Document, T
from ..pacing import host_documents, leases
from ..rules.fetching import FetchedFile

FORMAT_VERSION = 2
MAX_NOTICES = 1000
TIMEOUT_SECONDS = 2.0


class StoreError(Exception):
    """A store cannot be used. The message never holds a password."""


def check_version(found: int) -> None:
    if not 1 <= found <= FORMAT_VERSION:
        raise StoreError(
            f"it has format version {found}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade scrapy-robots-plus, or use another store"
        )


def migrate_documents(stored: Mapping[str, str | bytes]) -> dict[str, Document]:
    """Version 1 kept all pauses in one document, and `www.` apart from the bare name."""
    migrated: dict[str, Document] = {}
    try:
        for key, text in stored.items():
            kind, _, host = key.partition(":")
            if kind == "turn":
                turn = migrated.setdefault(f"turn:{without_www(host)}", {"expires_at": 0})
                leases.merge(turn, json.loads(text))
            for host, (until, length) in json.loads(text).get("hosts", {}).items():
                pause = {"paused_until": until, "pause_length": length}
                known = migrated.setdefault(f"host:{without_www(host)}", {"expires_at": 0})
                host_documents.merge_pauses(known, pause)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise StoreError("it holds a turn or a pause that cannot be read") from error
    return migrated


def describe(file: FetchedFile) -> str:
    """All of a file but its body, as JSON."""
    described = {name: getattr(file, name) for name in _DESCRIBED}
    # Left out, so that a worker of release 0.3.0 can read the file too.
    for name in ("withheld_since", "is_behind_gate"):
        if not described[name]:
            del described[name]
    return json.dumps(described)


def restore(description: str | bytes, body: bytes) -> FetchedFile:
    try:
        return FetchedFile(body=body, **json.loads(description))
    except (TypeError, ValueError) as error:
        raise StoreError("it holds a robots.txt that cannot be read") from error


def apply(
    change: Callable[[Document, float], T], stored: str | bytes | None, now: float
) -> tuple[T, str | None, float]:
    """The result of a change, the document to write if it was edited, and when that expires."""
    try:
        document = json.loads(stored) if stored else {}
        before = json.dumps(document)
        result = change(document, now)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise StoreError("it holds a turn that cannot be read") from error
    after = json.dumps(document)
    return result, None if after == before else after, document.get("expires_at", now)


_NOT_DESCRIBED = ("body", "states_lifetime")
_DESCRIBED = [field.name for field in fields(FetchedFile) if field.name not in _NOT_DESCRIBED]
