"""A request's way through Scrapy's downloader, with the three points at which the engine is asked.

1. `before_middlewares` asks whether the URL is allowed, so no later middleware sees it if not.
2. `before_slot` comes after the last middleware, when the User-Agent is final. It takes the turn.
3. `before_transfer` comes after the wait in the download slot, and sees that nothing has changed.

Downloads.begin and Downloads.end stand on either side of these.
"""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast
from weakref import ref

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from ...politeness.answers import SEND
from ...politeness.backoff.tries import Role
from ...politeness.sharing import Sharing
from ...politeness.state import Host, Visit
from ...urls import site_of
from .. import hooks
from ..common.messages import HOP, PAUSED_PATHS, Agents, site_to_obey, visits
from ..common.wakeups import Closing, Wakeups
from ..fetch.fetcher import Fetcher
from ..hooks import Download, T
from .admission import OWN_DONT_FILTER, Admission
from .capacity import Capacity
from .downloads import Downloads
from .other_clients import OtherClients
from .records import Phase, Record, Source
from .retries import OWN_DONT_CACHE
from .scraping import Scraping
from .slots import NoSlots
from .transfers import Transfers
from .verdicts import Verdicts

logger = logging.getLogger(__name__)


class _AskAgain(Exception):
    """What a request was let go on no longer holds."""


