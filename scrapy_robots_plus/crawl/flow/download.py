"""One request in Scrapy's downloader. Its methods stand in the order in which they happen.

The engine is asked three times:

1. `check` asks whether the URL is allowed, so that no later middleware sees it if not.
2. `take_turn` comes after the last middleware, when the User-Agent is final.
3. `leave_slot` comes after the wait in the download slot, and sees that nothing has changed.
"""

import math
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from ...core.health.attempts import History, Probe, Retry
from ...core.pacing.answers import FETCH_RULES, SEND, NotNow, Wait, WaitKind
from ...core.pacing.replies import NOTABLE_HEADERS, NOTABLE_STATUSES, Sent
from ...core.pacing.state import QueueHead, Reservation, Visit
from ...core.pacing.waiting import Waiter, wait_until_allowed
from ...core.rules.failures import FetchFailure
from ...core.rules.rules import Denial, exclusion
from ...urls import site_of
from ..common.history import HISTORY, load_history, store_history
from ..common.messages import (
    OWN_DONT_FILTER,
    PAUSED_PATHS,
    bypass_of,
    copy_for_scheduler,
    plain_headers,
    robots_txt_for_sitemap_spider,
    visits,
)
from ..common.wakeups import Closing, OwnLimit
from ..compat import hooks
from .retries import OWN_DONT_CACHE, Failed

if TYPE_CHECKING:
    from ..components import Components
    from .capacity import Waiting
    from .scraping import Media

_NOTABLE_HEADERS = frozenset(name.encode() for name in NOTABLE_HEADERS)


class Source(Enum):
    SCHEDULER = auto()
    OUTSIDE = auto()  # It came from download_async, as a media pipeline's requests do.
    FETCH = auto()  # It is our own, and so an OwnDownload.


class Phase(Enum):
    """A request only moves down this list, but for going back from its slot to take a turn."""

    CHECKING = auto()  # It is in our process_request, or has not got there yet.
    IN_MIDDLEWARES = auto()  # Its URL is allowed, and the later middlewares have it.
    TAKING_TURN = auto()
    IN_SLOT = auto()  # It has been let go, and may wait for Scrapy's delay or concurrency.
    SENT = auto()  # The site, or a middleware in its place, has it or has answered.


class Dispatch(NamedTuple):
    """What one of our queues knew of a request when it handed it out."""

    slot: str
    queued: QueueHead | None
    probe: Probe | None
    lacks_rules: bool  # Its site's rules are not known yet.


class AskAgain(Exception):
    """What a request was let go on no longer holds. Only an error gets it out of Scrapy's slot."""


