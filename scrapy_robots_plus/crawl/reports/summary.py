"""Counts what happened to sites, and sums it up in the log when the crawl closes."""

import logging
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import call_later

from ...core.request import RequestState
from ...core.rules.failures import FetchFailure
from ...core.rules.rules import Denial
from ...robotstxt.text import printable
from ...urls import Site
from ..common.messages import HOP, config_of
from ..compat import hooks
from ..interfaces import Observer, observers_of
from .sites import SiteRows

logger = logging.getLogger(__name__)

RULES_SHOWN = 5
RULES_COUNTED = 5000
TERMS_SHOWN = 10
MANY_SLOWED = 3


class Summary(Observer, hooks.OnePerCrawl):
    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._stats = crawler, hooks.stats_of(crawler)
        self._rows = SiteRows.of(crawler)
        self._seen: set[int] = set()
        self._sites: Counter[str] = Counter()
        self._drops: Counter[tuple[str, str]] = Counter()
        self._kinds: Counter[str] = Counter()
        self._refusals: Counter[str] = Counter()
        self._causes: dict[str, str] = {}  # Each host's latest refusal.
        self._challenged: set[str] = set()
        self._learned: dict[str, float] = {}
        self.has_a_page = self._could_have_kept = False
        crawler.signals.connect(self._received, signals.response_received)
        crawler.signals.connect(self._log, signals.spider_closed)

    def _received(self, request: Request) -> None:
        if HOP not in request.meta and not self.has_a_page:
            self.has_a_page = True
            # Disconnect later, since doing it now would make the signal skip its next receiver.
            call_later(
                0, self._crawler.signals.disconnect, self._received, signals.response_received
            )

    def fetch_failed(self, site: Site, failure: FetchFailure) -> None:
        self._stats.inc_value("robots_plus/fetch_failures")
        if failure.is_challenge:
            self._challenged.add(site.origin)

    def count_pause(self) -> None:
        self._stats.inc_value("robots_plus/pauses")

    def paced(self, state: RequestState) -> None:
        self._stats.inc_value("robots_plus/paced_requests")
        self._count_site("paced", state.origin.site.origin)

    def refused(self, state: RequestState, cause: str) -> None:
        name = state.origin.host.name
        self._stats.inc_value("robots_plus/refusals")
        self._refusals[name] += 1
        self._causes[name] = cause
        self._learned.setdefault(name, state.origin.host.learned_delay)
        if self._count_site("slowed", name):
            logger.info(
                "Slowing down for %(host)s, which gave %(cause)s. Refused requests are tried "
                "again, and the pace rises as far as the site allows.",
                {"host": printable(name), "cause": cause},
                extra={"spider": self._crawler.spider},
            )

    def recovered(self, state: RequestState) -> None:
        self._learned[state.origin.host.name] = delay = state.origin.host.learned_delay
        self._stats.max_value("robots_plus/learned_delay/max", round(delay, 3))

    def gave_up(self) -> None:
        self._could_have_kept = True

    def denied(
        self, kind: str, site: Site, url: str, denial: Denial, state: RequestState | None
    ) -> None:
        self._kinds[kind] += 1
        if denial.reason == "unreachable":
            self._count_site("unreachable", site.origin)
        elif denial.rule:
            self._drops[site.origin, denial.cause] += 1
            # Forget the rarest rules, which would never be shown.
            if len(self._drops) > 2 * RULES_COUNTED:
                self._drops = Counter(dict(self._drops.most_common(RULES_COUNTED)))

    def _count_site(self, kind: str, name: str) -> bool:
        """Whether the site is new in this count."""
        if is_new := (key := hash((kind, name))) not in self._seen:
            self._seen.add(key)
            self._sites[kind] += 1
            self._stats.inc_value(f"robots_plus/sites/{kind}")
        return is_new

    def _log(self) -> None:
        for row in self._rows.all():
            if row.state == "unreachable":
                self._count_site("unreachable", row.site)
        slowed = f"sites slowed: {self._sites['slowed']}, " if self._refusals else ""
        lines = [
            f"robots.txt summary: sites paced: {self._sites['paced']}, {slowed}"
            f"sites unreachable: {self._sites['unreachable']}, dropped: {self._kinds.total()}"
        ]
        for (origin, cause), count in self._drops.most_common(RULES_SHOWN):
            lines.append(f"{count:>8}  {printable(origin)}  {cause}")
        for name, count in self._refusals.most_common(RULES_SHOWN):
            learned = f"learned delay {self._learned[name]:.3g} s"
            lines.append(
                f"{count:>8}  {printable(name)}  refusals; {learned}; {self._causes[name]}"
            )
        if len(self._refusals) >= MANY_SLOWED and config_of(self._crawler).pace_by == "host":
            lines.append('If those sites share a server, set ROBOTS_PLUS_PACE_BY = "address".')
        if self._challenged:
            named = ", ".join(map(printable, sorted(self._challenged)[:RULES_SHOWN]))
            count = len(self._challenged)
            lines.append(f"{count:>8}  sites gave a bot challenge for their rules, such as {named}")
        sites = config_of(self._crawler).sites
        used = sites.used if sites else {}
        lines += [
            f"{'terms':>8}  {printable(key)}  {used[key]}" for key in islice(used, TERMS_SHOWN)
        ]
        if len(used) > TERMS_SHOWN:
            lines.append(f"{'terms':>8}  of {len(used) - TERMS_SHOWN} more sites")
        warnings = list(self._warnings())
        level = logging.WARNING if warnings else logging.INFO
        logger.log(level, "%s", "\n".join(lines + warnings), extra={"spider": self._crawler.spider})

    def _warnings(self) -> Iterator[str]:
        denied = ("disallowed", "unreachable", "delay_too_long", "purpose")
        if any(map(self._kinds.get, denied)) and not self.has_a_page:
            yield "No page was fetched, because of robots.txt. `scrapy robots URL` says why."
        for observer in observers_of(self._crawler):
            yield from observer.warnings()
        if self._could_have_kept:
            yield (
                'Requests were dropped although their sites only said "not now". Set JOBDIR (with '
                "scrapy-redis, SCHEDULER_PERSIST) to keep such requests for a later run."
            )