class Checks:
    def __init__(
        self,
        crawler: Crawler,
        sharing: Sharing,
        wakeups: Wakeups,
        downloads: Downloads,
        capacity: Capacity,
        slots: NoSlots,
        scraping: Scraping,
        admission: Admission,
        others: OtherClients,
        fetcher: Fetcher,
        transfers: Transfers,
        verdicts: Verdicts,
    ) -> None:
        self._crawler, self._sharing, self._politeness = crawler, sharing, sharing.politeness
        self._wakeups, self._downloads, self._records = wakeups, downloads, downloads.records
        self._capacity, self._slots, self._scraping = capacity, slots, scraping
        self._admission, self._others = admission, others
        self._fetcher, self._transfers, self._verdicts = fetcher, transfers, verdicts
        self._agents, self._has_said_unnamed = Agents.of(crawler), False

    async def before_middlewares(self, request: Request) -> Request | None:
        if (record := self._records.get(request)) is None:
            return await self._with_own_record(request, self.before_middlewares)
        meta, others = request.meta, self._others
        if OWN_DONT_FILTER in meta:
            request.dont_filter = meta.pop(OWN_DONT_FILTER)
        if OWN_DONT_CACHE in meta:
            del meta[OWN_DONT_CACHE], meta["dont_cache"]
        meta.pop(PAUSED_PATHS, None)
        if others.middlewares_answer:
            others.release_outer_turn()
        visit = self._admission.begin_visit(record, self._agents.expected(request), request.url)
        if visit is None:
            return None
        if record.source is Source.OUTSIDE:
            self._scraping.download_began(record, visit.origin)
        try:
            if self._politeness.decide(visit, self._wakeups.now(), needs_turn=False) is not SEND:
                await self._admission.wait(record, visit, needs_turn=False)
            if record.dispatch and not visit.given_up and self._admission.paused_paths(visit):
                return self._admission.send_back(record, visit)  # It waits in a queue of its own.
            if others.middlewares_answer:
                await others.take_turn(record, visit)
        except Closing:
            return self._admission.send_back(record, visit)
        except IgnoreRequest:
            self._downloads.release_queue(record)  # Scrapy 2.14 ends it only 0.1 s later.
            raise
        record.phase, record.checked_at = Phase.IN_MIDDLEWARES, self._wakeups.now()
        return None

    async def before_slot(self, download: Download, request: Request) -> Response | Request:
        if (record := self._records.get(request)) is None:
            return await self._with_own_record(request, partial(self.before_slot, download))
        if record.slot and request.meta.get("download_slot") not in (None, record.slot):
            self._slots.moved(record)  # A proxy rotator does that.
        if record.source is Source.FETCH:
            download = partial(self._download_hop, download)
        if (visit := self._final_visit(record)) is None:
            record.phase = Phase.IN_SLOT
            return await download(request)
        needs_wait = not self._politeness.may_skip_turn(visit, self._wakeups.now())
        while True:
            try:
                if needs_wait:
                    record.phase = Phase.TAKING_TURN
                    await self._admission.wait(record, visit, needs_turn=True)
                self._enter_slot(record, visit)
                try:
                    response = await download(request)
                finally:
                    self._admission.sending -= 1
            except _AskAgain:
                self._sharing.give_back_turn(visit)
                needs_wait = True
            except Closing:
                return self._admission.send_back(record, visit)
            except Exception:
                if record.failed:
                    await self._verdicts.before_middlewares(record, visit)
                raise
            else:
                if record.phase is not Phase.SENT:
                    self._stop_unguarded(visit)
                if record.failed:
                    await self._verdicts.before_middlewares(record, visit)
                return response

    def before_transfer(self, send: Download, request: Request) -> Awaitable[Any]:
        record = self._records.get(request)
        visit = record.visit if record and record.phase is Phase.IN_SLOT else None
        if record is None or visit is None:
            if not site_to_obey(request, self._politeness.config):
                self._admission.refuse_if_excluded(request, request.url)
                return self._transfers.send_unchecked(send, request)
            # It set out before the hooks were in place, as from a pipeline's open_spider.
            return self.before_slot(cast(Download, partial(self.before_transfer, send)), request)
        if record.waiting:
            self._capacity.wait_ended(record)
        now = self._wakeups.now()
        if not (self._politeness.may_skip_turn(visit, now) or self._may_still_send(visit, now)):
            if hooks.SLOT_SLEEPS_AFTER_ERRORS or self._slots.has_a_delay(request):
                self._send_back_from_slot(visit.origin.host, now)
            raise _AskAgain
        record.phase = Phase.SENT
        return self._transfers.send(send, record, visit)

    def ended(self, record: Record, result: Any) -> Any:
        """The request has left the downloader, with this result."""
        if record.phase is Phase.IN_MIDDLEWARES:
            self._others.ended_in_middlewares(record, result)
        if record.visit and not record.visit.has_started:
            self._admission.end_visit(record)
        if record.media:
            self._scraping.download_ended(record)
        if not (record.failed and record.visit):
            return result
        result = self._verdicts.finish(record, record.visit, result)
        is_requeued = record.dispatch is not None and isinstance(result, Request)
        paths = self._admission.paused_paths(record.visit)
        if is_requeued and paths and result.url == record.request.url:
            result.meta[PAUSED_PATHS] = paths
        return result

    def end_waits_in_slots(self) -> None:
        """The crawl is stopping, so requests that only wait in a slot go back too."""
        for request, fail in self._slots.waiting():
            record = self._records.get(request)
            is_ours = record is not None and (record.visit or record.source is Source.FETCH)
            if is_ours and (self._wakeups.closing or not self._downloads.is_from_outside(request)):
                fail(Closing())

    async def _with_own_record(
        self, request: Request, step: Callable[[Request], Awaitable[T]]
    ) -> T:
        """Give a record to a request that entered the downloader before we could see it do so."""
        record = self._downloads.begin(request)
        try:
            return await step(request)
        finally:
            self._downloads.end(None, record)

    def _final_visit(self, record: Record) -> Visit | None:
        """A middleware may have changed the request since it was checked."""
        request, visit = record.request, record.visit
        agent = self._agents.final(request)
        if visit:
            if not (agent or self._has_said_unnamed):
                self._say_unnamed()
            if visit.agent == agent and visit.url == request.url:
                return visit
        if record.source is Source.FETCH:
            self._fetcher.note_admitted(request)
            record.visit = self._hop_visit(request, agent)
            return record.visit
        return self._admission.begin_visit(record, agent, request.url)

    def _enter_slot(self, record: Record, visit: Visit) -> None:
        """A wait there counts as in Scrapy, but for media requests and the pages behind them."""
        record.phase = Phase.IN_SLOT
        self._admission.sending += 1
        if record.source is not Source.SCHEDULER:
            is_uncounted = self._slots.must_wait(record.request)
        else:
            may_be_behind_media = bool(self._capacity.uncounted) and record.dispatch is not None
            is_uncounted = may_be_behind_media and self._slots.is_behind_others(
                record.request, visit.origin.site.host, self._downloads.is_from_outside
            )
        if is_uncounted:
            self._capacity.waits(record)

    def _may_still_send(self, visit: Visit, now: float) -> bool:
        rules, delay = visit.rules, visit.delay
        may_send = self._politeness.decide(visit, now) is SEND
        if visit.origin.host.turn is not visit and self._politeness.leaves_turn_to_stand_in(visit):
            return False  # The host began to fail during its wait.
        return may_send and visit.rules is rules and self._sharing.has_turn_for(visit, delay)

    def _send_back_from_slot(self, host: Host, now: float) -> None:
        """Send back a host's other requests in slots, which would each be told the same in turn."""
        for request, fail in self._slots.waiting():
            visit = record.visit if (record := self._records.get(request)) else None
            has_no_turn = visit and visit.origin.host is host and host.turn is not visit
            if visit and has_no_turn and not self._may_still_send(visit, now):
                fail(_AskAgain())

    def _say_unnamed(self) -> None:
        self._has_said_unnamed = True
        logger.info(
            "Requests have no User-Agent here, so only the rules for * apply. If the download "
            "handler supplies one, name your crawler in ROBOTSTXT_USER_AGENT."
        )

    def _hop_visit(self, request: Request, agent: str) -> Visit | None:
        """A request of a fetch takes the turn of a site whose delay is known."""
        hop, site = request.meta[HOP], site_of(request.url)
        if site and hop.is_control:
            details = {"request": ref(request), "role": Role.CONTROL}
            visits[request] = self._politeness.visit(site, agent, request.url, **details)
            return visits[request]
        origin = self._politeness.sites.origins.get(site) if site and hop.takes_a_turn else None
        if origin is None:
            return None
        host = origin.host
        if host.turn and host.turn.is_render and host.turn.request() is hop.page:
            return None  # That page waits for this file, which is then a part of its visit.
        is_paced = origin.delay or self._wakeups.now() < host.pause.until
        if request.url.endswith("/robots.txt") and not is_paced:
            return None
        visits[request] = Visit(origin, agent, request.url, ref(request), is_exempt=True)
        return visits[request]

    async def _download_hop(self, download: Download, request: Request) -> Response:
        hop = request.meta[HOP]
        async with self._fetcher.servers.room_for(request, hop.is_retry, hop.timeout):
            response = await download(request)
        if hop.seconds is None:
            self._stop_unguarded(None)
            raise Closing
        return response

    def _stop_unguarded(self, visit: Visit | None) -> None:
        if visit and visit.delay:
            self._sharing.space(visit.origin, visit.delay)
        if not self._wakeups.closing:
            self._wakeups.close()
            problem = "a download went past handlers.download_request_async"
            hooks.stop(self._crawler, hooks.HookError(self._crawler, problem))
