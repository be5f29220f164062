"""One spelling for the paths in URLs and in rules (RFC 9309 section 2.2.2).

Visible ASCII stands for itself, but for `%`, `*` and `$`, which mean something in a rule, and
`%2F`, which is not a slash. Those and all other characters are escaped as UTF-8, in upper case.
"""

import re
from collections.abc import Iterable
from urllib.parse import urljoin

PLAIN_IN_RULES = r'[!"&-~]'
# Most URLs need no respelling, and one match then does all the work.
PLAIN_URL = re.compile(r'https?://[^/?#]*(/[!"&-)+-~]*)').fullmatch

NON_ASCII_ESCAPES = re.compile(r"(?:%[89A-F][0-9A-F])+")

_PATH = re.compile(r"(?:(?:[A-Za-z][A-Za-z0-9+.-]*:)?//[^/?#]*)?([^#]*)")
_IN_URLS = re.compile(r"%[0-9A-Fa-f]{2}|[%$*]|[^!-~]+")
# A percent sign that ends a literal part is the start of any escape, as in `/*%`.
_IN_RULES = re.compile(r"%[0-9A-Fa-f]{2}|%(?!\*|\Z)|\$(?!\Z)|[^!-~]+")
_is_plain_rule = re.compile(rf"{PLAIN_IN_RULES}*\$?").fullmatch
_STANDS_FOR_ITSELF = frozenset(range(ord("!"), ord("~") + 1)) - frozenset(b"%/*$")


def path_of(url: str) -> str:
    """The path and query of `url`, as rules see them."""
    path = _IN_URLS.sub(_respell, _PATH.findall(url)[0])
    return path if path.startswith("/") else f"/{path}"


def spellings_of(url: str) -> Iterable[str]:
    """`url`, and each other URL that an HTTP client or a server may take it for."""
    if not ("/." in url or "/%2" in url or ";" in url or url[-1:] == "?"):
        return (url,)
    # Some clients leave out a `;` that ends the path, and a `?` with nothing after it.
    before, _, query = url.partition("#")[0].partition("?")
    spellings = [url, trimmed := before.removesuffix(";") + (query and f"?{query}")]
    path, mark, query = path_of(trimmed).replace("#", "%23").partition("?")
    if not {".", ".."}.isdisjoint(path.split("/")):
        # `urljoin` merges slashes as many servers do. A space keeps them apart, as RFC 3986 does.
        for one in path, re.sub("/(?=/)", "/ ", path):
            spellings.append(urljoin("http://host/", f".{one}").replace(" ", "") + mark + query)
    return dict.fromkeys(spellings)


def patterns_of(value: str, allows: bool) -> list[str]:
    """The patterns that a rule's value stands for."""
    pattern = value if _is_plain_rule(value) else _IN_RULES.sub(_respell, value)
    if "%2F" in pattern:
        pattern = with_query_slashes(pattern)
    if pattern.startswith(("http://", "https://")):
        pattern = f"/{pattern}"  # Protego also reads a whole URL in a rule as a path.
    if allows and pattern.endswith("/index.html"):
        # Extension from Google: allowing an index page allows its folder's own URL.
        return [pattern, pattern.removesuffix("index.html") + "$"]
    if not allows and pattern.endswith("$"):
        # Extension from Protego: the author may have meant a dollar sign.
        return [pattern, pattern[:-1] + "%24"]
    return [pattern] if pattern else []


def with_query_slashes(path: str) -> str:
    """`path` with `%2F` read as a slash after the first question mark (RFC 9309 figure 4)."""
    before, mark, query = path.partition("?")
    return before + mark + query.replace("%2F", "/")


def _respell(match: re.Match[str]) -> str:
    found = match[0]
    is_an_escape = found[0] == "%" and found != "%"
    if not is_an_escape:  # Each of its bytes is escaped, which `quote` would do far more slowly.
        return "%" + found.encode(errors="surrogatepass").hex("%").upper()
    octet = int(found[1:], 16)
    return chr(octet) if octet in _STANDS_FOR_ITSELF else found.upper()
