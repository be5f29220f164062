"""The start requests that a stopped job still has, and that no duplicate filter would see.

Without this, each run that defers a site would add another copy of its `start_urls`.
"""

import pickle
from collections import Counter
from contextlib import suppress

from .unbuilt import Saved


class EarlierStarts:
    def __init__(self) -> None:
        self._digests: dict[int, int] = {}  # By the id of the request's row.
        self._untaken: Counter[int | None] = Counter()

    def add(self, id: int, saved: Saved) -> None:
        if digest := _digest_of(saved):
            self._digests[id] = digest
            self._untaken[digest] += 1

    def left_queue(self, id: int) -> None:
        """The request may come back as it is, and must not be taken for its own twin."""
        if digest := self._digests.pop(id, None):
            self._untaken[digest] -= 1

    def take_twin_of(self, saved: Saved) -> bool:
        """Whether an equal request is queued. Each stands for only one new request."""
        digest = _digest_of(saved) if self._digests else None
        if has_twin := self._untaken[digest] > 0:
            self._untaken[digest] -= 1
        return has_twin


def _digest_of(saved: Saved) -> int | None:
    if saved.get("dont_filter") and saved["meta"].get("is_start_request"):
        with suppress(Exception):  # Pickling can raise anything.
            return hash(pickle.dumps(saved | {"id": None}))  # Scrapy numbers each request.
    return None
