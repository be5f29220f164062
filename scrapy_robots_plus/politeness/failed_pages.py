"""What became of a host's pages after they failed, which shows whether they are broken."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from .failures import REJECTIONS

MAX_REMEMBERED = 10_000
STATUSES_REMEMBERED = 3

Value = TypeVar("Value")
Status = int | None  # A network error has none.


class Try(NamedTuple):
    """One request for a page, as far as it is evidence about its host."""

    page: str  # Its URL, and what tells its body from others.
    retries: int  # The tries that it has spent.
    started_at: float
    spacing: float = 0  # The learned delay under which it started.
    is_sample: bool = False
    status: Status = None  # Only a failure's is given.
    is_proxied: bool = False
    is_last: bool = False  # Its usual tries are spent.

    @property
    def says_too_many(self) -> bool:
        return self.status in REJECTIONS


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
    refused_with: dict[str, Status] = field(default_factory=dict)
    failed_with: dict[str, list[Status]] = field(default_factory=dict)  # The latest comes last.
    cured_statuses: set[Status] = field(default_factory=set)  # A wait has cured each of these.

    @property
    def retries_help(self) -> bool:
        """Whether pages here often fail by chance, so that failing twice shows nothing."""
        is_common = self.served_on_retry >= max(3, self.served / 50)
        is_limited = self.served_after_refusal >= 10
        return is_limited or (is_common and self.served_on_retry > self.failed_on_retry)

    @property
    def are_often_broken(self) -> bool:
        return self.failed_on_retry >= 3 + 2 * self.served_on_retry and not self.retries_help

    def times_failed(self, one: Try) -> int:
        """A refusal marks no page, but a page that is refused time after time is broken too."""
        retries, have_others_failed = one.retries, len(self.failed_with) > 1
        if retries and one.status == 503 and have_others_failed:
            # A broken page fails alike each time. After other failures, this may be a limiter's.
            earlier = self.failed_with.get(one.page, [])[-retries:]
            retries -= sum(status != 503 for status in earlier)
        return retries + max(self.times_refused.get(one.page, 0) - 1, 0)

    def has_failed_alike(self, one: Try) -> bool:
        """Whether the page's last failure had this status too."""
        return self.failed_with.get(one.page, [])[-1:] == [one.status]

    def was_served(self, one: Try, hosts_status: Status) -> None:
        """`hosts_status` is that of the host's latest failure."""
        page, was_retried = one.page, one.retries > 0
        self.served += 1
        statuses = self.failed_with.pop(page, [])
        may_have_met_a_banned_proxy = one.is_proxied and statuses[-1:] != [hosts_status]
        if statuses and one.is_sample and not may_have_met_a_banned_proxy:
            self.cured_statuses.add(statuses[-1])
        self.failed_on_retry -= self.repeats.pop(page, 0)
        if not self.times_refused.pop(page, 0):
            self.served_on_retry += was_retried
            self.cured += was_retried and not one.is_proxied
            return
        self.cured_statuses.add(self.refused_with.pop(page, hosts_status))
        self.served_after_refusal += 1
        self.served_on_retry += 1
        self.cured += not may_have_met_a_banned_proxy

    def failed(self, one: Try) -> None:
        statuses = [*self.failed_with.get(one.page, []), one.status]
        remember(self.failed_with, one.page, statuses[-STATUSES_REMEMBERED:])

    def was_refused(self, page: str, status: Status) -> None:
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
