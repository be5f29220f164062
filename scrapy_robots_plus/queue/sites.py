"""Holds lanes back for what sites ask, and gets their rules ahead of time."""

import math
import time
from collections.abc import Callable, Hashable
from itertools import islice

from scrapy import Request
from scrapy.crawler import Crawler

from .. import compat
from ..pacing import Hold
from ..policy import Outage, Rules
from ..service import Service
from ..urls import Site
from .lanes import Lane, Route

LOOKUPS = "lookups"
# Lookups at once. One that is slow stops counting, so silent sites do not hold up the others.
LOOKUP_ALLOWANCE = 32
SLOW_LOOKUP_SECONDS = 0.5
MAX_LOOKUPS = 512


class SiteHolds:
    def __init__(
        self,
        crawler: Crawler,
        service: Service,
        wake: Callable[[Hashable], None],
        wake_all: Callable[[Hashable], list[Lane]],
    ) -> None:
        self._engine = compat.engine_of(crawler)
        self._service, self._config, self._book = service, service.config, service.book
        self._wake, self._wake_all = wake, wake_all
        self._allowance = max(LOOKUP_ALLOWANCE, crawler.settings.getint("CONCURRENT_REQUESTS"))
        self._paced_out: dict[str, Request] = {}
        self._stalled: set[Lane] = set()  # those whose site has a lasting outage
        service.book.on_settled = self._on_settled

    def hold(self, lane: Lane) -> Hold | None:
        site = lane.route.site
        if site is None or self._config.ignores(site):
            return None
        if time.time() >= lane.rules_until:
            if not (rules := self._book.current(site)):
                return self._hold_for_rules(lane, site)
            self._learn(lane, rules)
        return self._hold_for_turn(lane, site)

    def enter(self, lane: Lane, request: Request) -> None:
        if lane.route.site and lane.delay:
            self._paced_out[lane.route.site.host] = request

    def leave(self, route: Route, request: Request) -> None:
        if route.site:
            if self._paced_out.get(route.site.host) is request:
                del self._paced_out[route.site.host]
            self._wake(("turn", route.site.host))

    def give_up_if_nothing_else_is_left(self, lane_count: int) -> None:
        """Let the requests of unreachable sites go on to the middleware, which denies them."""
        if not self._stalled or len(self._stalled) < lane_count:
            return
        if self._service.places.has_pages_under_way() or compat.may_schedule_more(self._engine):
            return
        for lane in self._stalled:
            lane.given_up = True
            self._wake_all(("rules", lane.route.site))
        self._stalled.clear()

    def _hold_for_turn(self, lane: Lane, site: Site) -> Hold | None:
        turns = self._service.turns
        wait = turns.wait(site, paced=bool(lane.delay))
        if wait and wait.length > self._config.max_delay:
            return None  # to be denied
        if wait and wait.is_pause:
            return Hold(("pause", site.host), wait.seconds)
        if lane.delay and site.host in self._paced_out:
            return Hold(("turn", site.host))
        if wait and not turns.has_waiters(site):  # if media requests wait, a page joins their line
            return Hold(("turn", site.host), wait.seconds)
        return None

    def _hold_for_rules(self, lane: Lane, site: Site) -> Hold | None:
        outage, now = self._book.outage(site), time.time()
        if outage and outage.lasting:
            if lane.given_up or now >= outage.queue_gives_up_at:
                self._stalled.discard(lane)
                return None
            self._stalled.add(lane)
        if site in self._book.lookups:
            return Hold(("rules", site))
        if outage and now < outage.queue_retry_at:
            due = min(
                outage.queue_retry_at, outage.queue_gives_up_at if outage.lasting else math.inf
            )
            return Hold(("rules", site), due - now)
        if (seconds := self._seconds_until_room()) > 0:
            return Hold(LOOKUPS, seconds)
        self._book.look_up(site, lane.samples.values())
        return Hold(("rules", site))

    def _seconds_until_room(self) -> float:
        lookups = self._book.lookups
        if len(lookups) < self._allowance:
            return 0
        if len(lookups) >= max(MAX_LOOKUPS, self._allowance):
            return math.inf
        if compat.names_wait_to_be_resolved():  # then it is not the sites that are slow
            return SLOW_LOOKUP_SECONDS
        oldest_that_counts = next(islice(reversed(lookups.values()), self._allowance - 1, None))
        return oldest_that_counts + SLOW_LOOKUP_SECONDS - time.monotonic()

    def _on_settled(self, site: Site, result: Rules | Outage) -> None:
        for lane in self._wake_all(("rules", site)):
            if isinstance(result, Rules):
                self._learn(lane, result)  # now, since the cache may evict them before its turn
        self._wake(LOOKUPS)

    def _learn(self, lane: Lane, rules: Rules) -> None:
        lane.rules_until, lane.given_up = rules.until, False
        self._stalled.discard(lane)
        if self._config.obey_crawl_delay:
            agents = map(self._service.agents.expected, lane.samples.values())
            lane.delay = max(map(rules.delay_seconds, agents))
