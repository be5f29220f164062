"""/.well-known/tdmrep.json: the paths on which a site reserves text and data mining."""

import json
import re
from functools import cached_property

from ...robotstxt.paths import path_of, patterns_of
from ...robotstxt.patterns import NO_MATCH, Matcher
from ...robotstxt.text import decode
from .labels import LABELS, Preference

PURPOSES = LABELS["tdm"]["tdm-reservation"]

_FIXED_START = re.compile(r"[^*$?]*")


class _Location:
    def __init__(self, written: str, is_reserved: bool) -> None:
        self.written, self.is_reserved = written, is_reserved
        self._patterns = patterns_of(written if written[0] in "/*" else f"/{written}", False)[:1]
        self.start: str = _FIXED_START.findall(self._patterns[0])[0]

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self._patterns)


class TdmRep:
    """A file that cannot be read states nothing, and neither does such an entry."""

    def __init__(self, body: bytes) -> None:
        try:
            entries = json.loads(decode(body)[0].replace("\0", ""))
        except (ValueError, RecursionError):
            entries = []
        self._locations = [
            _Location(entry["location"], entry["tdm-reservation"] in (1, "1"))
            for entry in (entries if isinstance(entries, list) else ())
            if isinstance(entry, dict)
            and isinstance(entry.get("location"), str)
            and entry["location"]
            and entry.get("tdm-reservation") in (0, 1, "0", "1")
        ]

    def preferences(self, url: str) -> list[Preference]:
        """The first location that matches decides, not the longest."""
        path = path_of(url) if self._locations else ""
        for location in self._locations:
            if (
                path.startswith(location.start)
                and location.matcher.best_for_escaped(path) != NO_MATCH
            ):
                text = f"tdm-reservation: {int(location.is_reserved)} for {location.written}"
                allowed = not location.is_reserved
                return [Preference(purpose, allowed, "tdmrep.json", text) for purpose in PURPOSES]
        return []
