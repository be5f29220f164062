"""A host's learned pace, and the changes to it that other processes have yet to hear of."""

from functools import partial

from .pace import Backoff, PaceChange


class LearnedPace:
    def __init__(self) -> None:
        self.backoff: Backoff | None = None  # There is one from the first suspension on.
        self.is_shared = True  # A pace that rests on a guess binds only this crawl.
        self._changes: list[PaceChange] = []

    def change(self, change: PaceChange, now: float) -> None:
        if self.backoff:
            change(self.backoff, now)
            self._changes.append(change)

    def share(self, is_shared: bool, now: float) -> None:
        if is_shared and not self.is_shared and self.backoff:
            # The stores have not followed this pace, so they are given all of it.
            self._changes.append(partial(Backoff.become, other=self.backoff.shifted(-now)))
        self.is_shared = is_shared

    def take_changes(self) -> list[PaceChange]:
        changes, self._changes = self._changes, []
        return changes
