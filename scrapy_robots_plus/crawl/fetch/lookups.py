"""Runs lookups in the background, and tells Scrapy what they found."""

import logging
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import TextResponse

from ... import signals
from ...core.host import Host
from ...core.lookup import Lookup, ending_lookup
from ...core.origin import Origin
from ...core.pacing.answers import Wait
from ...core.request import RequestState
from ...core.rules.failures import FetchFailure
from ...core.rules.fetching import Attempt, FetchedFile, Outcome
from ...core.rules.rules import Rules
from ...core.sharing import Sharing
from ...robotstxt.text import printable
from ...urls import Site
from ..common.httpcache import HttpCache
from ..common.messages import MAX_PROXIES, proxy_of
from ..common.robot_parser import RobotsTxtParser
from ..common.wakeups import Closing, OwnLimit, Wakeups
from ..compat import hooks
from ..interfaces import observers_of
from ..reports.summary import Summary
from .fetcher import Fetcher
from .requests import PutOff

logger = logging.getLogger(__name__)

LINES_SHOWN = 20
ANY_LOOKUP = object()  # This subject is woken when a lookup ends.
# A lookup that is slow stops counting against the allowance, so silent sites hold up no others.
ALLOWANCE, SLOW_SECONDS = 32, 0.5
MAX_LOOKUPS = 4096  # With this many, most wait for room on one server.


