"""The HTML report: one page without scripts or outside files. All text from sites is escaped."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from html import escape
from pathlib import Path

from scrapy import signals
from scrapy.crawler import Crawler

from ...politeness.failures import FetchFailure
from ...politeness.fetching import Outcome
from ...politeness.rules import Denial
from ...politeness.state import Visit
from ...robotstxt.text import printable
from ...terms import Terms
from ...urls import Site
from ..common import events
from .summary import cause_of, terms_used

SITES_SHOWN = 200
GAPS_SHOWN = 30
CAUSES_SHOWN = 5
CAUSES_COUNTED = 50

_STYLE = """
:root { color-scheme: light dark; --faint: #8884; --kept: #3b82c4; --asked: #d9480f }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin-bottom: 0 } p, small, dt, th { opacity: .75 }
dl { display: flex; flex-wrap: wrap; gap: 1rem 3rem; margin: 1.5rem 0 }
dd { margin: 0; font-size: 1.7rem; font-weight: 600 }
table { width: 100%; border-collapse: collapse }
th, td { padding: .6rem .8rem .6rem 0; text-align: left; vertical-align: top }
td { border-top: 1px solid var(--faint); overflow-wrap: anywhere }
td:nth-child(2), td:nth-child(3) { white-space: nowrap } li { white-space: normal }
small { display: block } ul { margin: 0; padding: 0; list-style: none } b { margin-right: .5em }
svg { display: block } .kept { stroke: var(--kept); stroke-width: 6 }
.asked { stroke: var(--asked); stroke-width: 1.5 }
"""


@dataclass(slots=True)
class SiteRecord:
    answer: str = "from the store"
    failed: bool = False
    delay: float = 0
    visits: int = 0
    refusals: int = 0
    refused_with: str = ""
    learned_delay: float = 0
    last_ended_at: float = 0
    shortest_gap: float = math.inf
    # These are the latest, each from one end to the next start.
    gaps: list[float] = field(default_factory=list)
    drops: Counter[str] = field(default_factory=Counter)

    def add_visit(self, delay: float, started_at: float, ended_at: float) -> None:
        if self.visits:
            self.gaps = [*self.gaps[1 - GAPS_SHOWN :], started_at - self.last_ended_at]
            self.shortest_gap = min(self.shortest_gap, self.gaps[-1])
        self.delay, self.visits, self.last_ended_at = delay, self.visits + 1, ended_at

    def add_drop(self, cause: str) -> None:
        counted = cause in self.drops or len(self.drops) < CAUSES_COUNTED
        self.drops[cause if counted else "other rules"] += 1


class ReportPage:
    def __init__(self, crawler: Crawler, path: Path) -> None:
        self._crawler, self._path = crawler, path
        self._sites: defaultdict[str, SiteRecord] = defaultdict(SiteRecord)
        crawler.signals.connect(self._fetched, events.fetched)
        crawler.signals.connect(self._visited, events.visited)
        crawler.signals.connect(self._refused, events.refused)
        crawler.signals.connect(self._recovered, events.recovered)
        crawler.signals.connect(self._denied, events.denied)
        crawler.signals.connect(self._write, signals.spider_closed)

    def _fetched(self, site: Site, outcome: Outcome) -> None:
        record = self._sites[site.origin]
        record.failed = isinstance(outcome, FetchFailure)
        record.answer = outcome.cause if isinstance(outcome, FetchFailure) else outcome.status_text

    def _visited(self, visit: Visit, ended_at: float) -> None:
        self._sites[visit.origin.site.origin].add_visit(visit.delay, visit.started_at, ended_at)

    def _refused(self, visit: Visit, cause: str) -> None:
        record = self._sites[visit.origin.site.origin]
        record.refusals, record.refused_with = record.refusals + 1, cause
        record.learned_delay = record.learned_delay or visit.origin.host.learned_delay

    def _recovered(self, visit: Visit) -> None:
        self._sites[visit.origin.site.origin].learned_delay = visit.origin.host.learned_delay

    def _denied(self, site: Site, denial: Denial) -> None:
        self._sites[site.origin].add_drop(cause_of(denial))

    def _write(self) -> None:
        name = self._crawler.spider.name if self._crawler.spider else ""
        page = render(name, self._sites, datetime.now(timezone.utc), terms_used(self._crawler))
        self._path.write_text(page, encoding="utf-8", errors="replace")


def render(
    spider: str,
    sites: Mapping[str, SiteRecord],
    now: datetime,
    terms: Mapping[str, Terms] | None = None,
) -> str:
    totals = {
        "Sites": len(sites),
        "Paced": sum(1 for site in sites.values() if site.visits),
        "Slowed": sum(1 for site in sites.values() if site.refusals),
        "Unreachable": sum(1 for site in sites.values() if site.failed),
        "Paced requests": sum(site.visits for site in sites.values()),
        "Dropped": sum(site.drops.total() for site in sites.values()),
    }
    figures = "".join(f"<div><dt>{name}</dt><dd>{n:,}</dd></div>" for name, n in totals.items())
    shown = _most_notable(sites)
    left_out = ""
    if len(shown) < len(sites):
        left_out = (
            f"<p>These are the {len(shown)} of {len(sites):,} sites with the most drops or the "
            "longest waits. A .jsonl report has every fetch and drop.</p>"
        )
    rows = "\n".join(_row(origin, sites[origin]) for origin in shown)
    title = f"robots.txt report: {_text(spider)}"
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1><p>Closed {now:%Y-%m-%d %H:%M} UTC</p>
<dl>{figures}</dl>{left_out}
<table><tr><th>Site<th>Delay<th>Gaps kept (bars) against the delay (line)<th>Drops by rule
{rows}
</table>{_terms_table(terms) if terms else ""}</html>
"""


def _terms_table(terms: Mapping[str, Terms]) -> str:
    shown = list(terms)[:SITES_SHOWN]
    rows = "".join(
        f"<tr><td>{_text(key)}<td><ul><li>{escape(str(terms[key]))}</ul>" for key in shown
    )
    rest = f"<p>And {len(terms) - len(shown):,} more.</p>" if len(terms) > len(shown) else ""
    return f"<h2>Terms that were used</h2><table><tr><th>Site<th>Terms{rows}</table>{rest}"


def _most_notable(sites: Mapping[str, SiteRecord]) -> list[str]:
    def drops(origin: str) -> tuple[int, float]:
        return sites[origin].drops.total(), waited(origin)[0]

    def waited(origin: str) -> tuple[float, int]:
        site = sites[origin]
        return site.delay * site.visits + site.refusals, site.drops.total()

    slowest = [o for o in heapq.nlargest(SITES_SHOWN // 2, sites, key=waited) if waited(o)[0]]
    most_drops = heapq.nlargest(SITES_SHOWN, sites, key=drops)
    return sorted(list(dict.fromkeys(slowest + most_drops))[:SITES_SHOWN], key=drops, reverse=True)


def _row(origin: str, site: SiteRecord) -> str:
    delay = (
        f"{site.delay:g} s<small>requests: {site.visits:,}</small>" if site.visits else "not paced"
    )
    if site.refusals:
        learned = f"learned {site.learned_delay:.3g} s<small>refusals: {site.refusals:,}</small>"
        learned += f"<small>{_text(site.refused_with)}</small>"
        delay = delay + learned if site.visits else learned
    top = site.drops.most_common(CAUSES_SHOWN)
    if rest := site.drops.total() - sum(count for _, count in top):
        top.append(("the rest", rest))
    drops = "".join(f"<li><b>{count:,}</b>{_text(cause)}" for cause, count in top)
    name = f"{_text(origin)}<small>robots.txt: {_text(site.answer)}</small>"
    return f"<tr><td>{name}<td>{delay}<td>{_chart(site)}<td><ul>{drops}</ul>"


def _chart(site: SiteRecord) -> str:
    if not site.gaps:
        return ""
    # The delay is at half height, and a gap of more than twice that is cut off.
    heights = (min(round(20 * gap / site.delay), 40) for gap in site.gaps)
    bars = "".join(f"M{8 * index + 4} 40v-{height}" for index, height in enumerate(heights))
    caption = f"shortest {site.shortest_gap:.3f} s"
    return (
        f'<svg width="{8 * GAPS_SHOWN}" height="40" role="img" aria-label="{caption}">'
        f'<path class="kept" d="{bars}"/><path class="asked" d="M0 20h{8 * GAPS_SHOWN}"/></svg>'
        f"<small>{caption}</small>"
    )


def _text(text: str) -> str:
    return escape(printable(text, 160))
