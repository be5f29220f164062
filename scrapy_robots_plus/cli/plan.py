"""robots-plus plan"""

import re
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

import requests
from w3lib.url import canonicalize_url

from ..client import DEFAULT_USER_AGENT, RobotsClient
from ..client.core import Core
from ..client.decisions import ANY_SITE
from ..robotstxt.text import printable
from ..settings import Config
from ..urls import http_site_of, require_site, without_www
from .check import Decide, by_file, by_sites, decide_line, notes_on_limits, settings_of
from .site_sitemaps import Sources
from .terminal import CommandError, coloured, complain, duration, print_json
from .url_lists import Listed

SITES_SHOWN, RULES_SHOWN = 50, 10
PATHS = "(paths)"  # This stands for the site of bare paths, which a list may have under --file.
# Most URLs need no respelling, which would take longer than their check.
_CANONICAL = re.compile(r"https?://[a-z\d.-]+(?::\d{4,})?/[\w/.-]*(?:\?\w+=[\w.-]*)?", re.ASCII)


@dataclass
class Plan:
    site: str
    agent: str
    urls: int = 0
    allowed: int = 0
    denied: Counter[str] = field(default_factory=Counter)
    delay: float = 0
    limits: list[str] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        """The first request need not wait."""
        return max(self.allowed - 1, 0) * self.delay


def run(options: Namespace) -> int:
    agents, files = list(dict.fromkeys(options.agent or [DEFAULT_USER_AGENT])), options.file or []
    typed = options.sources or ([] if sys.stdin.isatty() else ["-"])
    if files[1:]:
        raise CommandError("give --file once. `robots-plus check` compares two files")
    if [*files, *typed].count("-") > 1:
        raise CommandError("standard input cannot hold both the robots.txt and the URLs")
    with (
        RobotsClient(agents[0], settings=settings_of(options)) as client,
        requests.Session() as session,
    ):
        client.core.leave_budgets_alone()
        sources, config = Sources(client, session, options.column), client.config
        listed = (one for source in typed for one in sources.urls_of(source))
        with (
            nullcontext((listed, by_file(files[0], config)))
            if files
            else by_sites(listed, client) as (urls, decide)
        ):
            plans, has_left_out = _plans(urls, agents, decide, client.core)
    if closed := {printable(plan.site) for plan in plans if plan.denied["delay_too_long"]}:
        complain(f"rules are not read outside a site's hours, as at {min(closed)}")
    if down := {printable(plan.site) for plan in plans if plan.denied["unreachable"]}:
        complain(f"the rules of {min(down)} cannot be read now. `robots-plus check` says why")
    is_complete = not (sources.is_partial or has_left_out or closed or down)
    if not (plans or sources.has_unread):
        complain("no URL was found. Give a site, a sitemap or a list")
    if options.json:
        print_json(
            [vars(plan) | {"seconds": plan.seconds, "complete": is_complete} for plan in plans]
        )
    elif plans:
        for agent in agents:
            heading = [coloured(printable(agent), "bold")] if agents[1:] else []
            print(
                *heading, *_as_text([one for one in plans if one.agent == agent], config), sep="\n"
            )
        if not is_complete:
            print("Not all could be read, so the real figures may be higher.")
    return 2 if sources.has_unread or not typed else 0


