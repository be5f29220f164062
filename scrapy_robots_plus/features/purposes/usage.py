"""Content-Signal and Content-Usage, in robots.txt and in headers."""

import re
from weakref import WeakKeyDictionary

import http_sf

from ...robotstxt import Line, RobotsTxt
from ...robotstxt.groups import Records
from ...robotstxt.paths import path_of, patterns_of
from ...robotstxt.patterns import NO_MATCH, Matcher
from ...robotstxt.values import split_path
from .labels import LABELS, Preference

FIELDS = ("content-signal", "content-usage")
MAX_VALUE_LENGTH = 2000

_SIGNAL = re.compile(r"(?<![\w-])([\w-]+)\s*=\s*(yes|no)(?![\w-])")

_Index = list[tuple[Matcher, dict[str, list[Preference]]]]
_indexes: WeakKeyDictionary[Records | RobotsTxt, _Index] = WeakKeyDictionary()


def read_usage(field: str, value: str) -> list[tuple[str, bool]]:
    """Each purpose that a value speaks to, and whether it allows it."""
    value = value[:MAX_VALUE_LENGTH]
    if field == "content-signal":
        answers = [(label, answer == "yes") for label, answer in _SIGNAL.findall(value.lower())]
    else:
        answers = _read_dictionary(value)
    return [(purpose, yes) for label, yes in answers for purpose in LABELS[field].get(label, ())]


def robots_preferences(robots: RobotsTxt, url: str, user_agent: str) -> list[Preference]:
    """What the crawler's group says about the use of `url`, and the refusals above every group."""
    records = robots.group(user_agent).records
    said = _matching(records, records.lines, url)
    above = _matching(robots, robots.records_above_groups, url)
    return said + [preference for preference in above if not preference.allowed]


def _matching(owner: Records | RobotsTxt, lines: list[Line], url: str) -> list[Preference]:
    """`lines` are indexed once, and the index lives as long as their `owner`."""
    if (index := _indexes.get(owner)) is None:
        index = _indexes[owner] = _index(lines)
    path = path_of(url) if index else ""
    return [
        preference
        for matcher, by_pattern in index
        for preference in by_pattern.get(matcher.best_for_escaped(path))
        or by_pattern.get(NO_MATCH, [])
    ]


def _index(lines: list[Line]) -> _Index:
    """Lines compete by path length: Content-Usage as whole lines, Content-Signal label by label."""
    contests: dict[str, dict[str, dict[tuple[str, bool], Preference]]] = {}
    for line in lines:
        if line.field not in FIELDS:
            continue
        path, value = split_path(line.value)
        pattern = patterns_of(path, False)[0] if path else NO_MATCH
        for purpose, allowed in read_usage(line.field, value):
            contest = contests.setdefault(purpose if line.field == "content-signal" else "", {})
            preference = Preference(purpose, allowed, "robots.txt", str(line), line.number)
            contest.setdefault(pattern, {}).setdefault((purpose, allowed), preference)
    return [
        (Matcher(contest), {pattern: list(said.values()) for pattern, said in contest.items()})
        for contest in contests.values()
    ]


def _read_dictionary(value: str) -> list[tuple[str, bool]]:
    """An RFC 9651 dictionary, in which only the tokens `y` and `n` mean anything."""
    try:
        members = http_sf.parse(value.encode("ascii"), tltype="dictionary")
    except (ValueError, OverflowError):
        return []
    assert isinstance(members, dict)
    return [
        (label, str(member[0]) == "y")
        for label, member in members.items()
        if isinstance(member, tuple)
        and isinstance(member[0], http_sf.Token)
        and str(member[0]) in ("y", "n")
    ]
