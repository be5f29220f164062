"""Everything that a file says to one name, merged, and read on first use."""

from collections.abc import Callable
from typing import Any, TypeVar

from .records import Records
from .rules import RuleSet
from .sections import Sections

T = TypeVar("T")

MAX_REMEMBERED = 32


class Group:
    """`name` is None for a crawler that the file does not address."""

    __slots__ = ("_built", "_records", "_sections", "name", "rules")

    def __init__(self, name: str | None, sections: Sections, built: dict[Any, Any]) -> None:
        """`built` is the file's cache, through which names with the same lines share the work."""
        self.name, self._sections, self._built = name, sections, built
        self.rules = self._shared(RuleSet, sections.with_rules(name))
        self._records: Records | None = None

    @property
    def records(self) -> Records:
        if self._records is None:
            self._records = self._shared(Records, self._sections.with_records(self.name))
        return self._records

    def _shared(
        self, kind: Callable[[Sections, tuple[int, ...]], T], numbers: tuple[int, ...]
    ) -> T:
        known: T | None = self._built.get((kind, numbers))
        return known or remember(self._built, (kind, numbers), kind(self._sections, numbers))


def remember(cache: dict[Any, T], key: object, value: T) -> T:
    """Caches stay small even when every request has a new User-Agent."""
    if len(cache) >= MAX_REMEMBERED:
        cache.clear()
    cache[key] = value
    return value
