"""Holds a request for as long as the engine says, and denies it if the engine says so."""

import math
from weakref import ref

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest

from ...politeness.answers import Wait
from ...politeness.backoff.tries import Role
from ...politeness.pauses import LONGEST_FOR_HOST
from ...politeness.rules import Denial, exclusion
from ...politeness.sharing import Sharing
from ...politeness.state import Visit
from ...politeness.waiting import Waiter, wait_until_allowed
from ...urls import site_of, without_query
from ..common.messages import HOP, PAUSED_PATHS, site_to_obey, visits
from ..common.wakeups import Closing, Wakeups
from ..fetch.lookups import Lookups
from ..fetch.requests import PutOff
from ..reports.denials import Denials
from .capacity import Capacity
from .records import Record, Source, Waiting
from .retries import Retries

OWN_DONT_FILTER = "robots_plus_dont_filter"


class _IsOffline(Exception):
    """The crawl replays an HTTP cache that has no robots.txt for the site."""


class Admission:
    def __init__(
        self,
        crawler: Crawler,
        sharing: Sharing,
        wakeups: Wakeups,
        capacity: Capacity,
        lookups: Lookups,
    ) -> None:
        self.sending = 0  # This many requests are in their download slot, or being transferred.
        self.wakeups, self.capacity, self.lookups = wakeups, capacity, lookups
        self._sharing, self._politeness = sharing, sharing.politeness
        self._denials, self._retries = Denials.of(crawler), Retries.of(crawler)

    def begin_visit(self, record: Record, agent: str, url: str) -> Visit | None:
        """Give the request a visit, in place of any that it had. None if it bypasses the rules."""
        request = record.request
        if record.visit:
            self.end_visit(record)
        if (site := site_to_obey(request, self._politeness.config, url)) is None:
            self.refuse_if_excluded(request, url)
            return None
        is_retry = "retry_times" in request.meta
        stands_in = record.dispatch is not None and record.dispatch.is_from_far_end and not is_retry
        record.visit = visits[request] = visit = Visit(
            self._politeness.sites.origin(site),
            agent,
            url,
            ref(request),
            request.body,
            is_retry=is_retry,
            is_last_try=is_retry and self._retries.is_last_try(request),
            is_from_queue=record.dispatch is not None,
            role=Role.STAND_IN if stands_in else Role.PAGE,
            given_up=record.is_given_up,
        )
        return visit

    def refuse_if_excluded(self, request: Request, url: str) -> None:
        """Apply the user's `disallow` to a request that bypasses the rules, as our fetches do."""
        config = self._politeness.config
        if not (config.sites and (site := site_of(url))):
            return
        terms = config.terms_of(site)
        if HOP in request.meta:
            if terms.excludes_fetch(url):
                raise IgnoreRequest(f"ROBOTS_PLUS_SITES excludes {without_query(url)}")
        elif denial := exclusion(terms, url):
            raise self._denials.deny(request, site, denial)

    def end_visit(self, record: Record) -> None:
        visit, record.visit = record.visit, None
        if visit and not visit.has_started:  # Otherwise its transfer ends it.
            self._sharing.end(visit)

    async def wait(self, record: Record, visit: Visit, needs_turn: bool) -> None:
        """Raises RobotsDenied if the request may not go, and Closing if the crawl stops first."""
        waiter = _InDownloader(self, record, visit, needs_turn)
        try:
            denial = await wait_until_allowed(self._sharing, visit, waiter, needs_turn)
        except _IsOffline:
            return  # The cache answers the request, or drops it.
        if denial:
            self.end_visit(record)
            if record.source is Source.FETCH or not isinstance(denial, Denial):
                raise PutOff(denial.detail if isinstance(denial, Denial) else denial.kind.value)
            raise self._denials.deny(record.request, visit.origin.site, denial, visit)

    def paused_paths(self, visit: Visit) -> str | None:
        """The paths of the pause that holds a request, unless that is the whole host's."""
        pause = visit.pause
        is_of_paths = pause is not visit.origin.host.pause
        return pause.paths if is_of_paths and self.wakeups.now() < pause.until else None

    def send_back(self, record: Record, visit: Visit) -> Request:
        """Return a waiting request to the scheduler, past the duplicate filter."""
        request = record.request
        self.end_visit(record)
        if record.source is Source.FETCH:
            raise Closing
        if record.source is Source.OUTSIDE:  # download_async would only send it again.
            denial = Denial("shutdown", "its turn is further off than ROBOTS_PLUS_MAX_DELAY")
            raise self._denials.deny(request, visit.origin.site, denial, visit)
        meta = {**request.meta, OWN_DONT_FILTER: request.dont_filter}
        if paths := self.paused_paths(visit):
            meta[PAUSED_PATHS] = paths
        return request.replace(dont_filter=True, meta=meta)


class _InDownloader(Waiter):
    """A page never gives up by itself here. idle.py does that for it, seeing the whole crawl."""

    def __init__(
        self, admission: Admission, record: Record, visit: Visit, needs_turn: bool
    ) -> None:
        self._admission, self._record, self._visit = admission, record, visit
        self._needs_turn = needs_turn

    async def sleep(self, wait: Wait) -> None:
        wakeups, capacity = self._admission.wakeups, self._admission.capacity
        if wakeups.stops_at:
            is_too_far_off = wakeups.stops_at < wait.until < math.inf
            if self._record.source is Source.SCHEDULER or is_too_far_off:
                raise Closing
        capacity.waits(self._record, wait)
        wakeups.wait_began(self._visit, wait)
        try:
            await wakeups.sleep(wait.until - wakeups.now(), wait.subject)
        finally:
            capacity.wait_ended(self._record)

    async def look_up(self) -> None:
        lookups = self._admission.lookups
        if not self._needs_turn and lookups.is_offline(self._visit.origin.site):
            raise _IsOffline
        lookups.start(self._visit, [self._record.request])

    async def send_control(self) -> None:
        self._admission.lookups.start_control(self._visit.origin.host)

    def gives_up_at(self, wait: Wait, now: float) -> float:
        """Only a control does, since its host's other requests wait for it."""
        is_held_long = self._visit.pause.until > now + LONGEST_FOR_HOST
        return now if self._visit.role is Role.CONTROL and is_held_long else math.inf

    def own_wait(self) -> Wait | None:
        if self._record.waiting is not Waiting.HELD:
            return None
        return self._admission.capacity.ask_for_room(self._record, self._admission.sending > 0)
