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

from ...core.pacing.answers import NotNow, Wait
from ...core.request import RequestState
from ...core.rules.headers import by_name
from ...core.rules.rules import Denial
from ...core.sharing import Sharing
from ...core.waiting import Waiter, wait_until_allowed
from ...crawl.common.messages import bypass_of, request_states
from ...crawl.common.wakeups import Closing, Wakeups
from ...crawl.fetch.lookups import Lookups
from ...crawl.flow.outcomes import Outcomes
from ...crawl.interfaces import observers_of
from ...crawl.reports.denials import Denials
from ...urls import Site, site_of, without_credentials
from .render import Asked, Blocked, Render, blocked_by_request

MAX_ORIGINS = 200  # One page can have this many robots.txt files fetched.
MAX_LISTED = 1000
LONGEST_TURN = 60.0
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

    async def sleep(self, state: RequestState, wait: Wait) -> None:
        if self.wakeups.stops_at and self.needs_turn:
            raise Closing
        self.render.waits.add(wait.subject)
        await self.wakeups.sleep(wait.until - self.wakeups.now(), wait.subject)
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

    async def ask(self, render: Render, asked: Asked) -> Permit:
        is_navigation, site = asked.kind == "navigation", site_of(asked.url)
        if is_navigation and not asked.is_redirect:
            render.is_in_first_navigation = not render.has_navigated
            render.has_navigated = True
        is_first = is_navigation and render.is_in_first_navigation
        if is_first and not asked.is_redirect and asked.url == render.request.url:
            return True  # The middleware has checked and paced this navigation.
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
            if self._can_hand_over(render, asked) and not render.is_closed:
                self._hand_over(render, asked)
        finally:
            if not state.in_flight:
                self._sharing.end(state)
        return False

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
        waiter = _InPage(self._wakeups, self._lookups, render, latest, needs_turn)
        try:
            return await wait_until_allowed(self._sharing, state, waiter, needs_turn)
        except _TooManyOrigins:
            return Denial("unreachable", f"the page asks for over {MAX_ORIGINS} origins")

    def _permit(
        self, render: Render, state: RequestState, asked: Asked, takes_turn: bool
    ) -> Permit:
        if takes_turn:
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
        if asked.kind == "navigation":
            render.headers = headers
        # Otherwise Scrapy gets this answer, and tells the core itself.
        if status and render.turns:
            self._outcomes.answered(state, status, by_name(headers))
        self._outcomes.ended(state)

    def _refuse(
        self, render: Render, state: RequestState, asked: Asked, answer: Denial | Wait
    ) -> None:
        if isinstance(answer, Wait):
            if self._can_hand_over(render, asked):
                self._hand_over(render, asked)
                return
            now = self._wakeups.now()
            suspension = state.suspension(now)
            late = Denial("unreachable", "its robots.txt did not come in time for the page")
            answer = state.denial(suspension, now) if suspension else late
        if asked.kind == "navigation":
            denied = self._denials.deny(render.request, state.origin.site, answer, state)
            if not render.ending.done():
                render.ending.set_exception(denied)
                return
        else:
            self._denials.drop("subresource", _BLOCKED, state.origin.site, asked.url, answer, state)
        if len(blocked := blocked_by_request.setdefault(render.request, [])) < MAX_LISTED:
            url = without_credentials(asked.url)
            blocked.append(Blocked(url, answer.reason, answer.rule, answer.line))

    def _can_hand_over(self, render: Render, asked: Asked) -> bool:
        is_by_script = asked.method == "GET" and not render.has_loaded
        is_a_redirect = render.is_in_first_navigation or is_by_script
        return asked.kind == "navigation" and is_a_redirect and not render.ending.done()

    def _hand_over(self, render: Render, asked: Asked) -> None:
        """Give a navigation to Scrapy as a redirect, which it schedules like any other request."""
        status = 303 if asked.method == "GET" else 307
        render.ending.set_result(Response(render.request.url, status, {"Location": asked.url}))
