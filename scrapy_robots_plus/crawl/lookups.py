"""Runs lookups in the background, and tells Scrapy what they found."""

import logging
from collections.abc import Iterable
from functools import partial

from scrapy import Request
from scrapy.crawler import Crawler

from ..politeness.fetching import FetchFailure
from ..politeness.lookup import Lookup
from ..politeness.sharing import Sharing
from ..politeness.state import Visit
from . import hooks
from .capacity import ANY_LOOKUP
from .fetcher import Fetcher
from .messages import proxy_of
from .robot_parser import RobotsTxtParser
from .wakeups import Closing, Wakeups

logger = logging.getLogger(__name__)


class Lookups:
    def __init__(
        self, crawler: Crawler, sharing: Sharing, wakeups: Wakeups, fetcher: Fetcher
    ) -> None:
        self._crawler, self._sharing, self._politeness = crawler, sharing, sharing.politeness
        self._wakeups, self._fetcher = wakeups, fetcher

    def start(self, visit: Visit, requests: Iterable[Request]) -> None:
        """The fetch takes its User-Agent and proxy from one of the requests that wait for it."""
        origin = visit.origin
        waiting = (*(other.request() for other in origin.waiting), *requests)
        # Attempts take the proxies in turn, so that a dead one cannot close the site.
        by_proxy = list({proxy_of(request): request for request in waiting if request}.values())
        request = by_proxy[origin.outage.attempts % len(by_proxy) if origin.outage else 0]
        self._politeness.lookup_began(origin, self._wakeups.now())
        self._wakeups.spawn(partial(self._run, visit, request))

    async def _run(self, visit: Visit, request: Request) -> None:
        origin, cache = visit.origin, self._fetcher.http_cache
        try:
            fetch = partial(self._fetcher.fetch, origin.site, request)
            lookup = Lookup(self._sharing, visit, fetch, cache.load(origin.site) if cache else None)
            rules = await lookup.run()
            if not lookup.fetched:
                hooks.stats_of(self._crawler).inc_value("robots_plus/copies_reused")
            if rules and hooks.robots_parsed:
                await self._crawler.signals.send_catch_log_async(
                    hooks.robots_parsed, robotparser=RobotsTxtParser(rules.robots), request=request
                )
        except Closing:
            pass
        except Exception as error:  # whatever went wrong, the site's requests must not hang
            logger.exception("Cannot get %s", origin.site.robots_url)
            failure = FetchFailure.from_error(error)
            self._politeness.fetch_failed(origin, failure, self._wakeups.now())
        finally:
            self._politeness.lookup_ended(origin)
            self._wakeups.wake(ANY_LOOKUP)
