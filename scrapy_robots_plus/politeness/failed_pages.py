"""What became of a host's pages after they failed, which shows whether they are broken."""

from dataclasses import dataclass, field
from typing import TypeVar

MAX_REMEMBERED = 10_000

Value = TypeVar("Value")


@dataclass(slots=True)
class FailedPages:
    served: int = 0  # This counts all pages, since the host's first failure.
    served_on_retry: int = 0
    served_after_refusal: int = 0
    cured: int = 0  # Of those served on a retry, this leaves out what a change of proxy explains.
    refused_again: int = 0  # This counts pages that were refused in two runs of refusals.
    failed_on_retry: int = 0  # Only the failures of pages that are still not served count.
    repeats: dict[str, int] = field(default_factory=dict)  # Each page's part in that count.
    times_refused: dict[str, int] = field(default_factory=dict)  # A run of refusals counts once.
    refused_with: dict[str, int | None] = field(default_factory=dict)  # These are statuses.
    cured_statuses: set[int | None] = field(default_factory=set)  # A wait has cured each of these.

    @property
    def retries_help(self) -> bool:
        """Whether pages here often fail by chance, so that failing twice shows nothing."""
        is_common = self.served_on_retry >= max(3, self.served / 50)
        is_limited = self.served_after_refusal >= 10
        return is_limited or (is_common and self.served_on_retry > self.failed_on_retry)

    @property
    def are_often_broken(self) -> bool:
        return self.failed_on_retry >= 3 + 2 * self.served_on_retry and not self.retries_help

    def times_failed(self, page: str, retries: int) -> int:
        """A refusal marks no page, but a page that is refused time after time is broken too."""
        return retries + max(self.times_refused.get(page, 0) - 1, 0)

    def was_served(self, page: str, retries: int, is_proxied: bool) -> None:
        self.served += 1
        was_refused = bool(self.times_refused.pop(page, 0))
        if page in self.refused_with:
            self.cured_statuses.add(self.refused_with.pop(page))
        self.served_after_refusal += was_refused
        self.served_on_retry += was_refused or retries > 0
        self.cured += was_refused or (retries > 0 and not is_proxied)
        self.failed_on_retry -= self.repeats.pop(page, 0)

    def was_refused(self, page: str, status: int | None) -> None:
        remember(self.refused_with, page, status)
        self.refused_again += page in self.times_refused
        remember(self.times_refused, page, self.times_refused.get(page, 0) + 1)

    def failed_again(self, page: str) -> None:
        self.failed_on_retry += 1
        remember(self.repeats, page, self.repeats.get(page, 0) + 1)


def remember(pages: dict[str, Value], page: str, value: Value) -> None:
    pages[page] = value
    if len(pages) > MAX_REMEMBERED:
        del pages[next(iter(pages))]
