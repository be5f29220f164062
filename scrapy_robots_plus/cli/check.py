"""robots-plus check"""

import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tqdm import tqdm

from ..client import DEFAULT_USER_AGENT, RobotsClient
from ..client.decisions import Decision, explain
from ..robotstxt.text import as_lines, decode, printable
from ..settings import Config
from ..urls import Site, require_site, site_of, without_credentials
from .sources import full_url, read_file
from .terminal import CommandError, coloured, complain, print_json

SITES_AT_ONCE = 16


def run(options: Namespace) -> int:
    agent = options.agent or DEFAULT_USER_AGENT
    if options.file is None:
        with RobotsClient(agent) as client:
            return check_sites(typed_urls(options.urls), agent, client, options.json)
    rules, config = read_file(options.file), Config()

    def decision_for(url: str) -> Decision:
        if not (url.startswith("/") or site_of(url)):
            raise ValueError(
                f"not a valid URL, or a path starting with /: {without_credentials(url)!r}"
            )
        return explain(url, agent, rules, config)._replace(status=None)

    return _report(typed_urls(options.urls), decision_for, config, options.json)


def typed_urls(arguments: Sequence[str]) -> list[str]:
    if list(arguments) == ["-"] or not (arguments or sys.stdin.isatty()):
        lines = as_lines(decode(sys.stdin.buffer.read())[0]).split("\n")
        arguments = [line for line in lines if not line.lstrip().startswith("#")]
    else:  # an ASCII locale leaves them undecoded
        arguments = [decode(typed.encode(errors="surrogateescape"))[0] for typed in arguments]
    # Spreadsheets quote cells, and lists that were joined have BOMs inside.
    stripped = (argument.lstrip("\ufeff").strip().strip('"') for argument in arguments)
    if urls := [full_url(url) for url in stripped if url]:
        return urls
    raise CommandError("give at least one URL, as an argument or on standard input")


def check_sites(urls: list[str], agent: str, client: RobotsClient, as_json: bool) -> int:
    by_site: dict[Site, list[str]] = {}
    for url in urls:
        if site := site_of(url):
            by_site.setdefault(site, []).append(url)

    def decide_site(site: Site) -> dict[str, Decision]:
        rules = None if client.config.ignores(site) else client.rules(site, client.user_agent)
        return {url: explain(url, agent, rules, client.config) for url in by_site[site]}

    pool = ThreadPoolExecutor(SITES_AT_ONCE)
    try:
        decided = {site: pool.submit(decide_site, site) for site in by_site}
        return _report(
            urls, lambda url: decided[require_site(url)].result()[url], client.config, as_json
        )
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _report(
    urls: list[str], decision_for: Callable[[str], Decision], config: Config, as_json: bool
) -> int:
    status = 0
    entries: list[dict[str, Any]] = []
    hidden = len(urls) == 1 or not sys.stderr.isatty()
    for url in tqdm(urls, unit="URL", leave=False, disable=hidden):
        try:
            decision = decision_for(url)
        except ValueError as error:
            status = 2
            entries.append({"url": without_credentials(url), "allowed": False, "error": str(error)})
            with tqdm.external_write_mode(sys.stderr):
                complain(str(error))
            continue
        status = max(status, int(not decision.allowed))
        if as_json:
            preferences = [preference._asdict() for preference in decision.preferences]
            entries.append({**decision._asdict(), "preferences": preferences})
        else:
            tqdm.write(_as_text(decision, config))
    if as_json:
        print_json(entries)
    return status


def _as_text(decision: Decision, config: Config) -> str:
    verdict = coloured(decision.reason or "allowed", "green" if decision.allowed else "red")
    text = f"{verdict} {printable(decision.url, 2000)}: {decision.detail}"
    if decision.delay:
        text += f"\n  delay: {decision.delay:g} s"
        if not config.obey_crawl_delay:
            text += ", ignored since ROBOTS_PLUS_OBEY_CRAWL_DELAY is off"
        elif decision.delay > config.max_delay:
            text += ", above ROBOTS_PLUS_MAX_DELAY: a crawl does not stay open for it"
    return text + "".join(f"\n  usage: {preference}" for preference in decision.preferences)
