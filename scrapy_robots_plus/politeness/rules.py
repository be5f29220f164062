"""What a site's robots.txt means for one request."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple
from weakref import WeakValueDictionary

from ..directives import first_refusal, robots_preferences
from ..robotstxt import RobotsTxt
from ..robotstxt.paths import without_dot_segments
from .fetching import FetchedFile
from .headers import LONGEST_WAIT

Reason = Literal["disallowed", "unreachable", "delay_too_long", "overloaded", "purpose", "shutdown"]


class Denial(NamedTuple):
    reason: Reason
    detail: str
    rule: str | None = None
    line: int | None = None


class _Parsed:
    """Shared by all sites that serve the same bytes."""

    __slots__ = ("__weakref__", "body", "robots")

    def __init__(self, body: bytes, charset: str | None, truncated: bool) -> None:
        self.body, self.robots = body, RobotsTxt.parse(body, charset, truncated=truncated)


_parsed: WeakValueDictionary[tuple[bytes, str | None, bool], _Parsed] = WeakValueDictionary()


class Rules:
    """A parsed file. It is `closed` if its status is one that the user reads as a ban."""

    __slots__ = ("__weakref__", "closed", "file", "parsed", "robots")

    def __init__(self, file: FetchedFile, closed: bool = False) -> None:
        content = b"User-agent: *\nDisallow: /" if closed else file.body
        key = content, file.charset, file.truncated
        self.parsed = _parsed.get(key) or _parsed.setdefault(key, _Parsed(*key))
        self.robots, self.closed = self.parsed.robots, closed
        self.confirm(file)

    def confirm(self, file: FetchedFile) -> None:
        """Take the dates of a file that says the same."""
        self.file = file if self.closed else replace(file, body=self.parsed.body)

    def denial(self, url: str, agent: str, purposes: Sequence[str] = ()) -> Denial | None:
        denial = self._denial(url, agent, purposes)
        if denial is None and (resolved := without_dot_segments(url)) != url:
            return self._denial(resolved, agent, purposes)
        return denial

    def _denial(self, url: str, agent: str, purposes: Sequence[str]) -> Denial | None:
        if not self.robots.can_fetch(url, agent):
            if self.closed:
                cause = f"robots.txt answered {self.file.status_text}"
                return Denial("disallowed", f"{cause}, which is in ROBOTS_PLUS_DISALLOW_STATUSES")
            verdict = self.robots.explain(url, agent)
            return Denial("disallowed", str(verdict), verdict.rule, verdict.line)
        if purposes:
            preferences = robots_preferences(self.robots, url, agent)
            if refusal := first_refusal(preferences, purposes):
                return Denial("purpose", str(refusal), refusal.text, refusal.line)
        return None

    def delay_seconds(self, agent: str) -> float:
        """The longer of Crawl-delay and Request-rate."""
        return min(self.robots.group(agent).records.delay_seconds, LONGEST_WAIT)
