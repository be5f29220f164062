"""A host's learned pace, and the changes to it that other processes have yet to hear of.

Each change is made again in the store. With only the latest pace stored, five simulated workers on
a slow limiter took up to 1.95 times the least time, and not 1.11.
"""

from collections.abc import Iterator
from functools import partial

from .pace import Backoff, PaceChange


class LearnedPace:
    def __init__(self) -> None:
        self.backoff: Backoff | None = None  # None until the host's first suspension.
        # False if the site has not asked us to slow down. Such a pace is not written to a store.
        self.is_shared = True
        # If this count grows while a store is being read, the pace that it returns is out of date.
        self.changes_made = 0
        self._changes: list[PaceChange] = []
        self._unshared_starts = 0

    def change(self, change: PaceChange, now: float) -> None:
        if self.backoff:
            change(self.backoff, now)
            self._changes.append(change)

    def share(self, is_shared: bool, now: float) -> None:
        if is_shared and not self.is_shared and self.backoff:
            # The stores have missed the changes to this pace, so send them all of it.
            self._changes.append(partial(Backoff.become, other=self.backoff.shifted(-now)))
        self.is_shared = is_shared

    def count_unshared_start(self) -> None:
        """A request has started without asking the store, since it had no delay to keep."""
        self._unshared_starts += bool(self.backoff)

    def take_changes(self) -> Iterator[tuple[PaceChange, int]]:
        """The changes that stores have yet to hear of, each with the unshared starts before it."""
        changes, self._changes = self._changes, []
        for change in changes:
            starts, self._unshared_starts = self._unshared_starts, 0
            self.changes_made += 1
            yield change, starts
