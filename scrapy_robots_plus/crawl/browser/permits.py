"""Puts a page's own requests to the engine.

A page and its subresources are one visit, and so are its redirects within the host. Any other
top-level navigation gives up the turn that the page has, and takes its own.
"""

import math
from collections.abc import Callable
from functools import partial
from weakref import ref

from scrapy.crawler import Crawler
from scrapy.http import Response

from ...politeness.engine import SetAside, Step, Wait
from ...politeness.headers import by_name
from ...politeness.rules import Denial
from ...politeness.sharing import Sharing
from ...politeness.state import Visit
from ...urls import Site, site_of, without_credentials
from ..denials import Denials
from ..fetch.lookups import Lookups
from ..messages import bypass_of, visits
from ..trail import Trail
from ..transfers import Transfers
from ..wakeups import Closing, Wakeups
from .render import Asked, Blocked, Render, blocked_by_request

MAX_ORIGINS = 200  # whose robots.txt one page can have fetched
MAX_LISTED = 1000
# Playwright gives a navigation 30 seconds. A redirect that needs more than this goes to Scrapy.
LONGEST_WAIT = 15.0
LONGEST_TURN = 60.0

# A function is a yes. It is told the status and the headers, or 0 if there was no answer.
Answered = Callable[[int, list[tuple[str, str]]], None]
Permit = Answered | bool


