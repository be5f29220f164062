"""The parser's public face."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from .agents import covering_names
from .groups import Group, remember
from .html import plain_text
from .legacy import legacy_spellings
from .lines import RECORD_LINE, Line, read
from .paths import NON_ASCII_ESCAPES, PLAIN_URL, path_of
from .patterns import NO_MATCH, TOO_COSTLY, Matcher
from .sections import Sections
from .text import as_lines, decode, printable
from .values import RequestRate, VisitTime


class Verdict(NamedTuple):
    """An answer with the group, the rule and the line number that decided it."""

    allowed: bool
    group: str | None
    rule: str | None = None
    line: int | None = None

    def __bool__(self) -> bool:
        return self.allowed

    def __str__(self) -> str:
        if self.group is None:
            return "no group covers this agent"
        group = f"group {printable(self.group)}"
        if self.rule is not None:
            return f"{printable(self.rule)} (line {self.line}, {group})"
        if self.allowed:
            return f"no rule applies ({group})"
        return f"the URL is too long to check against so many wildcard rules ({group})"


class RobotsTxt:
    """One robots.txt file. It has Protego's members, and threads may share it."""

    def __init__(self, content: str | bytes, charset: str | None = None, truncated: bool = False):
        if not isinstance(content, (str, bytes)):
            raise TypeError(f"RobotsTxt expects str or bytes, got {type(content).__name__}")
        text, own_bytes = decode(content, charset)
        lines = as_lines(text, truncated)
        self._sections = Sections(plain_text(lines), own_bytes)
        self._groups: dict[str, Group] = {}  # The keys are User-Agents.
        self._built: dict[Any, Any] = {}

    @classmethod
    def parse(
        cls, content: str | bytes, charset: str | None = None, *, truncated: bool = False
    ) -> "RobotsTxt":
        """Read a file. `truncated` says that a size limit cut it, which drops its last line."""
        return cls(content, charset, truncated)

    def can_fetch(self, url: str, user_agent: str) -> bool:
        matcher = (self._groups.get(user_agent) or self.group(user_agent)).rules.matcher
        if plain := PLAIN_URL(url):
            pattern = matcher.best(path := plain[1])
        else:
            pattern = self._deciding_pattern(matcher, path := path_of(url))
        return pattern in matcher.allowing or ("/robots.txt" in path and _is_robots_txt(path))

    def explain(self, url: str, user_agent: str) -> Verdict:
        group, path = self.group(user_agent), path_of(url)
        matcher = group.rules.matcher
        pattern = NO_MATCH if _is_robots_txt(path) else self._deciding_pattern(matcher, path)
        allowed = pattern in matcher.allowing
        if pattern in (NO_MATCH, TOO_COSTLY):
            return Verdict(allowed, group.name)
        line = group.rules.line_of(pattern)
        return Verdict(allowed, group.name, str(line), line.number)

    def _deciding_pattern(self, matcher: Matcher, path: str) -> str:
        best = matcher.best_for_escaped(path)
        if not self._sections.own_bytes or best == TOO_COSTLY:
            return best
        # A rule stands in the file's own bytes too, so the path is tried in each likely encoding.
        others = map(matcher.best_for_escaped, sorted(legacy_spellings(path)))
        patterns = [best, *filter(NON_ASCII_ESCAPES.search, others)]
        return max(patterns, key=lambda pattern: (len(pattern), pattern in matcher.allowing))

    def crawl_delay(self, user_agent: str) -> float | None:
        return self.group(user_agent).records.crawl_delay

    def request_rate(self, user_agent: str) -> RequestRate | None:
        return self.group(user_agent).records.request_rate

    def visit_time(self, user_agent: str) -> VisitTime | None:
        return self.group(user_agent).records.visit_time

    @property
    def sitemaps(self) -> Iterator[str]:
        return self._site_wide("sitemap")

    @property
    def licenses(self) -> Iterator[str]:
        """The URLs on RSL `License:` lines."""
        return self._site_wide("license")

    @property
    def preferred_host(self) -> str | None:
        return [None, *self._site_wide("host")][-1]

    @property
    def agents(self) -> list[str]:
        """The names that have a group, in order of first mention."""
        return list(self._sections.by_name)

    @property
    def comments(self) -> list[str]:
        lines = self._sections.without_agents().split("\n")
        comments = (line.partition("#")[2].lstrip("#").strip() for line in lines)
        return [comment for comment in comments if comment]

    def group(self, user_agent: str) -> Group:
        """The merged group that covers a User-Agent."""
        if group := self._groups.get(user_agent):
            return group
        name = next(filter(self._sections.by_name.__contains__, covering_names(user_agent)), None)
        group = self._built.get(name) or Group(name, self._sections, self._built)
        return remember(self._groups, user_agent, remember(self._built, name, group))

    def groups(self, most: int | None = None) -> list[tuple[list[str], Group]]:
        """Every merged group, once, with the names that share it."""
        sharing: dict[object, list[str]] = {}
        for name in self.agents:
            sections = self._sections.with_rules(name), self._sections.with_records(name)
            sharing.setdefault(sections, []).append(name)
        listed = islice(sharing.values(), most)
        return [(names, Group(names[0], self._sections, self._built)) for names in listed]

    def rule_depth(self, kind: str, url: str, user_agent: str) -> int:
        """The path segments in the most specific "allow" or "disallow" rule that matches, or 0."""
        if kind not in ("allow", "disallow"):
            raise ValueError(f'kind must be "allow" or "disallow", not {kind!r}')
        matcher = self.group(user_agent).rules.matcher_of(allows=kind == "allow")
        path = matcher.best_for_escaped(path_of(url)).removesuffix("$").partition("?")[0]
        return sum(1 for segment in path.split("/") if segment.strip())

    def as_dict(self) -> dict[str, Any]:
        """The comments, and each agent's allow and disallow lists, as plain data."""
        agents: dict[str, Any] = dict.fromkeys(self.agents)
        for names, group in self.groups():
            lines = [line for line in group.rules.lines() if line.value]
            lists = {
                kind: [line.value for line in lines if line.field == kind]
                for kind in ("allow", "disallow")
            }
            agents |= {name: dict(lists) for name in names}
        return {"comments": self.comments, "agents": agents, "sitemaps": list(self.sitemaps)}

    @cached_property
    def records_above_groups(self) -> list[Line]:
        """Lines such as Content-Signal that stand before the first User-agent line."""
        return list(read(self._sections.preamble, kind=RECORD_LINE))

    def _site_wide(self, field: str) -> Iterator[str]:
        return (line.value for line in self._site_wide_lines if line.field == field and line.value)

    @cached_property
    def _site_wide_lines(self) -> list[Line]:
        lines = read(self._sections.without_agents())
        return [line for line in lines if line.field in ("sitemap", "host", "license")]


def _is_robots_txt(path: str) -> bool:
    return path.partition("?")[0] == "/robots.txt"
