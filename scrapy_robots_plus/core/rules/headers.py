"""What response headers say about time, and which request headers suit a robots.txt."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import timezone
from email.utils import mktime_tz, parsedate_tz

from dateutil.parser import isoparse

from ...urls import Site, site_of, without_www

# Longer waits are as good as for ever, and would overflow timers and expiry times.
LONGEST_WAIT = 365 * 86400.0
DAY = 86400

Headers = Mapping[str, str]

# Repeated lines of these headers are joined. Of other headers, only the last line counts.
_SEPARATORS = {
    **dict.fromkeys(("cache-control", "content-encoding", "ratelimit"), ", "),
    **dict.fromkeys(("age", "expires", "set-cookie"), "\n"),
}
_MAX_AGE = re.compile(r'(?:^|[\s,])max-age="?(\d{1,12})', re.IGNORECASE | re.ASCII)
_NEVER_FRESH = re.compile(r"(?:^|[\s,])no-(?:store|cache)(?![\w=-])", re.IGNORECASE)
# Names such as ":authority" are copied from a browser's tools, and cannot be sent.
_ABOUT_ONE_PAGE = re.compile(
    r"(?:content|if|sec-websocket)-.*|accept(?:-encoding|-charset)?|transfer-encoding|te|digest"
    r"|expect|range|upgrade|connection|x-http-method-override|:.*",
    re.IGNORECASE,
)
_FOR_ONE_USE = re.compile("[cx]srf|nonce|idempotency", re.IGNORECASE)
_NO_LOGIN = re.compile(
    r"accept(-.*)?|from|user-agent|cache-control|pragma|dnt|sec-.*|referer|origin|priority|if-.*"
    r"|upgrade-insecure-requests|connection|host|proxy-authorization|signature(-.*)?",
    re.IGNORECASE,
)
_SECONDS = re.compile(r"\d+(?:\.\d+)?", re.ASCII)
_EPOCH_SECONDS, _EPOCH_MILLISECONDS = 1e9, 1e12


def by_name(lines: Iterable[tuple[str, str]]) -> dict[str, str]:
    """One value for each name, in lower case."""
    headers: dict[str, str] = {}
    for spelt, value in lines:
        is_repeated = (name := spelt.lower()) in headers and name in _SEPARATORS
        headers[name] = headers[name] + _SEPARATORS[name] + value if is_repeated else value
    return headers


def joined_cookies(*headers: str) -> str:
    """One Cookie header. Each cookie replaces any earlier one of the same name."""
    pairs = "; ".join(headers).split("; ")
    return "; ".join({pair.partition("=")[0]: pair for pair in pairs if pair}.values())


def suits_robots_txt(name: str) -> bool:
    """Whether a page's header is not about its body, range, conditions or accepted types."""
    return not _ABOUT_ONE_PAGE.fullmatch(name)


def may_be_copied(name: str, value: str, site: Site) -> bool:
    """Whether a fetch may take this header from its page. A token for one use would be spent."""
    is_unsuitable = not suits_robots_txt(name) or _FOR_ONE_USE.search(name)
    return not (is_unsuitable or _comes_from_elsewhere(name.lower(), value, site))


def _comes_from_elsewhere(name: str, value: str, site: Site) -> bool:
    """Hotlink protection refuses a request that another host led to, and would hide the rules."""
    if name in ("referer", "origin"):
        source = site_of(value)
        return source is None or without_www(source.host) != without_www(site.host)
    return (name, value) == ("sec-fetch-site", "cross-site")


def may_be_a_login(name: str) -> bool:
    """Any header that browsers do not send to every site may hold a key."""
    return suits_robots_txt(name) and not _NO_LOGIN.fullmatch(name)


def freshness(headers: Headers, now: float) -> int | None:
    """For how many more seconds a response may be used, if it says (RFC 9111 section 4.2)."""
    control = headers.get("cache-control", "")
    if _NEVER_FRESH.search(control):
        return 0
    lifetimes: list[float] = [int(seconds) for seconds in _MAX_AGE.findall(control)]
    if not lifetimes and "expires" in headers:
        date = http_date(headers.get("date", "")) or now
        lifetimes = [(http_date(line) or 0) - date for line in headers["expires"].split("\n")]
    if not (lifetimes or _SECONDS.search(headers.get("age", ""))):
        return None
    # RFC 9309 section 2.4 allows a day, of which a cache on the way may have used some.
    return int(max(min(lifetimes, default=DAY) - age(headers), 0))


def seconds_until(value: str, headers: Headers, now: float) -> float | None:
    """Read seconds from now, seconds or milliseconds since the epoch, or an HTTP or ISO date."""
    value = value.strip()
    if _SECONDS.fullmatch(value):
        number = float(value)
        if number <= _EPOCH_SECONDS:
            return number
        date: float | None = number / 1000 if number > _EPOCH_MILLISECONDS else number
    else:
        date = http_date(value) or _iso_date(value)
    if date is None:
        return None
    # Go by the site's Date header if there is one, since our clock may differ.
    return min(max(date - (http_date(headers.get("date", "")) or now), 0), LONGEST_WAIT)


def age(headers: Headers) -> float:
    """For how many seconds a cache has held a response."""
    return min(max(map(float, _SECONDS.findall(headers.get("age", ""))), default=0), LONGEST_WAIT)


def _iso_date(value: str) -> float | None:
    with suppress(ValueError, OverflowError):
        date = isoparse(value)
        return date.replace(tzinfo=date.tzinfo or timezone.utc).timestamp()
    return None


def http_date(value: str) -> float | None:
    try:
        parsed = parsedate_tz(value)
        return float(mktime_tz(parsed)) if parsed else None
    except (ValueError, OverflowError):
        return None
