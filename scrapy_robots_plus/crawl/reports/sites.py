"""A row for each site: what it has had, what it has left, and why it waits.

The progress line, the summary, the report page and the stats under robots_plus/now/ use them.
"""

import heapq
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import Literal, NamedTuple, get_args

from scrapy.crawler import Crawler

from ...core.host import Host
from ...core.origin import Origin
from ...core.pacing.answers import NotNow
from ...core.request import QueueHead
from ...robotstxt.text import printable
from ...settings import uses_scrapy_redis
from ...urls import Site, site_of
from ..compat import hooks
from ..flow.backlog import Backlog
from ..flow.capacity import Capacity
from ..flow.download import Phase, Source

logger = logging.getLogger(__name__)

State = Literal["done", "crawling", "paced", "slowed", "paused", "failing", "unreachable", "closed"]
_SUSPENSIONS: dict[NotNow, State] = {
    NotNow.CLOSED: "closed",
    NotNow.OUTAGE: "unreachable",
    NotNow.PAUSE: "paused",
    NotNow.REFUSALS: "failing",
}
DONE_KEPT = 10_000
STATS_SECONDS, LARGEST_SHARE_OF_CPU = 4.0, 0.01
MOST_LOOKED_AT = 2000  # Among more sites, the stats look only at some.
SITES_SHOWN = 5


class SiteRow(NamedTuple):
    site: str  # The origin.
    fetched: int
    denied: int
    queued: int
    delay: float
    seconds_left: float
    state: State


@dataclass(slots=True)
class Counts:
    fetched: int = 0
    fetched_unchecked: int = 0  # Requests that bypassed the rules, and so spend no budget.
    denied: int = 0


def get_sites(crawler: Crawler) -> list[SiteRow]:
    """A row for each site of a crawl. Beyond the last 10,000, those that are done may be gone."""
    rows: SiteRows | None = hooks.shared_by(crawler).get(SiteRows)
    return rows.all() if rows else []


