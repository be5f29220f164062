"""Which answers are failures, and which of those name a time."""

from typing import NamedTuple

from ...robotstxt.text import printable
from ...settings import FAILURE_STATUSES
from ...urls import Site, without_credentials, without_query
from .headers import DAY, Headers, seconds_until
from .quotas import announced_quota

STATUSES = frozenset({420, 429, 430, 502, 503, 504, 508, 509, *range(520, 525)})
MAY_NAME_A_TIME = frozenset({403, 420, 429, 430, 503})
CHALLENGE_HEADERS = ("cf-mitigated", "x-amzn-waf-action", "x-vercel-mitigated")
LONGEST_PAUSE = float(DAY)

REJECTIONS = frozenset({420, 429, 430})
WALL_STATUSES = frozenset({202, 430})  # Firewalls answer with these, and files never do.
_SAME_SECONDS = 2.0  # Servers round a reset and a Retry-After in different ways.


class Cause(NamedTuple):
    """The answer that led to a pause or a learned delay. It is stored, so its URL has no query."""

    url: str
    status: int | None
    header: str | None = None

    @classmethod
    def of(cls, url: str, status: int | None, header: str | None = None) -> "Cause":
        return cls(without_query(url)[:500], status, header)

    def advice(self, site: Site) -> str:
        """Who asked for a pause, and how the user can clear it."""
        return f"{self}. If that is wrong, run `robots-plus forget {printable(site.host)}`"

    def __str__(self) -> str:
        without_status = "broke off an answer" if self.header else "did not answer"
        answer = f"answered {self.status}" if self.status else without_status
        return f"{printable(self.url)} {answer}{f' with {self.header}' if self.header else ''}"


class ErrorSnapshot(NamedTuple):
    """An exception without its traceback, which would keep requests and responses alive."""

    kind: type
    attributes: dict[str, object]

    @classmethod
    def of(cls, error: BaseException) -> "ErrorSnapshot":
        return cls(type(error), vars(error))


class FetchFailure(NamedTuple):
    """A request, for a page or for a robots.txt, that got no usable answer."""

    cause: str
    status: int | None = None
    retry_after: float | None = None  # The seconds until the time that the answer named.
    named_by: Cause | None = None
    is_challenge: bool = False
    error: ErrorSnapshot | None = None
    unresolved: bool = False
    resolver_works: bool = False  # Other names resolved at that moment.
    is_bad_certificate: bool = False
    route: object = None  # What the failure may depend on at the sender's end, such as its proxy.
    was_put_off: bool = False  # The site was never asked.
    is_users_no: bool = False  # One of the user's middlewares dropped the request, or failed.

    @classmethod
    def from_error(cls, error: BaseException, unresolved: bool = False) -> "FetchFailure":
        cause = printable(without_credentials(f"{type(error).__name__}: {error}"), 200)
        return cls(cause.rstrip(":. "), error=ErrorSnapshot.of(error), unresolved=unresolved)

    @classmethod
    def from_answer(cls, url: str, status: int, headers: Headers, date: float) -> "FetchFailure":
        is_challenge = any(name in headers for name in CHALLENGE_HEADERS)
        cause = f"a bot challenge (HTTP {status})" if is_challenge else f"HTTP {status}"
        failure = cls(cause, status, is_challenge=is_challenge)
        named = _named_time(status, headers, date)
        return failure.naming(*named, url) if named else failure

    @classmethod
    def from_cut_answer(
        cls, url: str, headers: Headers, date: float, longest: float
    ) -> "FetchFailure":
        """The status is unknown and may have been 200, so the named time is cut to `longest`."""
        failure, named = cls("an answer that broke off"), _named_time(503, headers, date)
        return failure.naming(min(named[0], longest), named[1], url) if named else failure

    def naming(self, seconds: float, header: str, url: str) -> "FetchFailure":
        named_by = Cause.of(url, self.status, header)
        return self._replace(retry_after=min(seconds, LONGEST_PAUSE), named_by=named_by)

    @property
    def is_pages_failure(self) -> bool:
        """Whether this answer to a page is a failure."""
        return self.status in STATUSES or self.is_challenge or bool(self.retry_after)

    @property
    def is_files_failure(self) -> bool:
        """Whether this answer to a request for a file of rules is a failure."""
        is_server_error = (self.status or 0) >= 500
        has_failing_status = is_server_error or self.status in FAILURE_STATUSES | WALL_STATUSES
        return has_failing_status or self.is_pages_failure

    @property
    def says_not_now(self) -> bool:
        """Whether the file behind this answer may well exist, and be served later."""
        return self.status in (429, 430, 503) or self.is_challenge or bool(self.retry_after)

    @property
    def had_no_effect(self) -> bool:
        """Whether the answer shows that the site did not act on the request."""
        return self.status in REJECTIONS or self.is_challenge or bool(self.retry_after)


def _named_time(status: int, headers: Headers, date: float) -> tuple[float, str] | None:
    """The seconds for which an answer asks to be left alone, and the header that says so."""
    if status not in MAY_NAME_A_TIME:
        return None
    quota = announced_quota(headers, date)
    seconds = seconds_until(headers.get("retry-after", ""), headers, date)
    if seconds is None:
        return (quota.seconds, quota.header) if quota and not quota.remaining else None
    if quota:
        only_repeats_the_reset = quota.remaining and abs(seconds - quota.seconds) <= _SAME_SECONDS
        if only_repeats_the_reset and status != 429:
            return None
    return (seconds, "Retry-After") if seconds else None
