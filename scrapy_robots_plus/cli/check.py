"""robots-plus check"""

import json
import sys
import time
import unicodedata
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from textwrap import indent
from typing import Any

from tqdm import tqdm
from w3lib.url import safe_url_string

from ..client import DEFAULT_USER_AGENT, RobotsClient
from ..client.decisions import ANY_SITE, Decision, explain
from ..core.rules.outages import Outage
from ..core.rules.rules import ExtraFile, Rules
from ..features.budgets.hours import SITES_OWN
from ..robotstxt.text import printable, refuse_if_undecoded
from ..settings import Config
from ..urls import Site, http_site_of, require_site, without_password
from .arguments import typed_urls
from .sources import read_file
from .terminal import CommandError, coloured, complain, duration, print_json
from .url_lists import Listed

SITES_AT_ONCE = 16
SCREENFUL = 20  # Among more URLs than this, a refused one is easy to miss.
LINES_AHEAD = 20_000  # The list is read this many lines ahead, to fetch other sites' rules early.

_NO_URLS = "give at least one URL, as an argument, or in a line or a column of a list"

Decide = Callable[[str, str], Decision]


def run(options: Namespace) -> int:
    agents = list(dict.fromkeys(options.agent or [DEFAULT_USER_AGENT]))
    settings = settings_of(options)
    files = options.file or []
    if len(files) > 2:
        raise CommandError("give --file once, or twice to compare an old file with a new one")
    if files.count("-") + ("-" in (options.urls or ["-"])) > 1:
        raise CommandError("standard input cannot hold both the robots.txt and the URLs")
    urls = typed_urls(options.urls, options.column)
    if not files:
        with RobotsClient(agents[0], settings=settings) as client:
            return check_sites(urls, agents, client, options.json)
    config = Config.from_settings(settings)
    deciders = [by_file(name, config) for name in files]
    if len(deciders) == 2:
        return _compare(urls, agents, deciders, options.json)
    return _report(urls, agents, deciders[0], config, options.json)


def settings_of(options: Namespace) -> dict[str, Any]:
    return {
        "ROBOTS_PLUS_PURPOSES": ",".join(options.purpose or ()),
        "ROBOTS_PLUS_ALSO_OBEY": ",".join(options.also_obey or ()),
        "ROBOTS_PLUS_SITES": options.sites,
    }


def by_file(name: str, config: Config) -> Decide:
    rules = Rules.under(config, read_file(name, must_have_rules=True).file)
    rules.extra_file = ExtraFile()  # With --file, no tdmrep.json is fetched either.

    def decide(url: str, agent: str) -> Decision:
        if not (url.startswith("/") or http_site_of(url)):
            shown = without_password(url)
            raise ValueError(f"not a valid URL, or a path starting with /: {shown!r}")
        return explain(url, agent, rules, config)._replace(status=None)

    return decide


def _compare(urls: Iterable[Listed], agents: list[str], files: list[Decide], as_json: bool) -> int:
    """Prints the URLs whose verdict differs. As with diff, 1 means that some do."""
    differences, has_urls = [], False
    for listed, agent in ((listed, agent) for listed in urls for agent in agents):
        has_urls = True
        try:
            old, new = (decide_line(listed, agent, decide) for decide in files)
        except ValueError as error:
            raise CommandError(f"line {listed.line}: {error}" if listed.line else error) from None
        if old.allowed != new.allowed:
            differences.append({"old": _as_entry(old, agent), "new": _as_entry(new, agent)})
            if not as_json:
                change = f"{old.reason or 'allowed'} -> {_verdict(new, new.reason or 'allowed')}"
                named = f" for {printable(agent)}" if agents[1:] else ""
                print(f"{change} {printable(new.url, 2000)}{named}: {new.detail}")
    if not has_urls:
        raise CommandError(_NO_URLS)
    if as_json:
        print_json(differences)
    return int(bool(differences))


def check_sites(
    urls: Iterable[Listed], agents: list[str], client: RobotsClient, as_json: bool
) -> int:
    with by_sites(urls, client) as (urls, decide):
        return _report(urls, agents, decide, client.config, as_json)


