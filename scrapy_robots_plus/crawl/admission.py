"""Holds a request for as long as the engine says, and denies it if the engine says so."""

import math
from weakref import ref

from scrapy import Request
from scrapy.crawler import Crawler

from ..politeness.engine import SEND, Wait
from ..politeness.rules import Denial
from ..politeness.sharing import Sharing
from ..politeness.state import Visit
from .capacity import Capacity
from .denials import Denials
from .fetch.lookups import Lookups
from .fetch.requests import PutOff
from .messages import from_queue, given_up, site_to_obey, visits
from .wakeups import Closing, Wakeups

OWN_DONT_FILTER = "robots_plus_dont_filter"


class Admission:
    def __init__(
        self,
        crawler: Crawler,
        sharing: Sharing,
        wakeups: Wakeups,
        capacity: Capacity,
        lookups: Lookups,
    ) -> None:
        self.admitted: dict[Request, Visit] = {}  # in their download slot, or being transferred
        self._sharing, self._politeness = sharing, sharing.politeness
        self._wakeups, self._capacity, self._lookups = wakeups, capacity, lookups
        self._denials = Denials.of(crawler)

    def new_visit(self, request: Request, agent: str, url: str | None = None) -> Visit | None:
        url = url or request.url
        if (site := site_to_obey(request, self._politeness.config, url)) is None:
            return None
        visit = visits[request] = self._politeness.visit(site, agent, url, ref(request))
        visit.is_from_queue, visit.is_sample = request in from_queue, from_queue.get(request, False)
        visit.body_hash = hash(request.body)
        visit.is_retry = "retry_times" in request.meta
        if given_up:
            visit.given_up = request in given_up
        return visit

    async def wait(self, request: Request, visit: Visit, needs_turn: bool) -> None:
        """Raises Closing if the crawl stops first."""
        while True:
            answer = self._politeness.decide(visit, self._wakeups.now(), needs_turn)
            if answer is SEND and request in self._capacity.held:
                answer = self._capacity.wait_for_room(request, bool(self.admitted)) or answer
            if answer is SEND:
                if not needs_turn or await self._sharing.admit(visit):
                    return
            elif isinstance(answer, Denial):
                self.end(request, visit)
                if visit.is_exempt:
                    raise PutOff(answer.detail)
                raise self._denials.deny(request, visit.origin.site, answer, visit)
            elif isinstance(answer, Wait):
                await self._sleep(request, visit, answer)
            elif not needs_turn and self._lookups.is_offline(visit.origin.site):
                return  # the cache answers it or drops it
            else:
                self._lookups.start(visit, [request])

    def end(self, request: Request, visit: Visit) -> None:
        self._capacity.is_done(request)
        if visit.started_at == -math.inf:  # or its transfer has ended it
            self._sharing.end(visit)

    def send_back(self, request: Request, visit: Visit) -> Request:
        """Return a waiting request to the scheduler, past the duplicate filter."""
        self.end(request, visit)
        if visit.is_exempt:
            raise Closing
        if request not in self._capacity.scheduled:  # download_async would only send it again
            denial = Denial("shutdown", "its turn is further off than ROBOTS_PLUS_MAX_DELAY")
            raise self._denials.deny(request, visit.origin.site, denial, visit)
        meta = {**request.meta, OWN_DONT_FILTER: request.dont_filter}
        return request.replace(dont_filter=True, meta=meta)

    async def _sleep(self, request: Request, visit: Visit, wait: Wait) -> None:
        stops_at = self._wakeups.stops_at
        if stops_at and (request in self._capacity.scheduled or stops_at < wait.until < math.inf):
            raise Closing
        if wait.subject is not request:  # which is a wait for room, and none of the engine's
            self._politeness.waits(visit, wait)
        self._capacity.waits(request, visit.origin, wait)
        self._wakeups.note(visit, wait)
        try:
            await self._wakeups.sleep(wait.until - self._wakeups.now(), wait.subject)
        finally:
            self._capacity.goes_on(request)
