"""The start requests that a resumed job still has, and that no duplicate filter would see.

Without this, each run that defers a site would add another copy of its `start_urls`.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from ...crawl.common.messages import OWN_DONT_FILTER
from .unbuilt import Saved, outline_of

MOST_COMPARED = 20  # A spider yields its start requests in the order in which they are queued.
_CHANGED_BY_A_TRY = ("headers", "meta", "priority")
_NUMBERS = ("id", "parent_id")  # Scrapy numbers the requests of each run anew.


class EarlierStarts:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._ids: dict[int, dict[int, None]] = {}  # The rows, by a hash of their URL and body.

    def add(self, id: int, saved: Saved) -> None:
        if _is_unfiltered_start(saved):
            self._ids.setdefault(hash((saved["url"], saved.get("body"))), {})[id] = None

    def left_queue(self, id: int, url: str, body: bytes) -> None:
        """The request may come back as it is, and must not be taken for its own twin."""
        self._ids.get(hash((url, body)), {}).pop(id, None)

    def take_twin_of(self, new: Saved) -> bool:
        """Whether the same request is queued. Each stands for only one new request."""
        if not (self._ids and _is_unfiltered_start(new)):
            return False
        ids = self._ids.get(hash((new["url"], new["body"])), {})
        for id in islice(ids, MOST_COMPARED):
            with suppress(Exception):  # Comparing the user's objects can raise anything.
                if (queued := outline_of(self._read(id))) and _is_twin(queued, new):
                    del ids[id]
                    return True
        return False


def _is_unfiltered_start(saved: Saved) -> bool:
    return bool(saved.get("dont_filter") and saved["meta"].get("is_start_request"))


def _is_twin(queued: Saved, new: Saved) -> bool:
    """Middlewares have added to the headers and the meta of a request that was tried."""
    was_tried = "retry_times" in queued["meta"] or OWN_DONT_FILTER in queued["meta"]
    ignored = _NUMBERS + _CHANGED_BY_A_TRY if was_tried else _NUMBERS
    includes_it = all(new[part].items() <= queued[part].items() for part in ("headers", "meta"))
    return includes_it and all(queued.get(key) == new[key] for key in new.keys() - ignored)
