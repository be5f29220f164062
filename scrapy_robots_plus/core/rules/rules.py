"""What a site's robots.txt means for one request."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple
from weakref import WeakValueDictionary

from ...robotstxt import RobotsTxt
from ...robotstxt.paths import spellings_of
from ...robotstxt.text import printable
from ...settings import Config
from ...terms import NO_TERMS, Terms
from .fetching import FetchedFile
from .headers import LONGEST_WAIT

Reason = Literal[
    "disallowed",
    "unreachable",
    "delay_too_long",
    "overloaded",
    "purpose",
    "excluded",
    "budget",
    "shutdown",
]


NO_FILE = FetchedFile("", 0, 0)


class Denial(NamedTuple):
    reason: Reason
    detail: str
    rule: str | None = None
    line: int | None = None

    @property
    def cause(self) -> str:
        """The words under which a report counts it."""
        if self.rule is None:
            return self.reason.replace("_", " ")
        return printable(self.rule, 120) + (f" (line {self.line})" if self.line else "")


def exclusion(terms: Terms, url: str) -> Denial | None:
    """The user's own "no", which outranks everything."""
    if (pattern := terms.excluding(url)) is None:
        return None
    rule = f"disallow {printable(pattern)} in ROBOTS_PLUS_SITES"
    return Denial("excluded", f"{rule} ({printable(terms.note)})" if terms.note else rule, rule)


def delay_in_force(asked: float, terms: Terms, config: Config) -> float:
    """The delay to keep, given the one that the site has `asked` for."""
    return terms.delay_instead_of(asked) if config.obey_crawl_delay else terms.min_delay


class _Parsed:
    """Shared by all sites that serve the same bytes."""

    __slots__ = ("__weakref__", "body", "robots")

    def __init__(self, body: bytes, charset: str | None, truncated: bool) -> None:
        self.body, self.robots = body, RobotsTxt.parse(body, charset, truncated=truncated)


_parsed: WeakValueDictionary[tuple[bytes, str | None, bool], _Parsed] = WeakValueDictionary()


@dataclass(eq=False)
class ExtraFile:
    """A file that a policy reads beside robots.txt. It is empty if the site has none."""

    body: bytes = b""
    status: int | None = None
    error: str | None = None  # Why the file is empty, if the site gave no usable answer.


class Rules:
    """A parsed file. It is `closed` if its status is one that the user reads as a ban.

    The groups that name a crawler in `also` bind every agent too.
    """

    __slots__ = ("__weakref__", "also", "closed", "extra_file", "file", "parsed", "robots")

    def __init__(self, file: FetchedFile, closed: bool = False, also: Sequence[str] = ()) -> None:
        content = b"User-agent: *\nDisallow: /" if closed else file.body
        key = content, file.charset, file.truncated
        self.parsed = _parsed.get(key) or _parsed.setdefault(key, _Parsed(*key))
        self.robots, self.closed = self.parsed.robots, closed
        self.also = tuple(name for name in also if self.robots.group(name).name not in (None, "*"))
        self.extra_file: ExtraFile | None = None  # None until the policy's file has been read.
        self.confirm(file)

    @classmethod
    def under(cls, config: Config, file: FetchedFile) -> "Rules":
        return cls(file, file.status in config.disallow_statuses, config.also_obey)

    @property
    def is_done_without(self) -> bool:
        """Whether no file was read, since the user lets the crawl go on without one."""
        return self.file.status == NO_FILE.status

    def confirm(self, file: FetchedFile) -> None:
        """Take the dates of a file that says the same."""
        self.file = file if self.closed else replace(file, body=self.parsed.body)

    def denial(self, url: str, agent: str, terms: Terms = NO_TERMS) -> Denial | None:
        """The denial for a URL that the file forbids.

        The caller checks for an `exclusion` first.
        """
        for spelling in spellings_of(url):
            names = () if terms.allow and terms.allows(spelling) else (agent, *self.also)
            for name in names:
                if not self.robots.can_fetch(spelling, name):
                    return self._denial(spelling, name)
        return None

    def _denial(self, url: str, agent: str) -> Denial:
        if self.closed:
            cause = f"robots.txt answered {self.file.status_text}"
            return Denial("disallowed", f"{cause}, which is in ROBOTS_PLUS_DISALLOW_STATUSES")
        verdict = self.robots.explain(url, agent)
        return Denial("disallowed", str(verdict), verdict.rule, verdict.line)

    def delay_seconds(self, agent: str) -> float:
        """The longer of Crawl-delay and Request-rate."""
        delay = self.robots.group(agent).records.delay_seconds
        for name in self.also:
            delay = max(delay, self.robots.group(name).records.delay_seconds)
        return min(delay, LONGEST_WAIT)

    def lines(self, agent: str) -> list[str]:
        """All that binds an agent."""
        groups = map(self.robots.group, (agent, *self.also))
        lines = (line for group in groups for line in (*group.rules.lines(), *group.records.lines))
        return list(dict.fromkeys(map(str, sorted(lines))))