def _plans(
    urls: Iterable[Listed], agents: list[str], decide: Decide, core: Core
) -> tuple[list[Plan], bool]:
    """The plans, and whether any entry had to be left out."""
    plans: dict[tuple[str, str], Plan] = {}
    seen: set[int] = set()  # A crawl asks for each URL once. Hashes keep a million of them small.
    # The allowed pages of each host and agent, for max_pages.
    by_host: Counter[tuple[str, str]] = Counter()
    pauses: dict[str, str | None] = {}  # The note on each site's pause, once a URL has met one.
    bad_lines, first_problem, config = 0, "", core.config
    for listed in urls:
        if (key := hash(_as_filtered(listed.url))) in seen:
            continue
        try:
            decisions = [decide_line(listed, agent, decide) for agent in agents]
        except ValueError as error:
            bad_lines += 1
            first_problem = first_problem or f"line {listed.line}: {error}"
            continue
        seen.add(key)
        origin = site.origin if (site := http_site_of(listed.url)) else PATHS
        host = without_www(site.host) if site else PATHS
        if site and any(decisions) and not pauses.get(origin):
            pauses[origin] = core.note_on_pause(site, listed.url)
        most = config.terms_of(site or ANY_SITE).max_pages
        for agent, decision in zip(agents, decisions, strict=True):
            if (plan := plans.get((origin, agent))) is None:
                plan = plans[origin, agent] = Plan(origin, agent)
            plan.urls, plan.delay = plan.urls + 1, max(plan.delay, decision.delay or 0)
            if plan.urls == 1 or (decision.visit_time and not plan.allowed):
                plan.limits = list(notes_on_limits(decision, config))
            if decision.allowed and most is not None and by_host[host, agent] >= most:
                plan.denied["budget"] += 1
            elif decision.allowed:
                plan.allowed += 1
                by_host[host, agent] += 1
            else:
                plan.denied[decision.rule or str(decision.reason)] += 1
    for plan in plans.values():
        if pause := pauses.get(plan.site):
            plan.limits.append(pause)
    if bad_lines:
        complain(f"entries that are left out: {bad_lines:,}. The first is on {first_problem}")
    return sorted(plans.values(), key=lambda plan: (-plan.seconds, -plan.urls)), bad_lines > 0


def _as_filtered(url: str) -> str:
    """The spelling by which Scrapy's duplicate filter knows a URL."""
    with suppress(ValueError):  # Such an entry is reported when it is checked.
        return url if _CANONICAL.fullmatch(url) and "/." not in url else canonicalize_url(url)
    return url


def _as_text(plans: list[Plan], config: Config) -> list[str]:
    rows = [("Site", "URLs", "Allowed", "Delay", "At least")]
    for plan in plans[:SITES_SHOWN]:
        pace = (f"{plan.delay:g} s", duration(plan.seconds)) if plan.delay else ("none", "")
        rows.append((printable(plan.site, 80), f"{plan.urls:,}", f"{plan.allowed:,}", *pace))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([site.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for site, *rest in rows
    ]
    lines[0] = coloured(lines[0], "bold")
    if plans[SITES_SHOWN:]:
        lines.append(f"and {len(plans) - SITES_SHOWN:,} more sites, which --json lists")
    if notes := [f"{printable(one.site, 80)}  {note}" for one in plans for note in one.limits]:
        lines += ["", coloured("Limits", "bold"), *notes[:SITES_SHOWN]]
    drops = Counter({(plan.site, rule): n for plan in plans for rule, n in plan.denied.items()})
    if drops:
        lines += ["", coloured("Left out", "bold")]
    for (site, rule), count in drops.most_common(RULES_SHOWN):
        lines.append(f"{count:>9,}  {printable(rule, 120)}  {printable(site, 80)}")
    return [*lines, "", _total(plans, config)]


def _total(plans: list[Plan], config: Config) -> str:
    """The closing lines: how many URLs are allowed, and how long the crawl takes.

    Hosts are crawled side by side, and the origins of one host take turns.
    """
    by_host: dict[str, float] = {}
    for plan in plans:
        host = PATHS if plan.site == PATHS else config.pace_name(require_site(plan.site))
        by_host[host] = (
            by_host[host] + plan.allowed * plan.delay if host in by_host else plan.seconds
        )
    allowed, urls = sum(plan.allowed for plan in plans), sum(plan.urls for plan in plans)
    total = f"{allowed:,} of {urls:,} URLs are allowed. "
    if not (seconds := max(by_host.values())):
        caveat = ", but see its limits" if any(plan.limits for plan in plans) else ""
        return total + f"No delay holds the crawl back{caveat}."
    total += f"The crawl takes at least {duration(seconds)}, plus the time that answers take."
    if any(plan.delay > config.max_delay and plan.allowed > 1 for plan in plans):
        total += "\nTo keep a crawl open for so long a delay, raise ROBOTS_PLUS_MAX_DELAY."
    return total