class Download(Waiter):
    def __init__(
        self, parts: "Components", request: Request, source: Source, dispatch: Dispatch | None
    ) -> None:
        self.parts, self.request, self.source, self.dispatch = parts, request, source, dispatch
        self.phase, self.checked_at = Phase.CHECKING, -math.inf
        self.visit: Visit | None = None  # There is none if the request bypasses its site's rules.
        self.failed: Failed | None = None
        # `Capacity`, `Slots` and `Scraping` each keep one of these, since they count them.
        self.waiting: Waiting | None = None
        self.slot: str | None = None
        self.media: Media | None = None
        self._reservation: Reservation | None = None
        self._is_given_up = False  # The queue handed it out only to have it denied.
        if dispatch:
            parts.slots.dispatched(self, dispatch.slot)
        if dispatch and dispatch.queued:
            self._is_given_up = dispatch.queued.given_up
            self._reservation = parts.politeness.dispatched(dispatch.queued)

    # In our middleware

    async def check(self) -> Request | Response | None:
        """Raise RobotsDenied if the URL is forbidden. A request that is returned is rescheduled."""
        parts, request, meta = self.parts, self.request, self.request.meta
        if OWN_DONT_FILTER in meta:
            request.dont_filter = meta.pop(OWN_DONT_FILTER)
        if meta.pop(OWN_DONT_CACHE, False):
            meta.pop("dont_cache", None)
        meta.pop(PAUSED_PATHS, None)
        if parts.others.middlewares_answer:
            parts.others.release_outer_turn()
        if (visit := self.begin_visit(parts.agents.expected(request), request.url)) is None:
            return None
        url_is_robots_txt = request.url.endswith("/robots.txt")
        if self.source is Source.OUTSIDE:
            parts.scraping.download_began(self, visit.origin)
            parts.response_limit.backout.warn_if_dead()
        try:
            await self.ensure_allowed(visit)
            if url_is_robots_txt and (copy := robots_txt_for_sitemap_spider(request, visit)):
                return copy
            has_paused_paths = self.dispatch and visit.origin.host.path_pauses
            if has_paused_paths and not visit.given_up and self._paused_paths(visit):
                return self.send_back(visit)  # It waits in a queue of its own.
            if parts.others.middlewares_answer:
                await parts.others.take_turn(self, visit)
        except Closing:
            return self.send_back(visit)
        except IgnoreRequest:
            self.release_queue()  # Scrapy 2.14 ends it only 0.1 s later.
            raise
        self.phase, self.checked_at = Phase.IN_MIDDLEWARES, parts.wakeups.now()
        return None

    def begin_visit(self, agent: str, url: str) -> Visit | None:
        """Give the request a visit, in place of any that it had. None if it bypasses the rules."""
        request, politeness, site = self.request, self.parts.politeness, site_of(url)
        if self.visit:
            self.end_visit()
        if site is None or bypass_of(request, site, politeness.config):
            self.refuse_if_excluded(url)
            return None
        history = None
        if stored := request.meta.get(HISTORY):
            history = load_history(stored, self.parts.wakeups, self.parts.sharing.began_on)
        origin = politeness.sites.origin(site)
        # No job can keep a request from outside, so it does not wait for the crawl's other work.
        health = origin.host.health if self.source is Source.OUTSIDE else None
        self.visit = visits[request] = Visit(
            origin,
            agent,
            url,
            ref(request),
            priority=history.priority if history else request.priority,
            history=history,
            probe=self.dispatch.probe if self.dispatch else None,
            is_from_queue=self.dispatch is not None,
            is_last_try=history is not None and self.parts.retries.is_last_try(request),
            given_up=self._is_given_up or (health is not None and health.has_had_its_wait),
        )
        return self.visit

    def refuse_if_excluded(self, url: str) -> None:
        """The user's `disallow` binds even a request that bypasses the rules."""
        site, config = site_of(url), self.parts.politeness.config
        if site and config.sites and (denial := exclusion(config.terms_of(site), url)):
            raise self.parts.denials.deny(self.request, site, denial)

    async def ensure_allowed(self, visit: Visit) -> None:
        answer = self.parts.politeness.decide(visit, self.parts.wakeups.now(), needs_turn=False)
        # An HTTP cache that is replayed without this robots.txt answers the request, or drops it.
        is_offline = answer is FETCH_RULES and self.parts.lookups.is_offline(visit.origin.site)
        if not (answer is SEND or is_offline):
            await self.wait(visit, needs_turn=False)

    @contextmanager
    def behind_an_equal_request(self) -> Iterator[None]:
        """The HTTP cache holds it until that one has its answer."""
        self.release_queue()
        self.parts.capacity.waits(self, Wait(OwnLimit.EQUAL_REQUEST, self))
        try:
            yield
        finally:
            self.parts.capacity.wait_ended(self)

    # After the last middleware

    async def take_turn(self, pass_slot: hooks.Send) -> Response | Request:
        """Wait for the host's turn, and then go through Scrapy's slot to `leave_slot`."""
        parts = self.parts
        if own_delay := hooks.own_delay_left(self.request):
            self.release_queue()  # Its site's other requests go meanwhile.
        if self.slot and hooks.chosen_slot(self.request.meta) not in (None, self.slot):
            parts.slots.moved(self)  # A proxy rotator does that.
        if (visit := self.final_visit(parts.agents.final(self.request))) is None:
            self.phase = Phase.IN_SLOT
            return await pass_slot(self.request)
        now = parts.wakeups.now()
        needs_wait = own_delay > 0 or not parts.politeness.may_skip_turn(visit, now)
        try:
            if own_delay:
                await self._wait_until(visit, now + own_delay)
            while True:
                if needs_wait:
                    self.phase = Phase.TAKING_TURN
                    await self.wait(visit, needs_turn=True)
                with suppress(AskAgain):
                    return await self._enter_slot(visit, pass_slot)
                parts.sharing.end(visit)  # This gives the turn back.
                needs_wait = True
                # Scrapy clears up after the request in a moment, and would end its next transfer.
                await parts.wakeups.sleep(0)
        except Closing:
            return self.send_back(visit)

    async def _wait_until(self, visit: Visit, due_at: float) -> None:
        while self.parts.wakeups.now() < due_at:
            await self.sleep(visit, Wait(OwnLimit.OWN_DELAY, self, due_at))

    def final_visit(self, agent: str) -> Visit | None:
        """A middleware may have changed the request since it was checked."""
        if self.visit and not agent:
            self.parts.agents.note_unnamed()
        if self.visit and (self.visit.agent, self.visit.url) == (agent, self.request.url):
            return self.visit
        return self.begin_visit(agent, self.request.url)

    async def _enter_slot(self, visit: Visit, pass_slot: hooks.Send) -> Response:
        capacity, self.phase = self.parts.capacity, Phase.IN_SLOT
        capacity.enters_slot(self, visit)
        try:
            response = await pass_slot(self.request)
        finally:
            capacity.in_slots -= 1
            if self.failed:
                await self._prepare_retry(visit, self.failed)
        if self.phase is Phase.IN_SLOT:
            self.parts.stop_unguarded(visit)
        return response

    # On the way to the download handler, and back

    def leave_slot(self, send: hooks.Send) -> Awaitable[Response]:
        parts, visit = self.parts, self.visit
        if visit is None:
            self.refuse_if_excluded(self.request.url)
            return self.transfer_unchecked(send)
        if self.waiting:
            parts.capacity.wait_ended(self)
        now = parts.wakeups.now()
        if not (parts.politeness.may_skip_turn(visit, now) or self.may_still_send(visit, now)):
            if hooks.SLOT_SLEEPS_AFTER_ERRORS or parts.slots.has_a_delay(self.request):
                parts.active.ask_again_in_slots(visit.origin.host)
            raise AskAgain
        self.phase = Phase.SENT
        return self._transfer(send, visit)

    def may_still_send(self, visit: Visit, now: float) -> bool:
        politeness, rules, delay = self.parts.politeness, visit.rules, visit.delay
        may_send = politeness.decide(visit, now) is SEND
        if visit.origin.host.turn is not visit and politeness.must_leave_turn_to_probe(visit):
            return False  # The host began to fail during its wait.
        return may_send and visit.rules is rules and self.parts.sharing.has_turn_for(visit, delay)

    def transfer_unchecked(self, send: hooks.Send) -> Awaitable[Response]:
        return self.parts.handlers.send_unchecked(send, self.request)

    async def _transfer(self, send: hooks.Send, visit: Visit) -> Response:
        parts, request = self.parts, self.request
        parts.politeness.started(visit, parts.wakeups.now(), request.meta.get("proxy"))
        if visit.history:  # Spiders and redirects copy meta, and only a retry may inherit this.
            request.meta.pop(HISTORY, None)
        try:
            response = await parts.handlers.send(send, request, visit)
        except hooks.NETWORK_ERRORS as error:
            sent = self._describe(error)
            self.failed = parts.outcomes.failed(visit, sent, FetchFailure.from_error(error))
            raise
        else:
            if visit.in_flight:  # Otherwise a browser has gone on to another page, and has told us.
                response = self.answered(visit, response)
            return response
        finally:
            parts.outcomes.ended(visit)

    def answered(self, visit: Visit, response: Response) -> Response:
        """Tell the engine. Returns the response, which has the status 503 if it is a block page."""
        parts, request, status = self.parts, self.request, response.status
        has_test = parts.politeness.config.is_refusal is not None
        is_block_page = has_test and parts.outcomes.is_block_page(request, response)
        names = map(bytes.lower, response.headers)
        is_notable = status in NOTABLE_STATUSES or not _NOTABLE_HEADERS.isdisjoint(names)
        is_notable = is_notable or is_block_page
        if not is_notable and parts.replies.served_plainly(visit, status):
            return response
        if not visit.origin.host.has_served:
            parts.fetcher.resolver.answered(request, visit.origin.site.host)
        response = response.replace(status=503) if is_block_page else response
        sent = self._describe(response.status, is_block_page)
        headers = plain_headers(response.headers) if is_notable else {}
        self.failed = parts.outcomes.answered(visit, sent, status, headers)
        return response

    def _describe(self, outcome: int | Exception, is_block_page: bool = False) -> Sent:
        is_scheduled = self.source is Source.SCHEDULER
        return self.parts.retries.describe(self.request, outcome, is_scheduled, is_block_page)

    # After a failure

    async def _prepare_retry(self, visit: Visit, failed: Failed) -> None:
        if failed.judged.retry is Retry.AFTER_CHECK:
            self.failed = await self._wait_for_check(visit, failed)
        if self.failed:
            self.parts.retries.prepare(self.request, self.failed)

    async def _wait_for_check(self, visit: Visit, held: Failed) -> Failed | None:
        """Hold a 403 until robots.txt has shown whether it is a ban."""
        parts, host = self.parts, visit.origin.host
        self.release_queue()
        parts.capacity.waits(self, Wait(WaitKind.CHECK, host))
        try:
            while host.health and host.health.checks.is_running and not visit.given_up:
                await parts.wakeups.sleep(subject=host)
        except Closing:
            stays_in_job = held.sent.can_stay_in_job and held.sent.retries_allowed
            free = held.judged._replace(retry=Retry.FREE)
            return held._replace(judged=free) if stays_in_job else None
        return parts.outcomes.after_check(visit, held)

    # Out of the downloader

    def end(self, result: Any) -> Any:
        """Every download ends here, once: answered, failed, denied, sent back or cancelled."""
        parts = self.parts
        try:
            if self.phase is Phase.IN_MIDDLEWARES:
                parts.others.ended_in_middlewares(self, result)
            if self.visit and not self.visit.has_started:
                self.end_visit()
            if self.media:
                parts.scraping.download_ended(self)
            if parts.stopping.has_dropped(result):
                parts.stopping.keep_page_of(self)
                if self.source is Source.SCHEDULER:
                    result = copy_for_scheduler(self.request)
            elif self.failed and self.visit:
                result = self._retry_if_due(self.visit, self.failed, result)
            if self.visit and self.visit.history:
                self._pass_history_on(self.visit.history, result)
            if parts.active.on_end:
                parts.active.on_end(self, result)
            return result
        finally:
            parts.active.downloads.pop(self.request, None)
            parts.capacity.left(self)
            self.release_queue()

    def _retry_if_due(self, visit: Visit, failed: Failed, result: Any) -> Any:
        result = self.parts.retries.finish(self.request, failed, result)
        is_requeued = self.dispatch is not None and isinstance(result, Request)
        if is_requeued and result.url == self.request.url and (paths := self._paused_paths(visit)):
            result.meta[PAUSED_PATHS] = paths
        return result

    def _pass_history_on(self, history: History, result: Any) -> None:
        if isinstance(result, Request) and result.url == self.request.url:
            store_history(history, result, self.parts.wakeups)

    def end_visit(self) -> None:
        visit, self.visit = self.visit, None
        if visit and not visit.has_started:  # Otherwise its transfer ends it.
            self.parts.sharing.end(visit)

    def release_queue(self) -> None:
        """The request no longer keeps its queue from handing out the next one."""
        reservation, self._reservation = self._reservation, None
        self.parts.slots.leave(self)
        if reservation:
            self.parts.politeness.release(reservation)

    # Whenever it waits. It never gives up by itself: idle.py does that, seeing the whole crawl.

    async def wait(self, visit: Visit, needs_turn: bool) -> None:
        """Raises RobotsDenied if the request may not go, and Closing if the crawl stops first."""
        if answer := await wait_until_allowed(self.parts.sharing, visit, self, needs_turn):
            self.end_visit()
            raise self.error_for(visit, answer)

    def error_for(self, visit: Visit, answer: Denial | Wait) -> Exception:
        assert isinstance(answer, Denial)
        error = self.parts.denials.deny(self.request, visit.origin.site, answer, visit)
        failure = visit.origin.outage.last if visit.origin.outage else None
        is_dead = failure is not None and failure.status is None and not failure.is_users_no
        if is_dead and self.parts.politeness.config.interactive:
            return RuntimeError(str(error))  # The shell would take an IgnoreRequest for a success.
        return error

    async def sleep(self, visit: Visit, wait: Wait) -> None:
        wakeups, capacity = self.parts.wakeups, self.parts.capacity
        if wakeups.stops_at:
            is_too_far_off = wakeups.stops_at < wait.until < math.inf
            if self.source is Source.SCHEDULER or is_too_far_off:
                raise Closing
        if wait.kind in (NotNow.SENT_TOO_OFTEN, NotNow.OUTAGE):
            self.release_queue()
        capacity.waits(self, wait)
        self.parts.idle.wait_began(visit, wait)
        try:
            await wakeups.sleep(wait.until - wakeups.now(), wait.subject)
        finally:
            capacity.wait_ended(self)

    async def look_up(self, visit: Visit) -> None:
        self.parts.lookups.start(visit, [self.request])

    def own_wait(self, visit: Visit) -> Wait | None:
        return self.parts.capacity.ask_for_room(self) if self.waiting else None

    def send_back(self, visit: Visit) -> Request:
        """Return a waiting request to the scheduler, past the duplicate filter."""
        self.end_visit()
        if self.source is Source.OUTSIDE:  # download_async would only send it again.
            self.parts.stopping.keep_page_of(self)
            denial = Denial("shutdown", "its turn is further off than a stop waits")
            raise self.error_for(visit, denial)
        request = copy_for_scheduler(self.request)
        if paths := self._paused_paths(visit):
            request.meta[PAUSED_PATHS] = paths
        return request

    def _paused_paths(self, visit: Visit) -> str | None:
        """The paths of the pause that holds a request, unless that is the whole host's."""
        pause = visit.pause
        is_of_paths = pause is not visit.origin.host.pause
        return pause.paths if is_of_paths and self.parts.wakeups.now() < pause.until else None
