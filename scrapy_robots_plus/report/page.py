"""Gathers what the HTML report shows, and writes it when the crawl closes."""

from collections import defaultdict
from datetime import datetime, timezone
from pathlib import Path

from scrapy import signals
from scrapy.crawler import Crawler

from .. import events
from ..policy import Denial, Failure, Outcome
from ..urls import Site
from .html import SiteRecord, render
from .summary import cause_of


class ReportPage:
    def __init__(self, crawler: Crawler, path: Path) -> None:
        self._crawler, self._path = crawler, path
        self._sites: defaultdict[str, SiteRecord] = defaultdict(SiteRecord)
        crawler.signals.connect(self._fetched, events.fetched)
        crawler.signals.connect(self._visited, events.visited)
        crawler.signals.connect(self._denied, events.denied)
        crawler.signals.connect(self._write, signals.spider_closed)

    def _fetched(self, site: Site, outcome: Outcome) -> None:
        record = self._sites[site.origin]
        record.failed = isinstance(outcome, Failure)
        record.answer = outcome.cause if isinstance(outcome, Failure) else outcome.answer

    def _visited(self, site: Site, delay: float, started_at: float, ended_at: float) -> None:
        self._sites[site.origin].add_visit(delay, started_at, ended_at)

    def _denied(self, site: Site, denial: Denial) -> None:
        self._sites[site.origin].add_drop(cause_of(denial))

    def _write(self) -> None:
        name = self._crawler.spider.name if self._crawler.spider else ""
        page = render(name, self._sites, datetime.now(timezone.utc))
        self._path.write_text(page, encoding="utf-8", errors="replace")
