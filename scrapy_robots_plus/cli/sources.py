"""From what the user typed to a URL, or to a robots.txt."""

import re
import sys
import time
from contextlib import nullcontext
from pathlib import Path

from ..client import DEFAULT_USER_AGENT, RobotsClient
from ..politeness.fetching import FetchedFile
from ..politeness.outages import Outage
from ..politeness.rules import Rules
from ..robotstxt.paths import path_of
from ..settings import Config
from ..urls import is_private, require_site, site_of
from .terminal import CommandError, complain

_BARE_HOST = re.compile(
    r"(?:localhost|\[[\w:]+\]|[\w-]+(?:\.[\w-]+)+\.?|[\w-]+(?=:\d))(?:[:/?#]|$)"
)
_FILE_NAME = re.compile(
    r"robots\.\w+$|[^/]*\.(?:txt|html?|php|aspx?|jsp|xml|json|pdf)(?:\?|$)", re.I
)


def full_url(typed: str) -> str:
    """A bare host is taken to speak HTTPS, unless it is on this machine or a private network."""
    if (
        _BARE_HOST.match(typed)
        and not _FILE_NAME.match(typed)
        and (site := site_of(f"http://{typed}"))
    ):
        return f"{'http' if is_private(site.host) else 'https'}://{typed}"
    return typed


def read_file(path: str) -> Rules:
    limit = Config.max_size
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
            body = file.read(limit + 1)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    return Rules(FetchedFile(path, 200, time.time(), body, truncated=len(body) > limit))


def read_source(typed: str, agent: str | None = None) -> Rules:
    """A file's rules or a site's. `file.url` says which."""
    url = full_url(typed)
    if "://" not in url or Path(typed).is_file():
        return read_file(typed)
    site = require_site(url)
    if path_of(url) not in ("/", "/robots.txt"):
        complain(f"reading {site.robots_url}; for a file at another address, download it first")
    with RobotsClient() as client:
        rules = client.rules(site, agent or DEFAULT_USER_AGENT)
    if isinstance(rules, Outage):
        raise CommandError(rules.describe(site))
    return rules
