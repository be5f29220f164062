"""robots-plus check"""

import json
import re
import sys
import unicodedata
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import Any

from tqdm import tqdm

from ..client import DEFAULT_USER_AGENT, RobotsClient
from ..client.decisions import Decision, explain
from ..directives.tdmrep import TdmRep
from ..politeness.outages import Outage
from ..politeness.rules import Rules
from ..robotstxt.text import decode, printable
from ..settings import Config
from ..urls import Site, require_site, site_of, without_password
from .lines import lines_of, opened
from .sources import read_file
from .terminal import CommandError, coloured, complain
from .url_lists import Listed, cleaned, read_list

SITES_AT_ONCE = 16
LINES_AHEAD = 20_000  # in which further sites are looked for

_LIST_NAME = re.compile(r"\.(?:txt|csv|tsv|jsonl?|jl)$", re.IGNORECASE)

Decide = Callable[[str, str], Decision]


def run(options: Namespace) -> int:
    agents = list(dict.fromkeys(options.agent or [DEFAULT_USER_AGENT]))
    config = Config.from_settings({"ROBOTS_PLUS_PURPOSES": ",".join(options.purpose or ())})
    if options.file == "-" and not options.urls:
        raise CommandError("standard input cannot hold both the robots.txt and the URLs")
    urls = typed_urls(options.urls, options.column)
    if options.file is None:
        with RobotsClient(agents[0], purposes=config.purposes) as client:
            return check_sites(urls, agents, client, options.json)
    rules = read_file(options.file, must_have_rules=True)
    rules.tdmrep = TdmRep()  # Nothing is fetched.

    def decide(url: str, agent: str) -> Decision:
        if not (url.startswith("/") or site_of(url)):
            shown = without_password(url)
            raise ValueError(f"not a valid URL, or a path starting with /: {shown!r}")
        return explain(url, agent, rules, config)._replace(status=None)

    return _report(urls, agents, decide, config, options.json)


def typed_urls(arguments: Sequence[str], column: str | None = None) -> Iterator[Listed]:
    """An argument is a URL, a saved list or `-`."""
    for typed in arguments or (() if sys.stdin.isatty() else ["-"]):
        if typed == "-" or (_LIST_NAME.search(typed) and Path(typed).is_file()):
            with opened(typed) as file:
                yield from read_list(partial(lines_of, file, typed), column)
        elif url := cleaned(decode(typed.encode(errors="surrogateescape"))[0]):  # in any locale
            yield Listed(url)


def check_sites(
    urls: Iterable[Listed], agents: list[str], client: RobotsClient, as_json: bool
) -> int:
    pool = ThreadPoolExecutor(SITES_AT_ONCE)
    found: dict[Site, Future[Rules | Outage]] = {}

    def looking_ahead() -> Iterator[Listed]:
        ahead: deque[Listed] = deque()
        for listed in urls:
            for site in filter(None, map(site_of, (listed.url, listed.shorter or ""))):
                if site not in found and not client.config.ignores(site):
                    found[site] = pool.submit(client.rules, site, client.user_agent)
            ahead.append(listed)
            if len(ahead) > LINES_AHEAD:
                yield ahead.popleft()
        yield from ahead

    def decide(url: str, agent: str) -> Decision:
        rules = found.get(require_site(url))
        return explain(url, agent, rules.result() if rules else None, client.config)

    try:
        return _report(looking_ahead(), agents, decide, client.config, as_json)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _report(
    urls: Iterable[Listed], agents: list[str], decide: Decide, config: Config, as_json: bool
) -> int:
    status, count, is_shown = 0, 0, sys.stderr.isatty()
    write: Callable[..., None] = tqdm.write if is_shown and sys.stdout.isatty() else print
    for count, listed in enumerate(tqdm(urls, unit=" URLs", leave=False, disable=not is_shown), 1):
        entries: list[dict[str, Any]]
        if count == 1 and len(agents) > 1 and not as_json:
            write(coloured("  ".join([*map(_cell, agents, agents), "URL"]), "bold"))
        try:
            decisions = [_decide(listed, agent, decide) for agent in agents]
        except ValueError as error:
            status, message = 2, f"line {listed.line}: {error}" if listed.line else str(error)
            entries = [{"url": without_password(listed.url), "allowed": False, "error": message}]
            with tqdm.external_write_mode(sys.stderr):
                complain(message)
        else:
            status = max(status, int(not all(decisions)))
            entries = _as_entries(decisions, agents) if as_json else []
            if not as_json:
                write(_as_row(decisions, agents) if agents[1:] else _as_text(decisions[0], config))
        if as_json:
            listing = ",\n".join(indent(json.dumps(entry, indent=2), "  ") for entry in entries)
            print("[" if count == 1 else ",", listing, sep="\n", end="")
    if not count:
        raise CommandError("give at least one URL, as an argument or on standard input")
    if as_json:
        print("\n]")
    return status


def _decide(listed: Listed, agent: str, decide: Decide) -> Decision:
    if listed.problem:
        raise ValueError(listed.problem)
    decision = decide(listed.url, agent)
    if listed.shorter and decide(listed.shorter, agent).allowed != decision.allowed:
        raise ValueError(
            f"its URL may be the whole line or only {without_password(listed.shorter)!r}, and one "
            "of those is allowed. Quote the URL, or give --column"
        )
    # macOS saves an accent as a character of its own, and sites mostly spell it as one.
    if decision.allowed and (composed := unicodedata.normalize("NFC", listed.url)) != listed.url:
        return decide(composed, agent)
    return decision


def _as_entries(decisions: list[Decision], agents: list[str]) -> list[dict[str, Any]]:
    return [
        {**decision._asdict(), "preferences": [one._asdict() for one in decision.preferences]}
        | {"agent": agent}
        for decision, agent in zip(decisions, agents, strict=True)
    ]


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


def _as_text(decision: Decision, config: Config) -> str:
    verdict = _verdict(decision, decision.reason or "allowed")
    text = f"{verdict} {printable(decision.url, 2000)}: {decision.detail}"
    if decision.delay:
        text += f"\n  delay: {decision.delay:g} s"
        if not config.obey_crawl_delay:
            text += ", ignored since ROBOTS_PLUS_OBEY_CRAWL_DELAY is off"
        elif decision.delay > config.max_delay:
            text += ", above ROBOTS_PLUS_MAX_DELAY: a crawl does not stay open for it"
    return text + "".join(f"\n  usage: {preference}" for preference in decision.preferences)