class Lookups:
    def __init__(
        self,
        crawler: Crawler,
        sharing: Sharing,
        wakeups: Wakeups,
        fetcher: Fetcher,
        count_queued: Callable[[Host], int],
    ) -> None:
        self._count_queued = count_queued
        self._crawler, self._sharing, self._sites = crawler, sharing, sharing.sites
        self._wakeups, self._fetcher, self._observers = wakeups, fetcher, observers_of(crawler)
        self._cache = HttpCache.of(crawler)
        # Called with the host that an origin has left.
        self.on_moved: Callable[[Host], None] = lambda host: None
        self.on_found: Callable[[Origin], None] = lambda origin: None
        self._allowance = max(ALLOWANCE, crawler.settings.getint("CONCURRENT_REQUESTS"))

    def wait_to_start(self, now: float) -> Wait | None:
        """What a queue must wait for before it starts a lookup beside those under way."""
        began, allowance = self._sites.lookups, self._allowance
        if len(began) < allowance:
            return None
        oldest_that_counts = next(islice(reversed(began.values()), allowance - 1, None))
        until = oldest_that_counts + SLOW_SECONDS
        if len(began) >= max(MAX_LOOKUPS, allowance):
            until = math.inf
        elif now >= until and self._fetcher.servers.has_a_backlog:
            until = now + SLOW_SECONDS  # Another lookup would only wait, with its timeout running.
        return Wait(OwnLimit.OTHER_LOOKUPS, ANY_LOOKUP, until) if now < until else None

    def start(self, state: RequestState, requests: Iterable[Request]) -> None:
        """Start a lookup.

        Its fetch takes the headers and proxy of one of these waiting requests.
        """
        self._sites.lookup_began(state.origin, self._wakeups.now())
        self._wakeups.spawn(partial(self._run, state, list(requests)))

    async def _fetch(
        self,
        origin: Origin,
        requests: list[Request],
        new_attempt: Callable[[], Attempt],
        timeout: float,
    ) -> Outcome:
        """Try each proxy in turn, so a dead one neither closes a site nor keeps old rules.

        A retry also goes by another page, since one page's own headers may be what fails.
        """
        in_turn = (other for other in islice(origin.host.gate.line, 100) if other.origin is origin)
        waiting = (*(other.request() for other in (*origin.waiting, *in_turn)), *requests)
        pages_by_proxy: dict[str, list[Request]] = {}
        for request in filter(None, waiting):
            pages_by_proxy.setdefault(proxy_of(request), []).append(request)
        routes = list(pages_by_proxy.values())
        for extra in range(min(len(routes), MAX_PROXIES)):
            pages = routes[(origin.failed_fetches + extra) % len(routes)]
            page = pages[origin.failures_in_a_row // len(routes) % len(pages)]
            outcome = await self._fetcher.fetch(origin, page, attempt := new_attempt(), timeout)
            if page is not pages[0] and isinstance(outcome, FetchedFile) and outcome.may_hide_rules:
                # The first page may have the login that this one lacks.
                again = await self._fetcher.fetch(origin, pages[0], new_attempt(), timeout)
                outcome = again if isinstance(again, FetchedFile) else outcome
            if attempt.is_for_robots_txt:
                self._report_fetch(origin, outcome)
            is_retried_soon = attempt.is_for_robots_txt and not attempt.earlier
            if isinstance(outcome, FetchedFile) or outcome.retry_after or is_retried_soon:
                break
        if not (isinstance(outcome, FetchFailure) and outcome.resolver_works):
            return outcome
        if self._has_tries_left_in_stock(origin):
            # The name may come back, so it is only a dead link.
            return FetchFailure(outcome.cause, error=outcome.error)
        return outcome

    def _has_tries_left_in_stock(self, origin: Origin) -> bool:
        """Whether stock Scrapy would still have tries left for the requests of a failing origin."""
        if (outage := origin.outage) is None or outage.is_final:
            return False
        waiting = max(self._count_queued(origin.host), len(origin.waiting))
        seconds = min(waiting * origin.host.seconds_in_stock(outage), origin.config.max_pause)
        return self._wakeups.now() < outage.began_at + seconds

    async def _run(self, state: RequestState, requests: list[Request]) -> None:
        with ending_lookup(self._sites, state.origin, self._wakeups), suppress(Closing, PutOff):
            await self._look_up(state, requests)
        self._wakeups.wake(ANY_LOOKUP)

    async def _look_up(self, state: RequestState, requests: list[Request]) -> None:
        origin = state.origin
        if origin.needs_address:
            named, timeout = origin.host, self._sites.config.fetch_timeout
            resolve = partial(self._fetcher.servers.address_of, timeout=timeout)
            await self._sharing.place(origin, requests[0].meta.get("proxy"), resolve)
            self.on_moved(named)
        fetch = partial(self._fetch, origin, requests)
        lookup = Lookup(self._sharing, state, fetch, self._cache)
        new_rules = await lookup.run()
        if current := origin.rules():
            self.on_found(origin)
            for observer in self._observers:
                observer.rules_found(origin.site, current)
        if new_rules is None:
            return
        if lookup.replaced:
            self._report_change(state, lookup.replaced, new_rules)
        if not lookup.fetched:
            hooks.stats_of(self._crawler).inc_value("robots_plus/copies_reused")
        if hooks.robots_parsed:
            await self._crawler.signals.send_catch_log_async(
                hooks.robots_parsed,
                robotparser=RobotsTxtParser(new_rules.robots),
                request=requests[0],
                response=_as_response(origin.site, new_rules.file),
            )

    def _report_fetch(self, origin: Origin, outcome: Outcome) -> None:
        for observer in self._observers:
            observer.fetched(origin.site, outcome)
        if isinstance(outcome, FetchFailure):
            Summary.of(self._crawler).fetch_failed(origin.site, outcome)
            is_news = outcome.is_challenge and not origin.failed_fetches
            level = logging.WARNING if is_news else logging.DEBUG
            logger.log(level, "%s gave %s", printable(origin.site.robots_url), outcome.cause)

    def _report_change(self, state: RequestState, old: Rules, new: Rules) -> None:
        before, after = dict.fromkeys(old.lines(state.agent)), dict.fromkeys(new.lines(state.agent))
        added = [line for line in after if line not in before]
        removed = [line for line in before if line not in after]
        if not (added or removed):
            return
        lines = [f"+ {line}" for line in added] + [f"- {line}" for line in removed]
        if len(lines) > LINES_SHOWN:
            lines[LINES_SHOWN:] = [f"and {len(lines) - LINES_SHOWN} more lines"]
        site, spider = state.origin.site, self._crawler.spider
        shown = "".join(f"\n    {printable(line)}" for line in lines)
        logger.info("%s has changed for this crawler:%s", printable(site.robots_url), shown)
        self._crawler.signals.send_catch_log(
            signals.robots_changed, origin=site.origin, added=added, removed=removed, spider=spider
        )


def _as_response(site: Site, file: FetchedFile) -> TextResponse:
    """The file may be from a store, which keeps no response."""
    request = Request(file.url or site.robots_url)
    return TextResponse(request.url, file.status, body=file.body, request=request)
