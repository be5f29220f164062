"""Gets each origin's rules, from memory, the store or the site, once however many ask."""

import logging
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import call_later

from .. import compat, events
from ..config import Config
from ..errors import Closing
from ..pacing.leases import LEASE_SECONDS
from ..parser import RobotsTxtParser
from ..policy import Copy, Failure, Outage, Rules
from ..urls import Site
from .fetcher import Fetcher
from .storage import Storage
from .waits import Waits

if TYPE_CHECKING:
    from .service import Service

logger = logging.getLogger(__name__)


def proxy_of(request: Request) -> str:
    """What tells apart the requests that could lend their meta to a robots.txt fetch."""
    return str(request.meta.get("proxy"))


class RuleBook:
    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        storage: Storage,
        waits: Waits,
        fetcher: Fetcher,
        service: "Service",
    ) -> None:
        self._crawler, self._config, self._storage = crawler, config, storage
        self._waits, self._fetcher = waits, fetcher
        self._agents, self._places, self._turns = service.agents, service.places, service.turns
        self._cache = config.new_cache()
        self._waiting: dict[Site, dict[Request, None]] = {}
        self.lookups: dict[Site, float] = {}  # those under way, by when they started
        self.on_settled: Callable[[Site, Rules | Outage], None] = lambda site, result: None

    def current(self, site: Site) -> Rules | None:
        return self._cache.current(site.origin, time.time())

    def outage(self, site: Site) -> Outage | None:
        return self._cache.outage(site.origin, time.time())

    def outage_count(self) -> int:
        return self._cache.outage_count(time.time())

    async def get(self, site: Site, request: Request) -> Rules | Outage:
        """Wait for the site's rules, or until its outage is past waiting for."""
        waiting = self._waiting.setdefault(site, {})
        waiting[request] = None
        try:
            return await self._get(site, request)
        finally:
            waiting.pop(request, None)
            if not waiting:
                self._waiting.pop(site, None)

    async def _get(self, site: Site, request: Request) -> Rules | Outage:
        while not (result := self.current(site)):
            outage = None if site in self.lookups else self.outage(site)
            if outage and (seconds := outage.retry_at - time.time()) > 0:
                if outage.lasting:
                    return outage
                with self._places.waiting(request):
                    settled = await self._waits.sleep(site, seconds)
            else:
                self.look_up(site, self._waiting[site])
                with self._places.waiting(request, for_long=False):
                    settled = await self._waits.sleep(site)
            if isinstance(settled, Rules):  # which the cache may have evicted already
                return settled
        return result

    def look_up(self, site: Site, waiting: Iterable[Request]) -> None:
        """Start getting the site's rules, unless that is under way."""
        if site not in self.lookups and not self._waits.closing:
            # Attempts take the requests' proxies in turn, so a dead one cannot close the site.
            lenders = list({proxy_of(one): one for one in waiting}.values())
            outage = self.outage(site)
            request = lenders[outage.attempts % len(lenders) if outage else 0]
            self.lookups[site] = time.monotonic()
            # Never at once, or it could be over before the caller has begun to wait for it.
            call_later(0, lambda: compat.spawn(self._look_up(site, request)))

    async def _look_up(self, site: Site, request: Request) -> None:
        try:
            result = await self._find(site, request)
        except Closing:
            return
        except Exception as error:  # whatever went wrong, the site's requests must not hang
            logger.exception("Cannot get %s", site.robots_url)
            result = self._cache.settle(site.origin, Failure.from_error(error), None, time.time())
        finally:
            del self.lookups[site]
        self._waits.wake(site, result)
        self.on_settled(site, result)

    async def _find(self, site: Site, request: Request) -> Rules | Outage:
        cached = self._fetcher.http_cache.copy_of(site) if self._fetcher.http_cache else None
        copy = await self._newest_copy(site, cached)
        if copy and (pause := self._turns.wait(site, paced=False)):
            self._cache.extend(site.origin, pause.seconds, time.time())  # it holds for this too
        lease = self._storage.lease("fetch", site.origin, 0)
        try:
            # Failures are not shared, so a worker waits out only one other worker's attempt.
            patient_until = time.monotonic() + self._config.fetch_timeout + LEASE_SECONDS
            while lease and not self._is_good(site, copy) and time.monotonic() < patient_until:
                if wait := await lease.take():
                    await self._waits.sleep(seconds=wait.seconds)
                copy = await self._newest_copy(site, cached)
                if not wait:
                    break
            if copy and self._is_good(site, copy):
                compat.stats_of(self._crawler).inc_value("robots_plus/copies_reused")
                return await self._settle(site, request, copy, copy)
            return await self._settle(site, request, await self._fetch(site, request, copy), copy)
        finally:
            if lease:
                lease.release(0)

    async def _fetch(self, site: Site, request: Request, earlier: Copy | None) -> Copy | Failure:
        if self._waits.closing:
            raise Closing
        outcome = await self._fetcher.fetch(site, request, earlier)
        self._crawler.signals.send_catch_log(events.fetched, site=site, outcome=outcome)
        if isinstance(outcome, Copy):
            self._storage.save(site.origin, outcome, self._cache.seconds_kept())
        else:
            compat.stats_of(self._crawler).inc_value("robots_plus/fetch_failures")
            logger.debug("%s gave %s", site.robots_url, outcome.cause)
        return outcome

    async def _settle(
        self, site: Site, request: Request, outcome: Copy | Failure, earlier: Copy | None
    ) -> Rules | Outage:
        held = self._cache.latest(site.origin)
        result = self._cache.settle(site.origin, outcome, earlier, time.time())
        if isinstance(result, Outage) or result is held:
            return result
        if not held and earlier and not earlier.says_the_same_as(result.copy):
            held = Rules(earlier)  # from before a restart or an eviction
        if held and self._config.obey_crawl_delay:
            # The last visit was spaced for the old delay, so a longer one starts from now.
            agent = self._agents.expected(request)
            if held.delay_seconds(agent) < (delay := result.delay_seconds(agent)):
                self._turns.pause(site, delay)
        if compat.robots_parsed:
            await self._crawler.signals.send_catch_log_async(
                compat.robots_parsed, robotparser=RobotsTxtParser(result.robots), request=request
            )
        return result

    async def _newest_copy(self, site: Site, cached: Copy | None) -> Copy | None:
        return self._cache.newest_copy(site.origin, await self._storage.load(site.origin), cached)

    def _is_good(self, site: Site, copy: Copy | None) -> bool:
        now = time.time()
        return copy is not None and now < self._cache.good_until(site.origin, copy, now)
