"""What the reply to a page teaches about its host: a pause, a quota, a refusal or a recovery."""

import math
from collections.abc import Mapping
from functools import partial

from . import refusals
from .backoff import LAPSE, Backoff
from .fetching import FetchFailure
from .headers import pause_asked
from .outages import REMEMBERED, Outage
from .quotas import Quota, announced_quota
from .refusals import Failures
from .sharing import Sharing
from .state import Host, Origin, Visit

LONGEST_FOR_ONE_URL = 115.0  # which leaves it time for Scrapy's own tries within two minutes


class Replies:
    """Call one of `answered` and `failed` before the visit has ended."""

    def __init__(self, sharing: Sharing) -> None:
        self.politeness, self._sharing = sharing.politeness, sharing
        self._config, self._clock = sharing.politeness.config, sharing.clock
        self._silent_hosts: set[str] = set()  # up to two, on a first try since the last page

    def answered(self, visit: Visit, status: int, headers: Mapping[str, str], retries: int) -> bool:
        """Whether it counts as a refusal. `headers` may be empty if none is about pace."""
        host, unanswered = visit.origin.host, self.politeness.unanswered
        self._silent_hosts.clear()
        if unanswered.silent:
            unanswered.answered(visit.started_at)
        if not self._config.obey_crawl_delay:
            return False
        is_refusal = status in refusals.STATUSES
        if not is_refusal:
            self._served(visit, host)
        asked = pause_asked(status, headers, self._clock.date()) if is_refusal else None
        if asked:
            self._sharing.pause(host, asked)
        if (headers or host.quota) and self._config.backoff:
            asked = self._note_quota(visit, host, headers) or asked
        return is_refusal and self.failed(
            visit, FetchFailure(f"HTTP {status}", status, asked), retries
        )

    def failed(self, visit: Visit, failure: FetchFailure, retries: int) -> bool:
        """Whether it counts as a refusal."""
        if not (self._config.backoff and self._config.obey_crawl_delay and visit.url):
            return False
        host, now = visit.origin.host, self._clock.now()
        host.failures = failures = host.failures or Failures()
        if failure.status is None and not retries and len(self._silent_hosts) < 2:
            self._silent_hosts.add(host.name)
        may_be_ours = failure.status is None and len(self._silent_hosts) == 2
        page, slowed = _page_of(visit), bool(host.learned_delay)
        is_recent = now < failures.in_a_row.get(page, now) + LONGEST_FOR_ONE_URL
        is_alone = host.has_served and host.in_flight == 1 and is_recent
        if not failures.counts(
            failure,
            page,
            visit.started_at,
            retries,
            slowed=slowed,
            is_alone=is_alone,
            may_be_ours=may_be_ours,
        ):
            return False
        outage = self._outage_with(visit, failure, now)
        if outage.is_overdue and outage.urls == {page} and not failure.retry_after:
            failures.mark_broken(page)
            self._end_outage(host)
            self._sharing.change_backoff(host, Backoff.forgive)
            return False
        refused = partial(
            Backoff.refused,
            seconds_in_flight=now - visit.started_at,
            is_limit=failure.status == 429,
            named=bool(failure.retry_after),
        )
        host.refusals += 1
        self._sharing.change_backoff(host, refused)
        if may_be_ours and host.backoff and host.backoff.recovered_at is not None:
            self._sharing.change_backoff(host, Backoff.forget_recovery)
        self.politeness.sites.keep(host, now + LAPSE, now)
        return True

    def hurry(self, origin: Origin, outage: Outage) -> None:
        """Have a failing site tried now, unless a try is under way."""
        outage.retry_at = outage.probe_at = -math.inf
        if outage is origin.outage:
            self.politeness.changed(origin)
        elif not (origin.host.in_flight or origin.host.turn):
            self._sharing.change_backoff(origin.host, Backoff.hurry)

    def _outage_with(self, visit: Visit, failure: FetchFailure, now: float) -> Outage:
        host = visit.origin.host
        if host.outage and visit.started_at > REMEMBERED + max(
            host.outage.tried_at, host.outage.retry_at, host.paused_until
        ):
            self._end_outage(host)  # nothing was asked of it for a long time
        host.outage = outage = host.outage or Outage(failure.cause, now)
        if host.failures and len(outage.urls) < 2:
            if not outage.urls:
                host.failures.began_a_run(_page_of(visit))
            outage.urls |= {_page_of(visit), *host.failures.in_a_row}
        self.politeness.failed(outage, host, failure, max(visit.started_at, outage.tried_at), now)
        return outage

    def _served(self, visit: Visit, host: Host) -> None:
        host.has_served = True
        if host.failures:
            host.failures.served(_page_of(visit))
        if host.pause_length and visit.started_at >= host.paused_until:
            host.paused_before = host.pause_length = 0
        if host.has_failed_before:
            self._sharing.forget_failure(host)
        if host.backoff and visit.started_at >= host.backoff.refused_at:
            self._end_outage(host)
            if host.backoff.refusals:
                seconds = self._clock.now() - visit.started_at
                self._sharing.change_backoff(
                    host, partial(Backoff.served, seconds_in_flight=seconds)
                )
        elif not host.backoff:
            self._end_outage(host)

    def _end_outage(self, host: Host) -> None:
        if host.outage:
            self.politeness.recovered(host.outage)
            host.outage = None

    def _note_quota(self, visit: Visit, host: Host, headers: Mapping[str, str]) -> float | None:
        """The seconds to wait, if the quota is used up."""
        now, quota = self._clock.now(), host.quota
        if (announced := announced_quota(headers, self._clock.date())) is None:
            if quota and now >= quota.resets_at:
                host.quota = None
                self.politeness.changed(host)
            return None
        remaining, seconds = announced
        if quota is None or quota.gives_way_to(remaining, visit.started_at):
            host.quota = Quota(remaining, now + seconds, now)
            if not remaining:
                self._sharing.pause(host, seconds)
        return None if remaining else seconds


def _page_of(visit: Visit) -> str:
    return f"{visit.url} {visit.body_hash}"