@contextmanager
def by_sites(
    urls: Iterable[Listed], client: RobotsClient
) -> Iterator[tuple[Iterable[Listed], Decide]]:
    """The same URLs, whose sites' rules are fetched ahead as they are read, and their verdicts."""
    pool = ThreadPoolExecutor(SITES_AT_ONCE)
    found: dict[Site, Future[Rules | Outage | None]] = {}

    def looking_ahead() -> Iterator[Listed]:
        ahead: deque[Listed] = deque()
        for listed in urls:
            for url in listed.url, listed.shorter or "":
                site = http_site_of(url)
                if site and site not in found and not client.config.ignores(site):
                    found[site] = pool.submit(client.rules, url, client.user_agent)
            ahead.append(listed)
            if len(ahead) > LINES_AHEAD:
                yield ahead.popleft()
        yield from ahead

    def decide(url: str, agent: str) -> Decision:
        rules = found[site].result() if (site := require_site(url)) in found else None
        decision = explain(url, agent, rules, client.config)
        file = rules.file if isinstance(rules, Rules) and not rules.is_done_without else None
        if file and file.fetched_at < client.core.sharing.began_on:
            age = duration(time.time() - file.fetched_at)
            note = f"That is from a stored copy of robots.txt, whose age is {age}"
            decision = decision._replace(detail=f"{decision.detail}. {note}")
        return client.core.with_wait(decision, site)

    try:
        yield looking_ahead(), decide
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _report(
    urls: Iterable[Listed], agents: list[str], decide: Decide, config: Config, as_json: bool
) -> int:
    status, count, allowed, is_shown = 0, 0, 0, sys.stderr.isatty()
    write: Callable[..., None] = tqdm.write if is_shown and sys.stdout.isatty() else print
    urls = _closing_array(urls) if as_json else urls
    for count, listed in enumerate(tqdm(urls, unit=" URLs", leave=False, disable=not is_shown), 1):
        entries: list[dict[str, Any]]
        if count == 1 and len(agents) > 1 and not as_json:
            write(coloured("  ".join([*map(_cell, agents, agents), "URL"]), "bold"))
        try:
            decisions = [decide_line(listed, agent, decide) for agent in agents]
        except ValueError as error:
            status, message = 2, f"line {listed.line}: {error}" if listed.line else str(error)
            entries = [{"url": without_password(listed.url), "allowed": False, "error": message}]
            complain(message)
        else:
            status, allowed = max(status, int(not all(decisions))), allowed + all(decisions)
            entries = list(map(_as_entry, decisions, agents)) if as_json else []
            if not as_json:
                write(_as_row(decisions, agents) if agents[1:] else _as_text(decisions[0], config))
        if as_json:
            listing = ",\n".join(indent(json.dumps(entry, indent=2), "  ") for entry in entries)
            print("[" if count == 1 else ",", listing, sep="\n", end="")
    if not count:
        raise CommandError(_NO_URLS)
    if status == 1 and count > SCREENFUL and not as_json:
        complain(f"{count - allowed:,} of {count:,} URLs are not allowed")
    return status


def _closing_array(urls: Iterable[Listed]) -> Iterator[Listed]:
    """End the JSON array after the last URL, even if that is because a list cannot be read."""
    listed = None
    try:
        for listed in urls:
            yield listed
    finally:
        if listed:
            with suppress(OSError):  # The output may be what has failed.
                print("\n]")


def decide_line(listed: Listed, agent: str, decide: Decide) -> Decision:
    if listed.problem:
        raise ValueError(listed.problem)
    refuse_if_undecoded(listed.url)
    decision = decide(listed.url, agent)
    if listed.shorter and decide(listed.shorter, agent).allowed != decision.allowed:
        raise ValueError(
            f"its URL may be the whole line or only {without_password(listed.shorter)!r}, and one "
            "of those is allowed. Quote the URL, or give --column"
        )
    # macOS saves an accent as a character of its own, and sites mostly spell it as one.
    respelled = unicodedata.normalize("NFC", listed.url)
    if "\\" in respelled or "\t" in respelled:  # Scrapy changes or drops these.
        respelled = safe_url_string(respelled)
    return decide(respelled, agent) if decision.allowed and respelled != listed.url else decision


def _as_entry(decision: Decision, agent: str) -> dict[str, Any]:
    preferences = [one._asdict() for one in decision.preferences]
    return {**decision._asdict(), "preferences": preferences, "agent": agent}


def _cell(text: str, agent: str) -> str:
    return printable(text, 30).ljust(max(len(printable(agent, 30)), len("unreachable")))


def _verdict(decision: Decision, shown: str) -> str:
    return coloured(shown, "green" if decision.allowed else "red")


def _as_row(decisions: list[Decision], agents: list[str]) -> str:
    cells = (
        _verdict(decision, _cell(decision.reason or "allowed", agent))
        for decision, agent in zip(decisions, agents, strict=True)
    )
    return "  ".join([*cells, printable(decisions[0].url, 2000)])


def notes_on_limits(decision: Decision, config: Config) -> Iterator[str]:
    """The site's own hours, and the hours and the budget in its terms."""
    terms = config.terms_of(http_site_of(decision.url) or ANY_SITE)
    if decision.visit_time:
        advice = "" if terms.hours else f'. Crawls keep to it only with hours = "{SITES_OWN}"'
        yield f"Visit-time: {decision.visit_time}{advice}"
    for name, value in terms.stated().items():
        if name in ("max_pages", "max_bytes", "hours"):
            yield f"{name}: {printable(str(value))}"


def _as_text(decision: Decision, config: Config) -> str:
    verdict = _verdict(decision, decision.reason or "allowed")
    text = f"{verdict} {printable(decision.url, 2000)}: {decision.detail}"
    if decision.delay:
        text += f"\n  delay: {decision.delay:g} s"
        if not config.obey_crawl_delay:
            text += ", ignored since ROBOTS_PLUS_OBEY_CRAWL_DELAY is off"
        elif decision.delay > config.max_delay:
            text += ", above ROBOTS_PLUS_MAX_DELAY: a crawl does not stay open for it"
    return (
        text
        + "".join(f"\n  {note}" for note in notes_on_limits(decision, config))
        + "".join(f"\n  usage: {preference}" for preference in decision.preferences)
    )
