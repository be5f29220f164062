"""The grammar shared by X-Robots-Tag and the content of robots meta tags."""

import re
from collections.abc import Iterator
from datetime import datetime, timezone

from dateutil import parser as dates

from ...robotstxt.agents import covering_names, name_of

FLAGS = frozenset(
    {"all", "index", "follow", "none", "noindex", "nofollow", "noarchive", "nocache", "nosnippet"}
    | {"noimageindex", "notranslate", "indexifembedded", "noai", "noimageai", "noml"}
)

_VALUED = re.compile(r"(?<![\w-])(unavailable_after|max[-_][a-z_-]+)\s*[:=\s]\s*(\S*)", re.I)
_OTHER_RULES = "unavailable_after|max-[a-z-]+|noodp|noydir|noyaca"
# A word before a colon is a crawler's name only if a known rule follows. Otherwise it may be a
# rule.
_BOT_PREFIX = re.compile(
    r"\s*([a-z\d*][\w.*/-]*(?: [a-z][\w-]*){0,3})\s*:\s*"
    rf"(?=(?:{'|'.join(sorted(FLAGS))}|{_OTHER_RULES})(?![\w-]))",
    re.I,
)
_EVERYONE = ("robots", "x-robots-tag")
_WORDS = re.compile(r"[\w-]+").findall
_REFUSALS = re.compile(
    rf"\b(?:{'|'.join(flag for flag in FLAGS if flag.startswith('no'))})\b"
).findall
_PIECES_OF_A_DATE = re.compile(rf",| \(|\s(?=(?:{'|'.join(FLAGS)})\b)", re.I).split
_LONGEST_DATE = 80
_NO_DATE = datetime(1, 1, 1, tzinfo=timezone.utc)
_ZONE_HOURS = {
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
}


def read_tag(value: str, user_agent: str) -> Iterator[tuple[str, str]]:
    """The `(rule, value)` pairs that bind a crawler. A `bot:` prefix holds until the next one."""
    pieces = re.split("[,;]", value)
    binds = True
    for index, piece in enumerate(pieces):
        prefix = _BOT_PREFIX.match(piece)
        if prefix and not _VALUED.search(prefix[0]) and FLAGS.isdisjoint(prefix[1].lower().split()):
            binds = name_of(prefix[1]) in (*_EVERYONE, *covering_names(user_agent))
            piece = piece[prefix.end() :]
        if not binds:
            continue
        for valued in _VALUED.finditer(piece):
            if valued[1].lower() == "unavailable_after":
                # A date may have commas of its own. The loop ignores its later pieces, which are no
                # rules.
                date = [piece[valued.start(2) :], *pieces[index + 1 : index + 3]]
                yield "unavailable_after", ",".join(part[:_LONGEST_DATE] for part in date)
            else:
                yield valued[1].lower(), valued[2].lower()
        for word in _WORDS(_VALUED.sub(" ", piece).lower()):
            if word == "none":
                yield from (("noindex", ""), ("nofollow", ""))
            elif word in FLAGS:
                yield word, ""


def skim_tag(value: str) -> Iterator[tuple[str, str]]:
    """Find every refusal in a text that is too long to read in full, whoever it was meant for."""
    words = _REFUSALS(value.lower())
    return read_tag(",".join(set(words)), "") if words else iter(())


def read_date(value: str) -> datetime | None:
    """The longest run of pieces at the start of `value` that is a date."""
    pieces = _PIECES_OF_A_DATE(value[:_LONGEST_DATE])
    for end in range(len(pieces), 0, -1):
        try:
            date = dates.parse(",".join(pieces[:end]), default=_NO_DATE, tzinfos=_zone)
            if date.year > _NO_DATE.year:
                return date.astimezone(timezone.utc)
        except (ValueError, ArithmeticError):
            continue
    return None


def _zone(name: str | None, offset: int | None) -> int:
    """Seconds east of UTC. RFC 822 names the American zones; any other name counts as UTC."""
    return offset if offset is not None else _ZONE_HOURS.get(name or "", 0) * 3600
