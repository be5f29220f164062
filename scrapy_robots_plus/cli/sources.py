"""From what the user typed to a URL, or to a robots.txt."""

import re
import sys
import time
from contextlib import nullcontext
from pathlib import Path

from ..client import DEFAULT_USER_AGENT, RobotsClient
from ..core.rules.fetching import FetchedFile
from ..core.rules.outages import Outage
from ..core.rules.rules import Rules
from ..robotstxt.html import is_html, plain_text
from ..robotstxt.lines import RECORDS, RULES, read
from ..robotstxt.paths import path_of
from ..robotstxt.text import as_lines, decode
from ..settings import Config
from ..urls import Site, http_site_of, is_private, require_site, without_password
from .lines import is_a_file, refuse_if_not_text, wide_encoding
from .terminal import CommandError, complain

_BARE_HOST = re.compile(
    r"(?:localhost|\[[\w:]+\]|[\w-]+(?:\.[\w-]+)+\.?|[\w-]+(?=:\d))(?:[:/?#]|$)"
)
_BARE_LOGIN = re.compile(r"(?!mailto:)[^\s/:@]+:(?!\d+/)\S*@")
_FILE_NAME = re.compile(
    r"robots\.\w+$|[^/]*\.(?:txt|html?|php|aspx?|jsp|xml|json|pdf)(?:\?|$)", re.I
)


_CONTENT = re.compile(r"^[^\S\n]*[^\s#]", re.MULTILINE)


def full_url(typed: str) -> str:
    """A bare host is taken to speak HTTPS, unless it is on this machine or a private network."""
    bare = without_password(typed) if "://" not in typed and _BARE_LOGIN.match(typed) else typed
    starts_with_a_host = _BARE_HOST.match(bare) and not _FILE_NAME.match(bare)
    if not (starts_with_a_host and (site := http_site_of(f"http://{bare}"))):
        return bare
    is_login_valid = http_site_of(f"http://{typed}") == site
    return f"{'http' if is_private(site.host) else 'https'}://{typed if is_login_valid else bare}"


def typed_site(typed: str) -> Site:
    """Read a site whose scheme may be left out, since the command goes by host and port."""
    return require_site(typed if "://" in typed else f"http://{typed}")


def read_file(path: str, must_have_rules: bool = False) -> Rules:
    limit = Config.max_size
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
            body = file.read(limit + 1)
    except OSError as error:
        raise CommandError(f"cannot read {without_password(path)}: {error.strerror}") from None
    refuse_if_not_text(body, path)
    rules = Rules(FetchedFile(path, 200, time.time(), body, wide_encoding(body), len(body) > limit))
    if must_have_rules:
        text = as_lines(decode(body, rules.file.charset)[0])
        fields = [line.field for line in read(plain_text(text))]
        is_understood = len(fields) == len(_CONTENT.findall(text)) and not is_html(text)
        if not is_understood and {*RULES, *RECORDS}.isdisjoint(fields):
            kind = "a web page" if is_html(text) else "some other text"
            raise CommandError(f"{path} is {kind}, in which there is no robots.txt rule")
        if not text.strip():
            complain(f"{path} is empty, so it allows everything")
    if rules.file.truncated:
        complain(f"only the first {limit:,} bytes of {path} are read, as in a crawl")
    return rules


def read_source(typed: str, agent: str | None = None, must_have_rules: bool = False) -> Rules:
    """A file's rules or a site's. `file.url` says which."""
    url = full_url(typed)
    if "://" not in url or is_a_file(typed):
        return read_file(typed, must_have_rules)
    site = require_site(url)
    if path_of(url) not in ("/", "/robots.txt"):
        complain(f"reading {site.robots_url}; for a file at another address, download it first")
    with RobotsClient() as client:
        rules = client.rules(url, agent or DEFAULT_USER_AGENT)
    if isinstance(rules, Outage):
        raise CommandError(rules.describe(site))
    assert rules  # Only terms could exclude the site, and this client has none.
    return rules
