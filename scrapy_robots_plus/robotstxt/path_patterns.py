"""A group's Allow and Disallow lines."""

import re
from string import punctuation
from urllib.parse import quote_from_bytes

from .lines import ALLOW_LINE, DISALLOW_LINE, RULES, USUAL_DISALLOW_LINE, Line
from .paths import patterns_of
from .patterns import Matcher
from .sections import Sections


class PathPatterns:
    __slots__ = ("_known_sources", "_numbers", "_sections", "matcher")

    def __init__(self, sections: Sections, numbers: tuple[int, ...]) -> None:
        self._sections, self._numbers = sections, numbers
        self._known_sources: dict[tuple[str, bool], Line] | None = None
        text = "".join(map(sections.bodies.__getitem__, numbers))
        if sections.own_bytes and not text.isascii():
            allowing = [pattern for pattern, allows in self._sources() if allows]
            self.matcher = Matcher([pattern for pattern, _ in self._sources()], allowing)
            return
        # The same patterns as `_sources` has, without the cost of line numbers.
        pieces = USUAL_DISALLOW_LINE.split(text)
        patterns, rest = pieces[1::2], "".join(pieces[::2])
        allowing = []
        for value in ALLOW_LINE.findall(rest):
            allowing += patterns_of(value.strip(), True)
        for value in DISALLOW_LINE.findall(rest):
            patterns += patterns_of(value.strip(), False)
        self.matcher = Matcher(patterns + allowing, allowing)

    def lines(self) -> list[Line]:
        return [line for line in self._sections.lines(self._numbers) if line.field in RULES]

    def line_of(self, pattern: str) -> Line:
        """The line that put a deciding pattern in the matcher."""
        return self._sources()[pattern, pattern in self.matcher.allowing]

    def matcher_of(self, allows: bool) -> Matcher:
        """A matcher for Allow or Disallow lines alone."""
        return Matcher(pattern for pattern, kind in self._sources() if kind == allows)

    def _sources(self) -> dict[tuple[str, bool], Line]:
        if self._known_sources is None:
            saved_lines = (self._sections.own_bytes or b"").splitlines()
            sources: dict[tuple[str, bool], Line] = {}
            for line in self.lines():
                allows = line.field == "allow"
                patterns = patterns_of(line.value, allows)
                if not line.value.isascii() and line.number <= len(saved_lines):
                    patterns += patterns_of(_as_saved(saved_lines[line.number - 1]), allows)
                for pattern in patterns:
                    sources.setdefault((pattern, allows), line)
            self._known_sources = sources
        return self._known_sources


def _as_saved(line: bytes) -> str:
    """A rule's value in the file's own bytes, which are right even if its label is wrong."""
    value = re.search(rb"(?<=[:\s\xa0])[/*][^#]*", line.partition(b"#")[0])
    return quote_from_bytes(value[0].rstrip(), punctuation) if value else ""