class Permits:
    def __init__(
        self,
        crawler: Crawler,
        sharing: Sharing,
        wakeups: Wakeups,
        lookups: Lookups,
        transfers: Transfers,
    ) -> None:
        self._sharing, self._politeness = sharing, sharing.politeness
        self._config, self._denials = sharing.politeness.config, Denials.of(crawler)
        self._wakeups, self._lookups, self._transfers = wakeups, lookups, transfers
        self._trail = Trail.of(crawler)

    async def ask(self, render: Render, asked: Asked) -> Permit:
        is_navigation, site = asked.kind == "navigation", site_of(asked.url)
        if is_navigation and not asked.is_redirect:
            render.is_in_first_navigation = not render.has_navigated
            render.has_navigated = True
        is_first = is_navigation and render.is_in_first_navigation
        if is_first and not asked.is_redirect and asked.url == render.request.url:
            return True  # the middleware has let this one go
        if site is None:
            return True
        if bypass := self._bypass(render, site, asked):
            self._trail.bypassed(asked.url, self._wakeups.now(), bypass)
            return True
        visit = self._politeness.visit(site, render.agent, asked.url, ref(render.request))
        is_same_host = render.visit and render.visit.origin.host is visit.origin.host
        is_a_page = asked.kind != "subresource"
        takes_turn = is_a_page and not (
            is_navigation and is_same_host and (is_first or asked.is_redirect)
        )
        try:
            answer = await self._wait(render, visit, asked, needs_turn=False)
            if answer is None and takes_turn:
                if is_navigation and render.visit:
                    self._transfers.ended(render.visit)
                answer = await self._wait(render, visit, asked, needs_turn=True)
            if answer is None:
                return self._permit(render, visit, asked, takes_turn)
            self._refuse(render, visit, asked, answer)
        except Closing:
            if self._can_hand_over(render, asked) and not render.is_closed:
                self._hand_over(render, asked)
        finally:
            if not visit.in_flight:
                self._sharing.end(visit)
        return False

    def _bypass(self, render: Render, site: Site, asked: Asked) -> str | None:
        if asked.kind == "subresource" and not self._config.check_subresources:
            return "ROBOTS_PLUS_CHECK_SUBRESOURCES"
        return bypass_of(render.request, site, self._config)

    def page_closed(self, render: Render) -> None:
        render.is_closed = True
        for subject in render.waits:
            self._wakeups.wake(subject)
        for visit in render.turns:
            self._transfers.ended(visit)

    async def _wait(
        self, render: Render, visit: Visit, asked: Asked, needs_turn: bool
    ) -> Denial | Wait | None:
        """None if it may go, and a wait that is not worth making."""
        origin, latest = visit.origin, math.inf
        if self._can_hand_over(render, asked) or asked.kind == "subresource":
            latest = self._wakeups.now() + max(LONGEST_WAIT, self._config.fetch_timeout + 1)
        while True:
            answer = self._politeness.decide(
                visit, now := self._wakeups.now(), needs_turn=needs_turn
            )
            if answer is Step.SEND:
                if not needs_turn or await self._sharing.admit(visit):
                    return None
            elif isinstance(answer, Denial):
                return answer
            elif not isinstance(answer, Wait):
                render.looked_up.add(origin.site)
                if len(render.looked_up) > MAX_ORIGINS:
                    return Denial("unreachable", f"the page asks for over {MAX_ORIGINS} origins")
                self._lookups.start(visit, [render.request])
            elif now >= latest or latest < answer.until < math.inf or self._is_long(answer, now):
                return answer
            elif self._wakeups.stops_at and needs_turn:
                raise Closing
            else:
                self._politeness.waits(visit, answer)
                render.waits.add(answer.subject)
                await self._wakeups.sleep(min(answer.until, latest) - now, answer.subject)
                if render.is_closed:
                    raise Closing

    def _is_long(self, wait: Wait, now: float) -> bool:
        return isinstance(wait, SetAside) and (
            wait.reason == "outage" or wait.until > now + LONGEST_WAIT
        )

    def _permit(self, render: Render, visit: Visit, asked: Asked, takes_turn: bool) -> Permit:
        if takes_turn:
            visit.is_render = True
            self._politeness.started(visit, self._wakeups.now())
            render.turns = [visit, *(other for other in render.turns if other.in_flight)]
            self._wakeups.call_later(LONGEST_TURN, partial(self._transfers.ended, visit))
        else:
            self._trail.sent_within_page(visit)
        if asked.kind == "navigation":
            visits[render.request] = visit
            render.visit = visit if takes_turn else render.visit
        return asked.kind == "subresource" or partial(self._answered, render, visit, asked)

    def _answered(
        self,
        render: Render,
        visit: Visit,
        asked: Asked,
        status: int,
        headers: list[tuple[str, str]],
    ) -> None:
        if asked.kind == "navigation":
            render.headers = headers
        if status and render.turns:  # or Scrapy gets this answer, and tells the engine itself
            self._transfers.answered_in_browser(visit, status, by_name(headers))
        self._transfers.ended(visit)

    def _refuse(self, render: Render, visit: Visit, asked: Asked, answer: Denial | Wait) -> None:
        if isinstance(answer, Wait):
            if self._can_hand_over(render, asked):
                self._hand_over(render, asked)
                return
            now = self._wakeups.now()
            setback = self._politeness.setback(visit, now)
            late = Denial("unreachable", "its robots.txt did not come in time for the page")
            answer = self._politeness.denial(visit, setback, now) if setback else late
        if asked.kind == "navigation":
            denied = self._denials.deny(render.request, visit.origin.site, answer, visit)
            if not render.ending.done():
                render.ending.set_exception(denied)
                return
        else:
            self._denials.drop("subresource", visit.origin.site, asked.url, answer, visit)
        if len(blocked := blocked_by_request.setdefault(render.request, [])) < MAX_LISTED:
            url = without_credentials(asked.url)
            blocked.append(Blocked(url, answer.reason, answer.rule, answer.line))

    def _can_hand_over(self, render: Render, asked: Asked) -> bool:
        is_by_script = asked.method == "GET" and not render.has_loaded
        is_a_redirect = render.is_in_first_navigation or is_by_script
        return asked.kind == "navigation" and is_a_redirect and not render.ending.done()

    def _hand_over(self, render: Render, asked: Asked) -> None:
        """As a redirect, which Scrapy schedules like any other request."""
        status = 303 if asked.method == "GET" else 307
        render.ending.set_result(Response(render.request.url, status, {"Location": asked.url}))
