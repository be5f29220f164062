"""Finds the pattern that decides a path: the longest match, with Allow winning ties.

Plain patterns are sorted, so one binary search finds their best. A wildcard pattern is tried
only if its longest literal part is in the path, and then left to right without backtracking.
"""

from bisect import bisect_right
from collections.abc import Iterable

from .paths import with_query_slashes

# The limit on wildcard patterns times path length. Past it a path is refused, so no file stalls a
# crawl.
MAX_WORK = 25_000_000
# Answers that no pattern can equal.
NO_MATCH = ""
TOO_COSTLY = " "


class Matcher:
    __slots__ = ("_for_any", "_for_queries", "_longest_path", "_parents", "_prefixes", "allowing")

    def __init__(self, patterns: Iterable[str], allowing: Iterable[str] = ()) -> None:
        """Index patterns spelt as in `paths`. `allowing` says which of them are Allow rules."""
        self.allowing = {NO_MATCH, *allowing}
        self._prefixes = prefixes = [NO_MATCH]
        self._parents = parents = [0]  # A prefix's parent is the longest other one that starts it.
        # Wildcard patterns, each after its longest part. Many can match only a URL with a query.
        self._for_any: list[tuple[str, str]] = []
        self._for_queries: list[tuple[str, str]] = []
        previous = NO_MATCH
        for pattern in sorted(patterns):
            if "*" in pattern or "$" in pattern:
                # Among equals the last part wins, since the first is often only a slash.
                needle = max(reversed(pattern.removesuffix("$").split("*")), key=len)
                is_for_queries = "?" in pattern or "=" in pattern
                (self._for_queries if is_for_queries else self._for_any).append((needle, pattern))
            elif pattern != previous:
                parent = len(parents) - 1 if previous in pattern else parents[-1]
                while parent and not pattern.startswith(prefixes[parent]):
                    parent = parents[parent]
                prefixes.append(previous := pattern)
                parents.append(parent)
        self._for_queries += self._for_any
        self._longest_path = MAX_WORK // (len(self._for_queries) or 1)

    def best(self, path: str, wildcards: list[tuple[str, str]] | None = None) -> str:
        """The deciding pattern for a path without escapes."""
        prefixes = self._prefixes
        index = bisect_right(prefixes, path) - 1
        while index and not path.startswith(prefixes[index]):
            index = self._parents[index]
        best = prefixes[index]
        if not self._for_queries:
            return best

        if wildcards is None:
            wildcards = self._for_queries if "?" in path or "=" in path else self._for_any
        if len(path) > self._longest_path:
            wildcards = _plausible(wildcards, path)
            if len(wildcards) * len(path) > MAX_WORK:
                return TOO_COSTLY
        for needle, pattern in wildcards:
            if needle in path and self._outranks(pattern, best) and _matches(pattern, path):
                best = pattern
        return best

    def best_for_escaped(self, path: str) -> str:
        """This is `best` for any path. After a pattern's `?`, a slash matches `%2F` too."""
        best = self.best(path)
        unescaped = with_query_slashes(path)
        if unescaped == path or best == TOO_COSTLY:
            return best
        other = self.best(unescaped, [pair for pair in self._for_queries if "?" in pair[1]])
        return other if other == TOO_COSTLY or self._outranks(other, best) else best

    def _outranks(self, pattern: str, other: str) -> bool:
        if len(pattern) == len(other):
            return pattern in self.allowing and other not in self.allowing
        return len(pattern) > len(other)


def _matches(pattern: str, path: str) -> bool:
    first, *parts = pattern.split("*")
    if not parts:  # A wildcard pattern without a star ends with a dollar sign.
        return path == first[:-1]
    if not path.startswith(first):
        return False
    position = len(first)
    last = parts.pop()
    for part in parts:
        position = path.find(part, position)
        if position < 0:
            return False
        position += len(part)
    if last.endswith("$"):
        return path.endswith(last[:-1], position)
    return path.find(last, position) >= 0


def _plausible(wildcards: list[tuple[str, str]], path: str) -> list[tuple[str, str]]:
    """The patterns whose every short run of characters is somewhere in `path`."""
    runs = {path[start : start + size] for size in range(1, 5) for start in range(len(path))}
    return [
        (needle, pattern)
        for needle, pattern in wildcards
        if all(
            part[start : start + 4] in runs
            for part in pattern.removesuffix("$").split("*")
            for start in range(0, len(part), 4)
        )
    ]
