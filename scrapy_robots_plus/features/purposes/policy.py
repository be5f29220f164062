"""Denies a URL whose site refuses one of the crawl's purposes, in robots.txt or tdmrep.json."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from ...core.rules.rules import Denial, ExtraFile, Rules
from ...robotstxt.paths import spellings_of
from ...terms import TDMREP_PATH, Terms
from . import tdmrep
from .labels import Preference, first_refusal
from .usage import robots_preferences

_parsed: WeakKeyDictionary[ExtraFile, tdmrep.TdmRep] = WeakKeyDictionary()


class PurposePolicy:
    def __init__(self, purposes: Sequence[str]) -> None:
        self._purposes = purposes

    def extra_file(self, terms: Terms) -> str | None:
        is_needed = any(one in tdmrep.PURPOSES for one in terms.binding(self._purposes))
        return TDMREP_PATH if is_needed else None

    def denial(self, rules: Rules, url: str, agent: str, terms: Terms) -> Denial | None:
        purposes = terms.binding(self._purposes)
        for spelling in spellings_of(url) if purposes else ():
            if refusal := first_refusal(preferences(rules, spelling, agent), purposes):
                return Denial("purpose", str(refusal), refusal.text, refusal.line)
        return None


def preferences(rules: Rules, url: str, agent: str) -> list[Preference]:
    """All that a site's files say about the use of a URL."""
    said = []
    if file := rules.extra_file:
        parsed = _parsed.get(file) or _parsed.setdefault(file, tdmrep.TdmRep(file.body))
        said = parsed.preferences(url)
    for name in (*rules.also, agent):
        said = robots_preferences(rules.robots, url, name) + said
    return said
