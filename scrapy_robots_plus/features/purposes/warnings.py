"""Says at the end of a crawl if its purposes have left it with nothing."""

from collections.abc import Iterator

from scrapy import Request, signals
from scrapy.crawler import Crawler

from ...core.request import RequestState
from ...core.rules.rules import Denial
from ...crawl.compat import hooks
from ...crawl.interfaces import Observer
from ...crawl.reports.summary import Summary
from ...robotstxt.text import printable
from ...urls import Site


class EmptyCrawlWarnings(Observer):
    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._has_followed_a_link = crawler, False
        # The site and source of the first drop of each kind.
        self._first_drops: dict[str, str] = {}
        crawler.signals.connect(self._scheduled, signals.request_scheduled)

    def denied(
        self, kind: str, site: Site, url: str, denial: Denial, state: RequestState | None
    ) -> None:
        self._first_drops.setdefault(kind, f"{printable(site.origin)}: {denial.detail}")

    def warnings(self) -> Iterator[str]:
        for kind, name, has_any in (
            ("item", "items", hooks.stats_of(self._crawler).get_value("item_scraped_count")),
            ("nofollow", "links", self._has_followed_a_link),
            ("purpose", "pages", Summary.of(self._crawler).has_a_page),
        ):
            if kind in self._first_drops and not has_any:
                yield (
                    f"ROBOTS_PLUS_PURPOSES left this crawl no {name}. The first refusal was from "
                    f"{self._first_drops[kind]}."
                )

    def _scheduled(self, request: Request) -> None:
        self._has_followed_a_link |= request.meta.get("depth", 0) > 0
