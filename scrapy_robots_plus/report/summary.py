"""A few lines in the log when the crawl closes."""

import logging
from collections import Counter

from scrapy import signals
from scrapy.crawler import Crawler

from .. import compat, events
from ..policy import Denial
from ..printable import printable
from ..urls import Site

logger = logging.getLogger(__name__)

RULES_SHOWN = 5
RULES_COUNTED = 5000


def cause_of(denial: Denial) -> str:
    """The words under which a report counts a denial."""
    if denial.rule is None:
        return denial.reason.replace("_", " ")
    return printable(denial.rule, 120) + (f" (line {denial.line})" if denial.line else "")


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

    def _visited(self, site: Site) -> None:
        self._count_site("paced", site)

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
            compat.stats_of(self._crawler).inc_value(f"robots_plus/sites/{kind}")

    def _log(self) -> None:
        lines = [
            f"robots.txt summary: sites paced: {self._sites['paced']}, "
            f"sites unreachable: {self._sites['unreachable']}, dropped: {self._dropped}"
        ]
        for (origin, cause), count in self._drops.most_common(RULES_SHOWN):
            lines.append(f"{count:>8}  {printable(origin)}  {cause}")
        logger.info("%s", "\n".join(lines), extra={"spider": self._crawler.spider})
