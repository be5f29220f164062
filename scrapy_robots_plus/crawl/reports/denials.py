"""Counts, logs and reports what is dropped."""

import logging
from functools import cache

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.signals import spider_idle

from ... import signals
from ...core.request import RequestState
from ...core.rules.rules import Denial, Reason
from ...robotstxt.text import printable
from ...urls import Site, without_credentials, without_www
from ..compat import hooks
from ..interfaces import observers_of
from .sites import SiteRows
from .summary import Summary

logger = logging.getLogger(__name__)

SITES_AT_INFO = 20
_HEADINGS = {
    "disallowed": ("Forbidden by robots.txt", logging.INFO),
    "unreachable": ("Dropped, since robots.txt is unreachable", logging.ERROR),
    "delay_too_long": ("Dropped, since the wait is too long", logging.ERROR),
    "overloaded": ("Dropped, since the site keeps failing", logging.ERROR),
    "purpose": ("Refused for this crawl's purpose", logging.INFO),
    "excluded": ("Excluded by the terms for its site", logging.INFO),
    "budget": ("Dropped, since the site's budget is spent", logging.INFO),
    "shutdown": ("Dropped, since the crawl is stopping", logging.WARNING),
}


class RobotsDenied(IgnoreRequest):
    """A request that was not sent. `rule` and `line` are set if a line of robots.txt decided."""

    def __init__(
        self, reason: Reason, message: str, rule: str | None = None, line: int | None = None
    ) -> None:
        self.args = reason, message, rule, line
        self.reason, self.rule, self.line = reason, rule, line

    def __str__(self) -> str:
        return str(self.args[1])

    def __reduce__(self) -> tuple[object, ...]:
        return RobotsDenied, self.args


@cache
def denial_class_for(network_error: type) -> type[RobotsDenied]:
    """An errback that looks for a dead host's error, as in stock Scrapy, finds it in this class."""
    return type(RobotsDenied.__name__, (RobotsDenied, network_error), {"__module__": __name__})


class Denials(hooks.OnePerCrawl):
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._stats = hooks.stats_of(crawler)
        self._logged: set[int] = set()  # Hashes keep a broad crawl's set small.
        self._rows, self._is_start_forbidden = SiteRows.of(crawler), False
        self._sites_at_info: set[Site] = set()
        if hooks.HAS_FAILED_CRAWLS:
            crawler.signals.connect(self._close_if_nothing_was_allowed, spider_idle)

    def deny(
        self, request: Request, site: Site, denial: Denial, state: RequestState | None = None
    ) -> RobotsDenied:
        """Record a request that is not sent, and return the exception to raise for it."""
        denial = _with_note(denial, state)
        self._stats.inc_value(f"robots_plus/denied/{denial.reason}")
        self._rows.count_denied(site, is_unreachable=denial.reason == "unreachable")
        if denial.reason == "disallowed":
            self._stats.inc_value("robotstxt/forbidden")
            self._is_start_forbidden |= bool(request.meta.get("is_start_request"))
        self._record(
            denial.reason,
            *_HEADINGS[denial.reason],
            site,
            (state and state.url) or request.url,
            denial,
            state,
        )
        message = f"{_HEADINGS[denial.reason][0]}: {denial.detail}"
        error = RobotsDenied(denial.reason, message, denial.rule, denial.line)
        self._crawler.signals.send_catch_log(
            signals.request_denied,
            request=request,
            exception=error,
            reason=denial.reason,
            spider=self._crawler.spider,
        )
        return error

    def drop(
        self,
        kind: str,
        heading: str,
        site: Site,
        url: str,
        denial: Denial,
        state: RequestState | None = None,
    ) -> None:
        """Record that a part of a page was dropped, such as an item. `heading` is for the log."""
        self._stats.inc_value(f"robots_plus/dropped/{kind}")
        self._record(kind, heading, logging.INFO, site, url, denial, state)

    def _close_if_nothing_was_allowed(self) -> None:
        """Scrapy's own middleware gives this reason, and alerts may look for its words."""
        has_only_denials = self._is_start_forbidden and not Summary.of(self._crawler).has_a_page
        # We also send spider_idle while requests wait for a site.
        if has_only_denials and not self._rows.count_unsent():
            logger.error(
                "Stopping the crawl: no start request could be crawled, and at least one of them "
                "was rejected based on robots.txt rules. `robots-plus check URL` shows which rule."
            )
            raise CloseSpider("robotstxt_denied")

    def _level_for(self, site: Site, note: str) -> tuple[int, str]:
        """INFO for only the first few sites, or a broad crawl would fill its log with denials."""
        if site in self._sites_at_info:
            return logging.INFO, note
        if len(self._sites_at_info) == SITES_AT_INFO:
            return logging.DEBUG, ""
        self._sites_at_info.add(site)
        is_the_last = len(self._sites_at_info) == SITES_AT_INFO
        return logging.INFO, note + " So are those of further sites." * is_the_last

    def _record(
        self,
        kind: str,
        heading: str,
        level: int,
        site: Site,
        url: str,
        denial: Denial,
        state: RequestState | None,
    ) -> None:
        url = without_credentials(url)
        if state and state.origin.outage and state.origin.outage.is_users_no:
            level = logging.INFO  # The user's own middleware said so, and nothing has gone wrong.
        note = " Later ones on this site are logged at DEBUG."
        place = without_www(site.host) if kind == "budget" else site.origin
        if (key := hash((kind, place))) in self._logged:
            level, note = logging.DEBUG, ""
        elif level == logging.INFO and kind != "budget":
            level, note = self._level_for(site, note)
        self._logged.add(key)
        logger.log(
            level,
            "%(heading)s: %(url)s: %(detail)s.%(note)s",
            {"heading": heading, "url": printable(url), "detail": denial.detail, "note": note},
            extra={"spider": self._crawler.spider},
        )
        for observer in Summary.of(self._crawler), *observers_of(self._crawler):
            observer.denied(kind, site, url, denial, state)


def _with_note(denial: Denial, state: RequestState | None) -> Denial:
    if not (state and state.terms.note) or denial.reason == "excluded":
        return denial
    return denial._replace(detail=f"{denial.detail}. The site's terms: {state.terms}")