class SiteRows(hooks.OnePerCrawl):
    def __init__(self, crawler: Crawler) -> None:
        self.on_stats: list[Callable[[], None]] = []
        self.on_closed: list[Callable[[], None]] = []
        # A queue that is stored elsewhere replaces this, to say what each site has.
        self.count_stored: Callable[[], dict[Site, int] | None] = lambda: None
        self._crawler, self._stats = crawler, hooks.stats_of(crawler)
        self.counts: dict[Site, Counts] = {}
        # The sites that were denied as unreachable, until they serve a page.
        self._given_up: set[Site] = set()
        self._forgotten, self._most_counts = 0, 2 * DONE_KEPT
        self._backlog = Backlog()
        self._capacity: Capacity | None = None

    def counts_of(self, site: Site) -> Counts:
        """The site has a row from now on."""
        return self.counts.get(site) or self._add(site)

    def count_fetched(self, site: Site) -> None:
        (self.counts.get(site) or self._add(site)).fetched += 1
        self._given_up.discard(site)

    def count_denied(self, site: Site, is_unreachable: bool) -> None:
        self.counts_of(site).denied += 1
        if is_unreachable:
            self._given_up.add(site)

    def all(self) -> list[SiteRow]:
        queued = self.queued()
        return self._rows({*self.counts, *queued}, queued)

    def queued(self, sites: Iterable[Site] | None = None) -> dict[Site, int]:
        """What each site, or each of these, has in our queues."""
        if sites is None and (stored := self.count_stored()) is not None:
            return stored
        by_site = self._backlog.by_site
        chosen = by_site if sites is None else sites
        return {site: sum(queue.size for queue in by_site.get(site, ())) for site in chosen}

    def count_unsent(self) -> int:
        return self._count_scheduled() + self._in_downloader()[0].total()

    def open(self, backlog: Backlog, capacity: Capacity) -> None:
        self._backlog, self._capacity = backlog, capacity
        capacity.wakeups.spawn(self._keep_stats)

    async def _keep_stats(self) -> None:
        assert self._capacity
        seconds = STATS_SECONDS
        while True:
            await self._capacity.wakeups.sleep(seconds)
            began_at = time.thread_time()
            self._set_stats()
            for callback in self.on_stats:
                callback()
            seconds = max(STATS_SECONDS, (time.thread_time() - began_at) / LARGEST_SHARE_OF_CPU)

    def _set_stats(self) -> None:
        with_queues = self._backlog.by_site.keys()
        queued = self.queued(self._telling_sites() if len(with_queues) > MOST_LOOKED_AT else None)
        rows = self._rows({*queued, *self._given_up}, queued)
        shown = {site_of(row.site) for row in rows}
        states = Counter(row.state for row in rows)
        states["crawling"] += len(with_queues) - len(shown & with_queues)
        states["done"] += len(self.counts.keys() - with_queues - shown) + self._forgotten
        for state in get_args(State):
            self._stats.set_value(f"robots_plus/now/{state}", states[state])
        seconds_left = max((row.seconds_left for row in rows), default=0)
        self._stats.set_value("robots_plus/now/seconds_left", round(seconds_left))
        self._stats.set_value("robots_plus/now/queued", self.count_unsent())

    def _telling_sites(self) -> set[Site]:
        """The sites that are held up, and the largest, which a DOWNLOAD_DELAY keeps longest."""
        largest = heapq.nlargest(SITES_SHOWN, self._backlog.queues, key=attrgetter("size"))
        queues = *self._backlog.held_by_site, *largest
        return self._given_up | {queue.key.site for queue in queues if queue.key.site}

    def _count_scheduled(self) -> int:
        if queues := self._backlog.scheduler_queues:
            return sum(queue.queued for queue in queues)
        return hooks.count_scheduled(self._crawler)

    def _in_downloader(self) -> tuple[Counter[Site], set[Site]]:
        """How many of each site's requests wait there, and which sites have any there at all."""
        waiting: Counter[Site] = Counter()
        busy = set()
        for download in self._capacity.downloads.values() if self._capacity else ():
            if download.source is not Source.FETCH and (site := site_of(download.request.url)):
                waiting[site] += download.phase is not Phase.SENT
                busy.add(site)
        return waiting, busy

    def _rows(self, sites: set[Site], in_queues: Mapping[Site, int]) -> list[SiteRow]:
        """The rows of these sites, and of any that have a request in the downloader."""
        if self._capacity is None:
            return []
        (queued, busy), now, rows = self._in_downloader(), self._capacity.wakeups.now(), []
        queued.update(in_queues)
        origins = {site: self._origin_of(site, queued[site]) for site in sites | busy}
        turns = _turns_needed(filter(None, origins.values()), queued)
        for site, origin in origins.items():
            delay = max(origin.delay, origin.host.lasting_delay) if origin else 0
            state: State = "unreachable" if site in self._given_up else "done"
            size, seconds_left = queued[site], 0.0
            if size or site in busy:
                own_turns, shared_turns = turns.get(site, (size, size))
                slot, paced_for = self._capacity.slots.of(site.host), shared_turns * delay
                delay = max(delay, slot.delay if slot else 0)
                state, opens_at = self._state_of(origin, now) if origin else ("crawling", now)
                seconds_left = max(paced_for, own_turns * delay) + max(opens_at - now, 0)
            counts = self.counts.get(site) or Counts()
            fetched, denied = counts.fetched + counts.fetched_unchecked, counts.denied
            rows.append(SiteRow(site.origin, fetched, denied, size, delay, seconds_left, state))
        return rows

    def _origin_of(self, site: Site, queued: int) -> Origin | None:
        """A site's hours are known from its terms, even before any request has come to it."""
        assert self._capacity
        sites = self._capacity.sites
        has_hours = queued and sites.config.sites and sites.config.terms_of(site).hours
        return sites.origin(site) if has_hours else sites.origins.get(site)

    def _state_of(self, origin: Origin, now: float) -> tuple[State, float]:
        """The state of a site that has requests left, and the end of any time that it has named."""
        paused = [queue.key.paused_paths for queue in self._backlog.by_site.get(origin.site, ())]
        head = QueueHead(origin, "", paused_paths=paused[0] if paused and all(paused) else None)
        suspension = head.suspension(now)
        if suspension and (state := _SUSPENSIONS.get(suspension.kind)):
            return state, suspension.until if state in ("closed", "paused") else now
        if origin.outage:
            return "unreachable", now
        if origin.host.learned_delay > origin.delay:
            return "slowed", now
        return "paced" if origin.delay else "crawling", now

    def _add(self, site: Site) -> Counts:
        if len(self.counts) >= self._most_counts:
            done = [one for one in self.counts if one not in self._backlog.by_site]
            for old in islice(done, max(len(done) - DONE_KEPT, 0)):
                del self.counts[old]
                self._given_up.discard(old)
                self._forgotten += 1
            self._most_counts = len(self.counts) + DONE_KEPT
        return self.counts.setdefault(site, Counts())

    def close(self, reason: str) -> None:
        """Say what is left, while the scheduler still has it."""
        if self._capacity is None:
            return
        self._set_stats()
        # If this worker ran out of work, what a shared queue has got since is for other workers.
        is_others_work = reason == "finished" and uses_scrapy_redis(self._crawler.settings)
        left = 0 if is_others_work else self._count_scheduled()
        self._stats.set_value("robots_plus/left", left)
        for callback in self.on_closed:
            callback()
        if left and reason != "robots_deferred":  # A deferred crawl has named its sites already.
            self._warn_of_left(left)

    def _warn_of_left(self, left: int) -> None:
        end = "A job would have kept them: set JOBDIR (with scrapy-redis, SCHEDULER_PERSIST)"
        if hooks.is_persistent(self._crawler):
            end = "They stay in the job, so start it again to fetch them"
            if lost := hooks.count_in_memory(self._crawler):
                end = (
                    f"Of those, {lost} cannot be pickled and are lost, and any others stay in the "
                    "job. Keep responses, loaders and lambdas out of requests"
                )
        queued = self.queued()
        most = self._rows(set(heapq.nlargest(SITES_SHOWN, queued, key=queued.__getitem__)), queued)
        named = ", ".join(
            f"{printable(row.site)} ({row.queued}, {row.state})"
            for row in sorted(most, key=lambda row: -row.queued)
        )
        logger.warning(
            "%d requests were not sent. %s.%s",
            left,
            end,
            f" Most are for {named}." if named else "",
            extra={"spider": self._crawler.spider},
        )


def _turns_needed(
    origins: Iterable[Origin], queued: Mapping[Site, int]
) -> dict[Site, tuple[float, float]]:
    """How many requests each site will send, and how many its whole host sends meanwhile."""
    by_host: defaultdict[Host | Origin, dict[Site, float]] = defaultdict(dict)
    for origin in origins:
        site, budget, size = origin.site, origin.budget, queued[origin.site]
        most = budget.pages_left(site, origin.terms, origin.host.forgotten_at) if budget else size
        takes_turns = origin.delay or origin.host.lasting_delay
        by_host[origin.host if takes_turns else origin][site] = min(size, most)
    turns: dict[Site, tuple[float, float]] = {}
    for sizes in by_host.values():  # The sites of a host take turns.
        total = sum(sizes.values())
        turns |= {site: (size, min(total, size * len(sizes))) for site, size in sizes.items()}
    return turns
