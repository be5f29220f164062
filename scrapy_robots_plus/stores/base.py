"""The interface of a store, and the encoding that all stores share."""

import json
from collections.abc import Callable
from dataclasses import fields
from typing import Protocol, TypeVar

from ..pacing.leases import Document
from ..policy import Copy

FORMAT_VERSION = 1
TIMEOUT_SECONDS = 2.0

T = TypeVar("T")


class StoreError(Exception):
    """A store cannot be used. The message never holds a password."""


class Store(Protocol):
    """Every method may block, is safe to call from any thread, and raises only StoreError."""

    name: str  # for logs
    shared: bool  # whether other processes, or later ones, see it
    threads: int  # how many calls are worth making at once

    def open(self) -> None:
        """Connect, or connect again, and check the format version."""

    def load(self, origin: str) -> Copy | None: ...

    def save(self, origin: str, copy: Copy, seconds_kept: float) -> None: ...

    def update(self, key: str, change: Callable[[Document, float], T]) -> T:
        """Let `change` edit a document, atomically and given the store's time.

        A document that is missing, or past its "expires_at", comes as an empty one. `change` may
        be called more than once.
        """

    def close(self) -> None: ...


def check_version(found: int) -> None:
    if found != FORMAT_VERSION:
        raise StoreError(
            f"it has format version {found}, and this release reads version {FORMAT_VERSION}. "
            "Upgrade scrapy-robots-plus, or use another store"
        )


def describe(copy: Copy) -> str:
    """All of a copy but its body, as JSON."""
    return json.dumps({name: getattr(copy, name) for name in _DESCRIBED})


def restore(description: str | bytes, body: bytes) -> Copy:
    try:
        return Copy(body=body, **json.loads(description))
    except (TypeError, ValueError) as error:
        raise StoreError("it holds a copy of robots.txt that cannot be read") from error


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


_DESCRIBED = [field.name for field in fields(Copy) if field.name != "body"]
