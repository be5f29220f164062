"""One spelling for the paths in URLs and in rules (RFC 9309 section 2.2.2).

Visible ASCII stands for itself, except that `%25` and `%2F` stay escaped. Everything else is
escaped as UTF-8, in upper case.
"""

import re
from urllib.parse import quote

_PATH = re.compile(r"(?:(?:[A-Za-z][A-Za-z0-9+.-]*:)?//[^/?#]*)?([^#]*)")
# Most URLs are already in that spelling, and one match then does all the work.
PLAIN_URL = re.compile(r'https?://[^/?#]*(/[!"$&-~]*)').fullmatch

_RESPELT = re.compile(r"%[0-9A-Fa-f]{2}|%|[^!-~]+")
_STANDS_FOR_ITSELF = frozenset(range(ord("!"), ord("~") + 1)) - frozenset(b"%/")


def path_of(url: str) -> str:
    """The path and query of `url`, as rules see them."""
    path = normalise(_PATH.findall(url)[0])
    return path if path.startswith("/") else f"/{path}"


def normalise(text: str) -> str:
    return _RESPELT.sub(_respell, text)


def with_query_slashes(path: str) -> str:
    """`path` with `%2F` read as a slash after the first question mark (RFC 9309 figure 4)."""
    before, mark, query = path.partition("?")
    return before + mark + query.replace("%2F", "/")


def _respell(match: re.Match[str]) -> str:
    found = match[0]
    if found == "%" or not found.startswith("%"):
        return quote(found, errors="surrogatepass")
    octet = int(found[1:], 16)
    return chr(octet) if octet in _STANDS_FOR_ITSELF else found.upper()
