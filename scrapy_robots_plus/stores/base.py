"""The encoding that all stores share."""

import json
from collections.abc import Callable
from dataclasses import fields

from ..politeness.fetching import FetchedFile
from ..politeness.leases import Document
from ..politeness.sharing import T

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


def migrate_pauses(stored: str | bytes | None) -> dict[str, Document]:
    """Version 1 kept every host's pause in one document. Version 2 has one for each host."""
    try:
        return {
            f"host:{host}": {"paused_until": until, "pause_length": length, "expires_at": until}
            for host, (until, length) in json.loads(stored or "{}").get("hosts", {}).items()
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise StoreError("it holds pauses that cannot be read") from error


def describe(file: FetchedFile) -> str:
    """All of a file but its body, as JSON."""
    return json.dumps({name: getattr(file, name) for name in _DESCRIBED})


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


_DESCRIBED = [field.name for field in fields(FetchedFile) if field.name != "body"]
