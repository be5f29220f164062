"""A line at LOGSTATS_INTERVAL that explains a slow crawl, and a summary when it closes."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import timedelta

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import create_looping_call

from ...politeness.engine import Politeness
from ...politeness.rules import Denial
from ...politeness.state import Visit
from ...robotstxt.text import printable
from ...urls import Site
from .. import events, hooks
from ..queue.dispatcher import Dispatcher

logger = logging.getLogger(__name__)

RULES_SHOWN = 5
RULES_COUNTED = 5000


def cause_of(denial: Denial) -> str:
    """The words under which a report counts a denial."""
    if denial.rule is None:
        return denial.reason.replace("_", " ")
    return printable(denial.rule, 120) + (f" (line {denial.line})" if denial.line else "")


class Progress:
    def __init__(self, crawler: Crawler, politeness: Politeness, dispatcher: Dispatcher) -> None:
        self._crawler, self._sites, self._dispatcher = crawler, politeness.sites, dispatcher
        if interval := crawler.settings.getfloat("LOGSTATS_INTERVAL"):
            self._loop = create_looping_call(self._log)
            self._loop.start(interval, now=False)
            crawler.signals.connect(self._stop, signals.spider_closed)

    def _stop(self) -> None:
        self._loop.stop()

    def _backlog(self) -> Iterator[tuple[Site, int, float]]:
        for queue, visit in self._dispatcher.queues.items():
            if visit and visit.origin.delay:
                yield visit.origin.site, queue.size, visit.origin.delay
        for host in self._sites.hosts.values():
            yield from ((visit.origin.site, 1, visit.delay) for visit in host.waiting)

    def _log(self) -> None:
        unreachable = sum(bool(origin.outage) for origin in self._sites.origins.values())
        if line := progress_line(self._backlog(), unreachable):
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


class Summary:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._seen: set[int] = set()
        self._sites: Counter[str] = Counter()
        self._drops: Counter[tuple[str, str]] = Counter()
        self._dropped = 0
        crawler.signals.connect(self._visited, events.visited)
        crawler.signals.connect(self._denied, events.denied)
        crawler.signals.connect(self._log, signals.spider_closed)

    def _visited(self, visit: Visit) -> None:
        self._count_site("paced", visit.origin.site)

    def _denied(self, site: Site, denial: Denial) -> None:
        self._dropped += 1
        if denial.reason == "unreachable":
            self._count_site("unreachable", site)
        elif denial.rule:
            self._drops[site.origin, cause_of(denial)] += 1
            if len(self._drops) > 2 * RULES_COUNTED:  # the rarest can never be shown
                self._drops = Counter(dict(self._drops.most_common(RULES_COUNTED)))

    def _count_site(self, kind: str, site: Site) -> None:
        if (key := hash((kind, site.origin))) not in self._seen:
            self._seen.add(key)
            self._sites[kind] += 1
            hooks.stats_of(self._crawler).inc_value(f"robots_plus/sites/{kind}")

    def _log(self) -> None:
        lines = [
            f"robots.txt summary: sites paced: {self._sites['paced']}, "
            f"sites unreachable: {self._sites['unreachable']}, dropped: {self._dropped}"
        ]
        for (origin, cause), count in self._drops.most_common(RULES_SHOWN):
            lines.append(f"{count:>8}  {printable(origin)}  {cause}")
        logger.info("%s", "\n".join(lines), extra={"spider": self._crawler.spider})
