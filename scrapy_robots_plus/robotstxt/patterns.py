"""Finds the rule that decides a path: the longest match, with Allow winning ties.

Plain rules are sorted, so one binary search finds their best. A wildcard rule is tried only if
its longest literal part is in the path, and then from left to right without backtracking.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from .paths import normalise, with_query_slashes

# Length, whether it allows, and the rule's position negated. The highest rank decides.
Rank = tuple[int, bool, int]
NO_MATCH: Rank = (0, True, 1)
TOO_COSTLY: Rank = (0, False, 1)

# Wildcard rules times path length. Past it a path is refused, so that no file can stall a crawl.
MAX_WORK = 50_000_000

# The literal parts between wildcards, and whether the last one must end the path.
_Pattern = tuple[list[str], bool]
_Wildcard = tuple[str, Rank, list[str], bool]

_NEEDS_RESPELLING = re.compile(r"[^!-$&-~]").search


class Matcher:
    __slots__ = ("_best", "_parents", "_prefixes", "_query_matcher", "_query_rules", "_wildcards")

    def __init__(self, rules: Iterable[tuple[int, tuple[object, str]]], nested: bool = False):
        """Index `(position, (allows, value))` pairs."""
        prefixes = {"": NO_MATCH}
        wildcards: list[_Wildcard] = []
        query_rules = []
        for position, (allows, value) in rules:
            value = value.strip()
            if not value:
                continue
            if "?" in value or "%3" in value:
                query_rules.append((position, (allows, value)))
            for length, parts, anchored in _patterns(value, bool(allows)):
                rank = (length, bool(allows), -position)
                if anchored or len(parts) > 1:
                    wildcards.append((max(parts, key=len), rank, parts, anchored))
                elif rank > prefixes.setdefault(parts[0], rank):
                    prefixes[parts[0]] = rank
        self._wildcards = sorted(wildcards, key=lambda wildcard: wildcard[1], reverse=True)
        self._query_rules = [] if nested else query_rules
        self._query_matcher: Matcher | None = None
        self._index(prefixes)

    def _index(self, ranks: dict[str, Rank]) -> None:
        """Link each prefix to the longest one that starts it, and inherit that one's best."""
        self._prefixes = prefixes = sorted(ranks)
        self._parents = parents = [0]
        self._best = best = [ranks[""]]
        for parent, prefix in enumerate(prefixes[1:]):
            while not prefix.startswith(prefixes[parent]):
                parent = parents[parent]
            parents.append(parent)
            best.append(max(ranks[prefix], best[parent]))

    def best(self, path: str) -> Rank:
        prefixes = self._prefixes
        index = bisect_right(prefixes, path) - 1
        while not path.startswith(prefixes[index]):
            index = self._parents[index]
        best = self._best[index]

        wildcards = self._wildcards
        if len(wildcards) * len(path) > MAX_WORK:
            wildcards = _plausible(wildcards, path)
            if len(wildcards) * len(path) > MAX_WORK:
                return TOO_COSTLY
        for needle, rank, parts, anchored in wildcards:
            if needle in path and rank > best and _matches(parts, anchored, path):
                return rank
        return best

    def best_for_escaped(self, path: str) -> Rank:
        """As `best`, for a path that may spell a slash in its query as `%2F`."""
        best = self.best(path)
        unescaped = with_query_slashes(path)
        if unescaped == path or not self._query_rules or best is TOO_COSTLY:
            return best
        if self._query_matcher is None:
            rules = (rule for rule in self._query_rules if "?" in normalise(rule[1][1]))
            self._query_matcher = Matcher(rules, nested=True)
        other = self._query_matcher.best(unescaped)
        return other if other is TOO_COSTLY else max(best, other)


def _patterns(value: str, allows: bool) -> Iterator[tuple[int, list[str], bool]]:
    """The patterns that a rule stands for, each with the length that ranks it."""
    if value.startswith(("http://", "https://")):
        value = f"/{value}"  # as Protego reads it
    anchored = value.endswith("$")
    parts = value.removesuffix("$").split("*")
    length = len(value)
    if _NEEDS_RESPELLING(value):
        parts = _respell(parts, anchored)
        length = len("*".join(parts)) + anchored
    if anchored and not allows:
        yield length, [*parts[:-1], f"{parts[-1]}$"], False  # a dollar sign, as Protego has it
    if allows and not anchored and parts[-1].endswith("/index.html"):
        # Extension from Google: allowing an index page allows its folder's own URL.
        yield length - len("index.html") + 1, [*parts[:-1], parts[-1][: -len("index.html")]], True
    while len(parts) > 1 and not parts[-1]:
        parts.pop()
        anchored = False
    yield length, parts, anchored


def _respell(parts: list[str], anchored: bool) -> list[str]:
    respelt = []
    in_query = False
    for number, part in enumerate(parts, start=1):
        spelling = normalise(part)
        if part.endswith("%") and not (anchored and number == len(parts)):
            spelling = spelling.removesuffix("25")  # `/*%` means any escape
        respelt.append(spelling.replace("%2F", "/") if in_query else with_query_slashes(spelling))
        in_query = in_query or "?" in spelling
    return respelt


def _matches(parts: list[str], anchored: bool, path: str) -> bool:
    if not path.startswith(parts[0]):
        return False
    position = len(parts[0])
    if len(parts) == 1:
        return position == len(path)
    for part in parts[1:-1]:
        position = path.find(part, position)
        if position < 0:
            return False
        position += len(part)
    if anchored:
        return path.endswith(parts[-1], position)
    return path.find(parts[-1], position) >= 0


def _plausible(wildcards: list[_Wildcard], path: str) -> list[_Wildcard]:
    """The rules whose every short run of characters is somewhere in `path`."""
    runs = {path[start : start + size] for size in range(1, 5) for start in range(len(path))}
    return [
        wildcard
        for wildcard in wildcards
        if all(part[at : at + 4] in runs for part in wildcard[2] for at in range(0, len(part), 4))
    ]
