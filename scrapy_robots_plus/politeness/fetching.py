"""The outcome table: from the replies to one robots.txt attempt to a file or a failure."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from email.utils import mktime_tz, parsedate_tz
from io import BytesIO
from typing import NamedTuple
from urllib.parse import urljoin

from urllib3 import HTTPResponse
from urllib3.exceptions import HTTPError
from w3lib.encoding import http_content_type_encoding
from w3lib.url import safe_url_string

from ..robotstxt.text import printable
from ..settings import FAILURE_STATUSES
from ..urls import Site, is_private, site_of, without_credentials

MAX_REDIRECTS = 10
# Longer waits are as good as for ever, and would overflow timers and expiry times.
LONGEST_WAIT = 365 * 86400.0

_COMPRESSIONS = {"gzip", "x-gzip", "deflate", "br", "zstd", "compress"}
_MAX_AGE = re.compile(r'(?:^|[\s,])max-age="?(\d{1,12})', re.IGNORECASE | re.ASCII)
_SECONDS = re.compile(r"\d+(?:\.\d+)?", re.ASCII)


class Reply(NamedTuple):
    """One HTTP response. Header names are in lower case, and the body is decompressed."""

    status: int
    headers: Mapping[str, str]
    body: bytes = b""
    truncated: bool = False


@dataclass(frozen=True, slots=True)
class FetchedFile:
    """A site's answer: its file, or a 4xx status that says there is none."""

    url: str
    status: int
    fetched_at: float
    body: bytes = b""
    charset: str | None = None
    truncated: bool = False
    etag: str | None = None
    last_modified: str | None = None
    max_age: int | None = None
    led_nowhere: bool = False  # a redirect that counts as 404

    @property
    def status_text(self) -> str:
        return "redirects that lead nowhere" if self.led_nowhere else f"HTTP {self.status}"

    def says_the_same_as(self, other: "FetchedFile") -> bool:
        mine = (self.status, self.body, self.charset, self.truncated)
        return mine == (other.status, other.body, other.charset, other.truncated)


class FetchFailure(NamedTuple):
    cause: str
    status: int | None = None
    retry_after: float | None = None
    unresolved: bool = False
    resolver_works: bool = False  # for other names

    @classmethod
    def from_error(cls, error: BaseException, unresolved: bool = False) -> "FetchFailure":
        cause = printable(without_credentials(f"{type(error).__name__}: {error}"), 200)
        return cls(cause.rstrip(":. "), unresolved=unresolved)


Outcome = FetchedFile | FetchFailure


class Attempt:
    """One try at a site's robots.txt: request `url` with `headers` until `receive` has an end."""

    def __init__(self, site: Site, earlier: FetchedFile | None = None) -> None:
        self.url = site.robots_url
        self._site, self._earlier = site, earlier
        self._visited = [self.url]

    @property
    def has_left_the_site(self) -> bool:
        return site_of(self.url) != self._site

    @property
    def headers(self) -> dict[str, str]:
        return {"Accept-Encoding": "gzip, deflate", **self._validators()}

    def receive(self, reply: Reply, now: float) -> Outcome | None:
        status, headers = reply.status, reply.headers
        max_age = _MAX_AGE.search(headers.get("cache-control", ""))
        file = FetchedFile(self.url, status, now, max_age=int(max_age[1]) if max_age else None)
        if 200 <= status < 300:
            return replace(
                file,
                body=reply.body,
                charset=http_content_type_encoding(headers.get("content-type")),
                truncated=reply.truncated,
                etag=headers.get("etag"),
                last_modified=headers.get("last-modified"),
            )
        if status == 304 and self._earlier and self._validators():
            kept = file if max_age else self._earlier
            return replace(self._earlier, fetched_at=now, max_age=kept.max_age)
        if 300 <= status < 400 and status != 304:
            return self._follow(headers.get("location"), now)
        if 400 <= status < 500 and status not in FAILURE_STATUSES:
            return file
        return FetchFailure(f"HTTP {status}", status, retry_after(headers, now))

    def _validators(self) -> dict[str, str]:
        if not self._earlier or self._earlier.url != self.url:
            return {}
        known = {
            "If-None-Match": self._earlier.etag,
            "If-Modified-Since": self._earlier.last_modified,
        }
        return {name: value for name, value in known.items() if value and value.isprintable()}

    def _follow(self, location: str | None, now: float) -> Outcome | None:
        try:
            url = urljoin(self.url, safe_url_string((location or "").encode("latin-1")))
        except ValueError:
            url = ""
        url, target = without_credentials(url), site_of(url)
        if not target or url in self._visited or len(self._visited) > MAX_REDIRECTS:
            # RFC 9309 section 2.3.1.2
            return FetchedFile(self._site.robots_url, 404, now, led_nowhere=True)
        if is_private(target.host) and not is_private(self._site.host):
            return FetchFailure(f"a redirect to the private address {target.host}")
        self._visited.append(url)
        self.url = url
        return None


def bounded_reply(status: int, headers: Mapping[str, str], raw: bytes, limit: int) -> Reply:
    """`raw` is the body as sent, cut anywhere past `limit`. ValueError if it cannot be read."""
    if not 200 <= status < 300:
        return Reply(status, headers)
    body = raw
    if encoding := headers.get("content-encoding", "").lower():
        if encoding in _COMPRESSIONS and encoding not in HTTPResponse.CONTENT_DECODERS:
            raise ValueError(f"no decoder for Content-Encoding: {encoding}")
        stream = HTTPResponse(BytesIO(raw), {"content-encoding": encoding}, preload_content=False)
        try:
            body = stream.read(limit + 1)
        except HTTPError as error:
            raise ValueError(f"a body that is not valid {encoding}") from error
    # One byte more than the limit shows whether the last line within it is whole.
    return Reply(status, headers, body[: limit + 1], max(len(raw), len(body)) > limit)


def pause_asked(status: int, headers: Mapping[str, str], now: float) -> float | None:
    """Seconds for which the answer to a page asks its host to be left alone."""
    return retry_after(headers, now) if status in (429, 503) else None


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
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
