"""A file cut at its User-agent lines. Section `n` is the text after the `n`th of them.

Only the agent lines are read here. The sections of other crawlers are never looked into.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

from .agents import names_of
from .lines import AGENT_LINE, ANY_LINE, MEMBER_LINE, RULE_LINE, Line, read


class Sections:
    def __init__(self, text: str, own_bytes: bytes | None) -> None:
        self.own_bytes = own_bytes
        pieces = AGENT_LINE.split(text)
        self.preamble: str = pieces[0]
        self.bodies: list[str] = pieces[2::2]
        self.by_name: dict[str, list[int]] = {}
        for number, names in enumerate(map(names_of, pieces[1::2])):
            for name in names:
                self.by_name.setdefault(name, []).append(number)
        self._holding: dict[re.Pattern[str], list[int]] = {}

    def with_rules(self, name: str | None) -> tuple[int, ...]:
        """Only Allow and Disallow end a run of agent lines (RFC 9309 section 2.2)."""
        return self._next_holding(RULE_LINE, name)

    def with_records(self, name: str | None) -> tuple[int, ...]:
        """Other records belong to the agent lines directly above them."""
        return self._next_holding(MEMBER_LINE, name)

    def lines(self, numbers: tuple[int, ...], kind: re.Pattern[str] = ANY_LINE) -> Iterator[Line]:
        for number in numbers:
            yield from read(self.bodies[number], self._agent_lines[number], kind)

    def without_agents(self) -> str:
        return "\n".join([self.preamble, *self.bodies])

    def _next_holding(self, kind: re.Pattern[str], name: str | None) -> tuple[int, ...]:
        """For each agent line with this name, the first section from there with a `kind` line."""
        starts = self.by_name.get(name or "", [])
        if len(starts) == 1 and kind.search(self.bodies[starts[0]]):
            return (starts[0],)
        if kind not in self._holding:
            self._holding[kind] = [n for n, body in enumerate(self.bodies) if kind.search(body)]
        holding = self._holding[kind]
        found = dict.fromkeys(bisect_left(holding, start) for start in starts)
        return tuple(holding[index] for index in found if index < len(holding))

    @cached_property
    def _agent_lines(self) -> list[int]:
        sizes = (body.count("\n") + 1 for body in self.bodies)
        return list(accumulate(sizes, initial=self.preamble.count("\n") + 1))
