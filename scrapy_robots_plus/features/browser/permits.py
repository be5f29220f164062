"""Puts a page's own requests to the core.

A page and its subresources are one visit, and so are its redirects within the host. Any other
top-level navigation gives up the turn that the page has, and takes its own.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from weakref import ref

from scrapy.crawler import Crawler
from scrapy.http import Response

from ...core.host import Host
from ...core.pacing.answers import NotNow, Wait
from ...core.replies import IDEMPOTENT_METHODS
from ...core.request import RequestState
from ...core.rules.failures import FetchFailure
from ...core.rules.headers import by_name
from ...core.rules.rules import Denial
from ...core.sharing import Sharing
from ...core.waiting import Waiter, wait_until_allowed
from ...crawl.common.messages import bypass_of, let_past_filter_once, request_states
from ...crawl.common.wakeups import Closing, Wakeups
from ...crawl.fetch.lookups import Lookups
from ...crawl.flow.outcomes import Outcomes
from ...crawl.flow.send import AskAgain
from ...crawl.interfaces import observers_of
from ...crawl.reports.denials import Denials
from ...urls import Site, site_of, without_credentials
from .render import Asked, Blocked, Render, blocked_by_request

MAX_ORIGINS = 200  # One page can have this many robots.txt files fetched.
MAX_LISTED = 1000
LONGEST_TURN = 60.0
SECONDS_TO_OPEN_A_PAGE = 1.0  # A request that takes longer is taken to be waiting for a free page.
LONGEST_IN_A_BROWSER = 15.0  # Playwright gives a navigation 30 seconds.
_BLOCKED = "Blocked in the browser (ROBOTS_PLUS_CHECK_SUBRESOURCES = False would load it)"

# A permit that is a function is a yes. It is called with the status, or 0 for none, and the
# headers.
Answered = Callable[[int, list[tuple[str, str]]], None]
Permit = Answered | bool


class _TooManyOrigins(Exception):
    pass


@dataclass
class _InPage(Waiter):
    wakeups: Wakeups
    lookups: Lookups
    render: Render
    latest: float
    needs_turn: bool
    free_turn: Callable[[Host], None]

    async def sleep(self, state: RequestState, wait: Wait) -> None:
        seconds = wait.until - self.wakeups.now()
        if self.needs_turn:
            if self.wakeups.stops_at:
                raise Closing
            self.free_turn(state.origin.host)
            # No event says that the turn has gone to a request without a page, so look again.
            seconds = min(seconds, SECONDS_TO_OPEN_A_PAGE)
        self.render.waits.add(wait.subject)
        await self.wakeups.sleep(seconds, wait.subject)
        if self.render.is_closed:
            raise Closing

    async def look_up(self, state: RequestState) -> None:
        self.render.looked_up.add(state.origin.site)
        if len(self.render.looked_up) > MAX_ORIGINS:
            raise _TooManyOrigins
        self.lookups.start(state, [self.render.request])

    def gives_up_at(self, state: RequestState, wait: Wait, now: float) -> float:
        is_long_suspension = wait.is_suspension and wait.until > now + LONGEST_IN_A_BROWSER
        is_known_to_be_late = self.latest < wait.until < math.inf
        if wait.kind is NotNow.OUTAGE or is_long_suspension or is_known_to_be_late:
            return -math.inf
        return self.latest


class Permits:
    def __init__(
        self,
        crawler: Crawler,
        sharing: Sharing,
        wakeups: Wakeups,
        lookups: Lookups,
        outcomes: Outcomes,
    ) -> None:
        self._sharing, self._sites = sharing, sharing.sites
        self._config, self._denials = sharing.sites.config, Denials.of(crawler)
        self._wakeups, self._lookups, self._outcomes = wakeups, lookups, outcomes
        self._observers = observers_of(crawler)
        self.without_page: set[RequestState] = set()  # The requests that wait for a page.

    async def ask(self, render: Render, asked: Asked) -> Permit:
        is_navigation, site = asked.kind == "navigation", site_of(asked.url)
        if is_navigation and not asked.is_redirect:
            render.is_in_first_navigation = not render.has_navigated
            render.has_navigated = True
        is_first = is_navigation and render.is_in_first_navigation
        if is_first and not asked.is_redirect:
            if (waited := render.state) and self._has_lost_its_turn(render, waited):
                self._sharing.end(waited)
                waited.not_sent_after_all()
                render.end(AskAgain())
                return False
            if asked.url == render.request.url:  # The middleware has checked and paced this one.
                return partial(self._page_answered, render, asked)
        if site is None:
            return True
        is_excluded = self._config.terms_of(site).excluding(asked.url)
        if not is_excluded and (bypass := self._bypass(render, site, asked)):
            for observer in self._observers:
                observer.bypassed(asked.url, self._wakeups.now(), bypass)
            return True
        origin = self._sites.origin(site)
        is_same_host = render.state and render.state.origin.host is origin.host
        is_a_page = asked.kind != "subresource"
        shares_turn = is_navigation and is_same_host and (is_first or asked.is_redirect)
        takes_turn = is_a_page and not shares_turn
        counted_at = None if takes_turn else -math.inf  # A page and its parts count as one.
        state = RequestState(
            origin, render.agent, asked.url, ref(render.request), counted_at=counted_at
        )
        try:
            answer = await self._wait(render, state, asked, needs_turn=False)
            if answer is None and takes_turn:
                if is_navigation and render.state:
                    self._outcomes.ended(render.state)
                answer = await self._wait(render, state, asked, needs_turn=True)
            if answer is None:
                return self._permit(render, state, asked, takes_turn)
            self._refuse(render, state, asked, answer)
        except Closing:
            if is_navigation and not render.is_closed:
                self._end_for_stop(render, state, asked)
        finally:
            if not state.in_flight:
                self._sharing.end(state)
        return False

    def _has_lost_its_turn(self, render: Render, state: RequestState) -> bool:
        """While a request waits for a page, a pause may begin, or another page need its turn."""
        may_have_waited = render.opened_its_page and not render.ending.done()
        must_wait = state.is_paused_or_closed(self._wakeups.now()) or not state.in_flight
        return may_have_waited and must_wait

    def _free_turn(self, host: Host) -> None:
        """Avoid a deadlock: the turn's holder may wait for this navigation's page to close."""
        turn = host.gate.turn
        has_no_page = turn in self.without_page and turn.in_flight
        if has_no_page and self._wakeups.now() >= turn.started_at + SECONDS_TO_OPEN_A_PAGE:
            self._sharing.end(turn)

    def _end_for_stop(self, render: Render, state: RequestState, asked: Asked) -> None:
        """The crawl stops before a navigation's turn, which leaves the page showing an error."""
        if self._can_hand_over(render, asked):
            self._hand_over(render, asked)
        elif render.request.method in IDEMPOTENT_METHODS and not render.has_posted:
            render.end(Closing())  # The request goes back to the scheduler.
        else:
            self._refuse(render, state, asked, Denial("shutdown", "its turn has not come"))

    def _bypass(self, render: Render, site: Site, asked: Asked) -> str | None:
        if asked.kind == "subresource" and not self._config.check_subresources:
            return "ROBOTS_PLUS_CHECK_SUBRESOURCES"
        return bypass_of(render.request, site, self._config)

    def page_closed(self, render: Render) -> None:
        render.is_closed = True
        for subject in render.waits:
            self._wakeups.wake(subject)
        for state in render.turns:
            self._outcomes.ended(state)

    async def _wait(
        self, render: Render, state: RequestState, asked: Asked, needs_turn: bool
    ) -> Denial | Wait | None:
        """Return None if the request may go, or else its denial or a wait not worth making."""
        latest = math.inf
        if self._can_hand_over(render, asked) or asked.kind == "subresource":
            latest = self._wakeups.now() + max(LONGEST_IN_A_BROWSER, self._config.fetch_timeout + 1)
        waiter = _InPage(self._wakeups, self._lookups, render, latest, needs_turn, self._free_turn)
        try:
            return await wait_until_allowed(self._sharing, state, waiter, needs_turn)
        except _TooManyOrigins:
            return Denial("unreachable", f"the page asks for over {MAX_ORIGINS} origins")

    def _permit(
        self, render: Render, state: RequestState, asked: Asked, takes_turn: bool
    ) -> Permit:
        if takes_turn:
            render.has_posted |= asked.method not in IDEMPOTENT_METHODS
            state.shares_turn()
            state.started(self._wakeups.now())
            render.turns = [state, *(other for other in render.turns if other.in_flight)]
            self._wakeups.call_later(LONGEST_TURN, partial(self._outcomes.ended, state))
        else:
            for observer in self._observers:
                observer.sent_within_page(state)
        if asked.kind == "navigation":
            request_states[render.request] = state
            render.state = state if takes_turn else render.state
        return asked.kind == "subresource" or partial(self._answered, render, state, asked)

    def _answered(
        self,
        render: Render,
        state: RequestState,
        asked: Asked,
        status: int,
        headers: list[tuple[str, str]],
    ) -> None:
        # Otherwise Scrapy gets this answer, and tells the core itself.
        if status and render.turns:
            self._outcomes.answered(state, status, by_name(headers))
        self._outcomes.ended(state)
        if asked.kind == "navigation":
            self._page_answered(render, asked, status, headers)

    def _page_answered(
        self, render: Render, asked: Asked, status: int, headers: list[tuple[str, str]]
    ) -> None:
        render.headers.pop(asked.url, None)
        render.headers[asked.url], render.failure = headers, None
        answer = FetchFailure.from_answer(asked.url, status, by_name(headers), self._wakeups.date())
        if render.is_in_first_navigation and render.state and answer.is_pages_failure:
            kept = [one for one in headers if one[0].lower() != "content-encoding"]
            render.failure = Response(render.request.url, status, kept)
            # Scrapy gets this answer only after the page methods, which may take long or click on.
            has_methods = render.request.meta.get("playwright_page_methods")
            if has_methods and not (answer.is_challenge or render.turns):
                self._outcomes.pause_from_headers(render.state, answer)

    def _refuse(
        self, render: Render, state: RequestState, asked: Asked, answer: Denial | Wait
    ) -> None:
        if isinstance(answer, Wait):
            if self._can_hand_over(render, asked):
                self._hand_over(render, asked)
                return
            may_be_retried = asked.kind == "navigation" and not render.has_posted
            if render.failure and may_be_retried and not render.ending.done():
                render.end(render.failure)  # Scrapy retries the page that began this pause.
                return
            now = self._wakeups.now()
            suspension = state.suspension(now)
            late = Denial("unreachable", "its robots.txt did not come in time for the page")
            answer = state.denial(suspension, now) if suspension else late
        if asked.kind == "navigation":
            denied = self._denials.deny(render.request, state.origin.site, answer, state)
            if not render.ending.done():
                render.end(denied)
                return
        else:
            self._denials.drop("subresource", _BLOCKED, state.origin.site, asked.url, answer, state)
        if len(blocked := blocked_by_request.setdefault(render.request, [])) < MAX_LISTED:
            url = without_credentials(asked.url)
            blocked.append(Blocked(url, answer.reason, answer.rule, answer.line))

    def _can_hand_over(self, render: Render, asked: Asked) -> bool:
        is_by_script = asked.method == "GET" and not render.has_loaded
        is_a_redirect = render.is_in_first_navigation or is_by_script
        # A page may reload once in each new tab, and would be handed over again and again.
        is_a_loop = render.request.meta.get("redirect_urls", []).count(asked.url) > 1
        is_possible = asked.kind == "navigation" and not render.ending.done()
        return is_possible and is_a_redirect and not is_a_loop

    def _hand_over(self, render: Render, asked: Asked) -> None:
        """Give a navigation to Scrapy as a redirect, which it schedules like any other request."""
        status = 303 if asked.method == "GET" else 307
        # A browser would go to that URL even if the crawl had seen it, as a page that reloads does.
        let_past_filter_once(render.request)
        render.end(Response(render.request.url, status, {"Location": asked.url}))
