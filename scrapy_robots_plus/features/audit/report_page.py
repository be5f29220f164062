"""The HTML report, drawn from a trail's events: by a crawl as they happen, or later from files.

It is one page without scripts or outside files. All text from sites and trails is escaped.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any, NamedTuple

from ...core.rules.rules import Denial
from ...robotstxt.text import printable
from ...terms import Terms
from ...urls import site_of

SITES_SHOWN = 200
RUNS_SHOWN = 20
GAPS_SHOWN = 30
CAUSES_SHOWN = 5
CAUSES_COUNTED = 50

_NOT_READ = "not read"
_STYLE = """
:root { color-scheme: light dark; --faint: #8884; --kept: #3b82c4; --asked: #d9480f }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.15rem; margin-top: 2rem }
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
    answer: str = _NOT_READ
    failed: bool = False  # The last fetch of the site's robots.txt failed.
    # The run that denied the site as unreachable, unless a later run has read its file.
    unreachable_in: str | None = None
    delay: float = 0
    requests: int = 0
    paced_requests: int = 0
    terms: str = ""
    refusals: int = 0
    refused_with: str = ""
    learned_delay: float = 0
    last_ended_at: float = 0
    shortest_gap: float = math.inf
    # The latest gaps, each from one request's end to the next one's start.
    gaps: list[float] = field(default_factory=list)
    drops: Counter[str] = field(default_factory=Counter)

    def add_paced_request(self, delay: float, started_at: float, ended_at: float) -> None:
        if self.paced_requests:
            self.gaps = [*self.gaps[1 - GAPS_SHOWN :], started_at - self.last_ended_at]
            self.shortest_gap = min(self.shortest_gap, self.gaps[-1])
        self.delay, self.last_ended_at = delay, ended_at
        self.paced_requests += 1

    def add_drop(self, cause: str) -> None:
        counted = cause in self.drops or len(self.drops) < CAUSES_COUNTED
        self.drops[cause if counted else "other rules"] += 1


class Left(NamedTuple):
    """What the row of a site said when its run ended."""

    state: str
    queued: int


@dataclass(slots=True)
class Run:
    spider: str
    agent: str
    purposes: list[str]
    began: str
    last_heard: str
    finish_reason: str = "no end was recorded"
    requests: int = 0
    terms: dict[int, str] = field(default_factory=dict)
    left: int | None = None  # None for a run that was killed, or is of an earlier release.
    left_by_site: dict[str, Left] = field(default_factory=dict)


class Report:
    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        self.sites: defaultdict[str, SiteRecord] = defaultdict(SiteRecord)

    def add(self, event: Mapping[str, Any]) -> None:
        """Events come in order of time. docs/formats.md lists them."""
        kind, time = event["event"], str(event["time"])
        if kind == "run":
            names = str(event["spider"] or ""), str(event["agent"])
            self.runs[event["run"]] = Run(*names, list(map(str, event["purposes"])), time, time)
        run = self.runs[event["run"]]
        run.last_heard = time
        if kind == "end":
            run.finish_reason = str(event["finish_reason"])
            run.left = int(event["left"]) if "left" in event else None
        elif kind == "terms":
            run.terms[event["number"]] = str(Terms.from_json(event["terms"]))
        elif site := site_of(event.get("url", "")):
            record = self.sites[site.origin]
            record.terms = run.terms.get(event.get("terms", -1), record.terms)
            run.requests += kind == "request"
            if kind == "left":
                run.left_by_site[site.origin] = Left(str(event["state"]), int(event["queued"]))
            _note(record, kind, event)

    def page(self) -> str:
        return _render(list(self.runs.values()), self.sites)


def _note(site: SiteRecord, kind: str, event: Mapping[str, Any]) -> None:
    if kind == "fetch":
        site.failed = "error" in event
        if not site.failed and site.unreachable_in != event["run"]:
            site.unreachable_in = None
        site.answer = str(event.get("error", f"HTTP {event['status']}"))
    elif kind == "rules" and event["status"] and site.answer == _NOT_READ:
        site.answer = "from the store"
    elif kind == "request":
        site.requests += 1
        if event.get("delay") and not event.get("within_page"):
            site.add_paced_request(
                *(_number(event[name]) for name in ("delay", "started", "ended"))
            )
    elif kind == "refusal":
        site.refusals, site.refused_with = site.refusals + 1, str(event["cause"])
        site.learned_delay = site.learned_delay or _number(event["learned_delay"])
    elif kind == "recovery":
        site.learned_delay = _number(event["learned_delay"])
    elif kind == "denial" or kind.startswith("dropped_"):
        if event["reason"] == "unreachable":
            site.unreachable_in = event["run"]
        site.add_drop(Denial(*(event[name] for name in Denial._fields)).cause)


def _number(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError(f"{value} is no time")
    return float(value)


def _last_runs(runs: list[Run]) -> list[Run]:
    """Each spider's last run, since a job's later run goes on with what earlier ones left."""
    return list({run.spider: run for run in sorted(runs, key=lambda run: run.last_heard)}.values())


def _totals(
    sites: Mapping[str, SiteRecord], last_runs: list[Run], left: Mapping[str, Left]
) -> dict[str, int]:
    unreachable = {origin for origin, site in sites.items() if site.unreachable_in}
    unreachable |= {origin for origin, row in left.items() if row.state == "unreachable"}
    has_all_rows = all(run.left is not None for run in last_runs)
    if not has_all_rows:
        unreachable |= {origin for origin, site in sites.items() if site.failed}
    return {
        "Sites": len(sites),
        "Paced": sum(1 for site in sites.values() if site.paced_requests),
        "Slowed": sum(1 for site in sites.values() if site.refusals),
        "Unreachable": len(unreachable),
        "Requests": sum(site.requests for site in sites.values()),
        "Dropped": sum(site.drops.total() for site in sites.values()),
        **({"Left": sum(run.left or 0 for run in last_runs)} if has_all_rows else {}),
    }


def _render(runs: list[Run], sites: Mapping[str, SiteRecord]) -> str:
    last_runs = _last_runs(runs)
    left = {origin: row for run in last_runs for origin, row in run.left_by_site.items()}
    totals = _totals(sites, last_runs, left)
    figures = "".join(f"<div><dt>{name}</dt><dd>{n:,}</dd></div>" for name, n in totals.items())
    shown = _most_notable(sites, left)
    left_out = ""
    if len(shown) < len(sites):
        left_out = (
            f"<p>These are the {len(shown)} of {len(sites):,} sites with the most left, the most "
            "drops or the longest waits. A .jsonl report has every fetch and drop.</p>"
        )
    rows = "\n".join(_row(origin, sites[origin], left.get(origin)) for origin in shown)
    title = f"robots.txt report: {_listed(run.spider for run in runs)}"
    agents = _listed(run.agent for run in runs) or "a crawler without a name"
    purposes = _listed(purpose for run in runs for purpose in run.purposes)
    about = f"Crawled as {agents}, " + (
        f"for {purposes}." if purposes else "with no stated purpose."
    )
    about += (
        f" This page covers only the {len(runs):,} runs below."
        if runs[1:]
        else " This page covers only the run below."
    )
    terms = {origin: site.terms for origin, site in sites.items() if site.terms}
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1><p>{about}</p>
<dl>{figures}</dl>{left_out}
<table><tr><th>Site<th>Delay<th>Gaps kept (bars) against the delay (line)<th>Drops by rule
{rows}
</table>{_terms_table(terms) if terms else ""}{_runs_table(runs)}</html>
"""


def _runs_table(runs: list[Run]) -> str:
    rows = "".join(
        f"<tr><td>{_text(run.spider)}<small>{_text(run.agent)}</small><td>{_date(run.began)}"
        f"<td>{_date(run.last_heard)}<td>{run.requests:,}<td>{_text(run.finish_reason)}"
        for run in runs[-RUNS_SHOWN:]
    )
    rest = f"<p>And {len(runs) - RUNS_SHOWN:,} earlier runs.</p>" if runs[RUNS_SHOWN:] else ""
    heads = "<tr><th>Spider<th>From (UTC)<th>To<th>Requests<th>End"
    return f"<h2>Runs</h2><table>{heads}{rows}</table>{rest}"


def _terms_table(terms: Mapping[str, str]) -> str:
    shown = list(terms)[:SITES_SHOWN]
    rows = "".join(f"<tr><td>{_text(key)}<td><ul><li>{escape(terms[key])}</ul>" for key in shown)
    rest = f"<p>And {len(terms) - len(shown):,} more.</p>" if len(terms) > len(shown) else ""
    return f"<h2>Terms that were used</h2><table><tr><th>Site<th>Terms{rows}</table>{rest}"


def _most_notable(sites: Mapping[str, SiteRecord], left: Mapping[str, Left]) -> list[str]:
    def drops(origin: str) -> tuple[int, float]:
        return sites[origin].drops.total(), waited(origin)[0]

    def waited(origin: str) -> tuple[float, int]:
        site = sites[origin]
        return site.delay * site.paced_requests + site.refusals, site.drops.total()

    with_requests = (origin for origin in left if left[origin].queued)
    most_left = heapq.nlargest(SITES_SHOWN // 4, with_requests, key=lambda o: left[o].queued)
    slowest = [o for o in heapq.nlargest(SITES_SHOWN // 2, sites, key=waited) if waited(o)[0]]
    most_drops = heapq.nlargest(SITES_SHOWN, sites, key=drops)
    chosen = list(dict.fromkeys(most_left + slowest + most_drops))[:SITES_SHOWN]
    return sorted(chosen, key=drops, reverse=True)


def _row(origin: str, site: SiteRecord, left: Left | None) -> str:
    requests = f"<small>requests: {site.requests:,}</small>"
    delay = (f"{site.delay:g} s" if site.paced_requests else "not paced") + requests
    if site.refusals:
        learned = f"learned {site.learned_delay:.3g} s<small>refusals: {site.refusals:,}</small>"
        learned += f"<small>{_text(site.refused_with)}</small>"
        delay = delay + learned if site.paced_requests else learned + requests
    top = site.drops.most_common(CAUSES_SHOWN)
    if rest := site.drops.total() - sum(count for _, count in top):
        top.append(("the rest", rest))
    drops = "".join(f"<li><b>{count:,}</b>{_text(cause)}" for cause, count in top)
    name = f"{_text(origin)}<small>robots.txt: {_text(site.answer)}</small>"
    if left:
        name += f"<small>at the end: {_text(left.state)}, {left.queued:,} left</small>"
    return f"<tr><td>{name}<td>{delay}<td>{_chart(site)}<td><ul>{drops}</ul>"


def _chart(site: SiteRecord) -> str:
    if not site.gaps:
        return ""
    # The delay is at half height, and a gap of more than twice that is cut off.
    heights = (round(min(max(20 * gap / site.delay, 0), 40)) for gap in site.gaps)
    bars = "".join(f"M{8 * index + 4} 40v-{height}" for index, height in enumerate(heights))
    caption = f"shortest {site.shortest_gap:.3f} s"
    return (
        f'<svg width="{8 * GAPS_SHOWN}" height="40" role="img" aria-label="{caption}">'
        f'<path class="kept" d="{bars}"/><path class="asked" d="M0 20h{8 * GAPS_SHOWN}"/></svg>'
        f"<small>{caption}</small>"
    )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(_text, list(dict.fromkeys(filter(None, names)))[:RUNS_SHOWN]))


def _date(time: str) -> str:
    return _text(time[:19].replace("T", " "))


def _text(text: str) -> str:
    return escape(printable(text, 160))
