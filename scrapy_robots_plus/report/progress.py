"""One line at LOGSTATS_INTERVAL that explains a slow crawl."""

import logging
from collections.abc import Iterable
from datetime import timedelta

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import create_looping_call

from ..printable import printable
from ..service import Service
from ..urls import Site

logger = logging.getLogger(__name__)


class Progress:
    def __init__(self, crawler: Crawler, service: Service) -> None:
        self._crawler, self._service = crawler, service
        self._interval = crawler.settings.getfloat("LOGSTATS_INTERVAL")
        if self._interval:
            crawler.signals.connect(self._start, signals.spider_opened)

    def _start(self) -> None:
        self._loop = create_looping_call(self._log)
        self._loop.start(self._interval, now=False)
        self._crawler.signals.connect(self._stop, signals.spider_closed)

    def _stop(self) -> None:
        self._loop.stop()

    def _log(self) -> None:
        backlog = (entry for backlog in self._service.backlogs for entry in backlog())
        if line := progress_line(backlog, self._service.book.outage_count()):
            logger.info("%s", line, extra={"spider": self._crawler.spider})


def progress_line(backlog: Iterable[tuple[Site, int, float]], unreachable: int) -> str | None:
    """`backlog` gives a site, a number of waiting requests and its delay; sites may repeat."""
    hosts: dict[str, tuple[float, int, float]] = {}
    for site, count, delay in backlog:
        seconds, queued, longest = hosts.get(site.host, (0, 0, 0))
        hosts[site.host] = (seconds + count * delay, queued + count, max(longest, delay))
    if not hosts and not unreachable:
        return None
    line = f"Sites: {len(hosts)} paced, {unreachable} unreachable"
    if hosts:
        slowest = max(hosts, key=hosts.__getitem__)
        seconds, queued, delay = hosts[slowest]
        left = timedelta(seconds=round(min(seconds, 1e12)))
        line += f"; slowest {printable(slowest)}: delay {delay:g} s, {queued} queued, {left} left"
    return line
