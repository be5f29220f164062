"""What response headers say about time, and which request headers suit a robots.txt."""

import re
from collections.abc import Iterable, Mapping
from email.utils import mktime_tz, parsedate_tz

# Longer waits are as good as for ever, and would overflow timers and expiry times.
LONGEST_WAIT = 365 * 86400.0
DAY = 86400

Headers = Mapping[str, str]

# Of other headers, only the last line counts.
_SEPARATORS = {
    **dict.fromkeys(("cache-control", "content-encoding", "ratelimit"), ", "),
    **dict.fromkeys(("age", "expires", "set-cookie"), "\n"),
}
_MAX_AGE = re.compile(r'(?:^|[\s,])max-age="?(\d{1,12})', re.IGNORECASE | re.ASCII)
_NEVER_FRESH = re.compile(r"(?:^|[\s,])no-(?:store|cache)(?![\w=-])", re.IGNORECASE)
_ABOUT_ONE_PAGE = re.compile(
    r"(?:content|if|sec-websocket)-.*|accept(?:-encoding|-charset)?|transfer-encoding|te|digest"
    r"|expect|range|upgrade|connection|x-http-method-override",
    re.IGNORECASE,
)
_SECONDS = re.compile(r"\d+(?:\.\d+)?", re.ASCII)


def by_name(lines: Iterable[tuple[str, str]]) -> dict[str, str]:
    """One value for each name, in lower case."""
    headers: dict[str, str] = {}
    for spelt, value in lines:
        is_repeated = (name := spelt.lower()) in headers and name in _SEPARATORS
        headers[name] = headers[name] + _SEPARATORS[name] + value if is_repeated else value
    return headers


def suits_robots_txt(name: str) -> bool:
    """Whether a page's header is not about its body, range, conditions or accepted types."""
    return not _ABOUT_ONE_PAGE.fullmatch(name)


def freshness(headers: Headers, now: float) -> int | None:
    """For how many more seconds a response may be used, if it says (RFC 9111 section 4.2)."""
    control = headers.get("cache-control", "")
    if _NEVER_FRESH.search(control):
        return 0
    lifetimes: list[float] = [int(seconds) for seconds in _MAX_AGE.findall(control)]
    if not lifetimes and "expires" in headers:
        date = http_date(headers.get("date", "")) or now
        lifetimes = [(http_date(line) or 0) - date for line in headers["expires"].split("\n")]
    ages = [min(float(age), DAY * 365) for age in _SECONDS.findall(headers.get("age", ""))]
    if not (lifetimes or ages):
        return None
    # RFC 9309 section 2.4 allows a day, of which a cache on the way may have used some.
    return int(max(min(lifetimes, default=DAY) - max(ages, default=0), 0))


def pause_asked(status: int, headers: Headers, now: float) -> float | None:
    """Seconds for which the answer to a page asks its host to be left alone."""
    return retry_after(headers, now) if status in (429, 503) else None


def retry_after(headers: Headers, now: float) -> float | None:
    value = headers.get("retry-after", "").strip()
    if _SECONDS.fullmatch(value):
        return min(float(value), LONGEST_WAIT)
    if (until := http_date(value)) is None:
        return None
    # Against the site's own clock, if it gives it, since ours may differ.
    return min(max(until - (http_date(headers.get("date", "")) or now), 0), LONGEST_WAIT)


def http_date(value: str) -> float | None:
    try:
        parsed = parsedate_tz(value)
        return float(mktime_tz(parsed)) if parsed else None
    except (ValueError, OverflowError):
        return None
