"""Everything that was said about one page, from its headers and meta tags."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from typing import Any

from ...robotstxt.agents import covering_names
from ...terms import PURPOSES
from .labels import LABELS, Preference, first_refusal
from .tags import read_date, read_tag, skim_tag
from .usage import FIELDS, read_usage

HEADERS = ("x-robots-tag", *FIELDS, "tdm-reservation", "tdm-policy")
MAX_TAG_TEXT = 50_000
MAX_DATES = 20

_LONGEST_REMEMBERED = 500
_IMAGE_SIZES = ("none", "standard", "large")

Saying = tuple[str, str, str]
Pairs = Iterable[tuple[str, str]]


@dataclass(frozen=True)
class Directives:
    """What a site says to one crawler about one page. Of several sayings the strictest counts."""

    flags: Mapping[str, str]  # Each flag, such as "noindex", maps to where it was said.
    preferences: tuple[Preference, ...]
    unavailable_after: datetime | None
    max_snippet: int | None
    max_video_preview: int | None
    max_image_preview: str | None
    tdm_policy: str | None

    @property
    def noindex(self) -> bool:
        return "noindex" in self.flags

    @property
    def nofollow(self) -> bool:
        return "nofollow" in self.flags

    def refusal(self, purpose: str) -> Preference | None:
        """Who refused a purpose and in which words, or None if nobody did."""
        if purpose not in PURPOSES:
            raise ValueError(f"purpose must be one of {', '.join(PURPOSES)}, not {purpose!r}")
        return first_refusal(self.preferences, (purpose,))

    def allows(self, purpose: str) -> bool:
        return self.refusal(purpose) is None

    @property
    def image_preferences(self) -> tuple[Preference, ...]:
        """What the page says about itself if it is an image, or else about those it shows."""
        flags = self.flags.items()
        return tuple(
            one for flag, source in flags for one in _refusals("images", flag, source, flag)
        )


def of_an_image(said: Directives) -> Directives:
    return replace(said, preferences=said.preferences + said.image_preferences)


def read_directives(
    headers: Pairs, metas: Pairs, user_agent: str, now: float, said: Iterable[Preference] = ()
) -> Directives:
    """`headers` and `metas` are `(name, value)` pairs, and `said` comes from robots.txt."""
    sayings = tuple(_sayings(headers, metas, user_agent))
    text = "".join([value for _, value, _ in sayings])
    if len(text) > _LONGEST_REMEMBERED or "unavailable_after" in text.lower():
        return _combine(sayings, tuple(said), user_agent, now)
    shared = _combine_remembered(sayings, tuple(said), user_agent)
    # Only the flags can be changed, so only they are copied.
    return Directives(**{**vars(shared), "flags": dict(shared.flags)})


@lru_cache(maxsize=256)
def _combine_remembered(
    sayings: tuple[Saying, ...], said: tuple[Preference, ...], user_agent: str
) -> Directives:
    """Most pages of a site say the same, and without a date the time does not matter."""
    return _combine(sayings, said, user_agent, 0)


def _combine(
    sayings: tuple[Saying, ...], said: tuple[Preference, ...], user_agent: str, now: float
) -> Directives:
    preferences = list(said)
    tags: dict[str, str] = {}
    tdm: dict[str, tuple[str, str]] = {}
    for name, value, source in sayings:
        if name == "robots":
            tags.setdefault(value, source)
        elif name in FIELDS:
            answers = read_usage(name, value)
            preferences += [Preference(purpose, yes, source, value) for purpose, yes in answers]
        elif name == "tdm-policy" or value in ("0", "1"):
            # TDMRep lets a meta tag override the header. Between two of a kind, reserving wins.
            is_reserved_by_same_kind = tdm.get(name) == ("1", source)
            if not is_reserved_by_same_kind:
                tdm[name] = (value, source)

    flags: dict[str, str] = {}
    values: dict[str, dict[str, str]] = {}
    room = MAX_TAG_TEXT
    for tag, source in tags.items():
        room -= len(tag)
        for rule, value in read_tag(tag, user_agent) if room >= 0 else skim_tag(tag):
            if value:
                values.setdefault(rule, {}).setdefault(value, source)
            elif not rule.startswith(("max", "unavailable")):
                flags.setdefault(rule, source)
    for flag, source in flags.items():
        preferences += _refusals("robots", flag, source, flag)

    deadlines = list(values.get("unavailable_after", {}).items())[:MAX_DATES]
    dated = [(date, source) for value, source in deadlines if (date := read_date(value))]
    deadline, source = min(dated, default=(None, ""))
    if deadline and deadline.timestamp() <= now:
        text = f"unavailable_after: {deadline.isoformat()}"
        preferences += _refusals("robots", "unavailable_after", source, text)

    reservation, source = tdm.get("tdm-reservation", ("0", ""))
    if reservation == "1":
        preferences += _refusals("tdm", "tdm-reservation", source, "tdm-reservation: 1")

    sizes = values.get("max-image-preview", {})
    return Directives(
        flags=flags,
        preferences=tuple(preferences),
        unavailable_after=deadline,
        max_snippet=_lowest_limit(values.get("max-snippet", ())),
        max_video_preview=_lowest_limit(values.get("max-video-preview", ())),
        max_image_preview=next((size for size in _IMAGE_SIZES if size in sizes), None),
        tdm_policy=tdm["tdm-policy"][0] if "tdm-policy" in tdm else None,
    )


def metas_of(root: Any) -> Iterator[tuple[str, str]]:
    """A page's meta tags, from the tree that lxml made of it."""
    for top in (root, *root.itersiblings()):  # What follows an early </html> is a sibling.
        for meta in top.iter("meta"):
            if name := meta.get("name"):
                yield name, meta.get("content", "")


def _sayings(headers: Pairs, metas: Pairs, user_agent: str) -> Iterator[Saying]:
    """The kind, value and source of each header and meta tag that speaks to this crawler."""
    for name, value in headers:
        if (name := name.lower()) == "tdm-reservation":  # A proxy may have joined two headers.
            yield from ((name, one.strip(), f"{name.title()} header") for one in value.split(","))
        elif name in HEADERS:
            kind = "robots" if name == "x-robots-tag" else name
            yield kind, value.strip(), f"{name.title()} header"
    our_names = {"robots", *covering_names(user_agent)}
    for name, value in metas:
        name = name.strip().lower()
        if name in ("tdm-reservation", "tdm-policy"):
            yield name, value.strip(), f"{name} meta tag"
        elif name in our_names:
            yield "robots", value, f"{name} meta tag"


def _refusals(family: str, label: str, source: str, text: str) -> list[Preference]:
    return [Preference(purpose, False, source, text) for purpose in LABELS[family].get(label, ())]


def _lowest_limit(values: Iterable[str]) -> int | None:
    """-1, which means no limit, and invalid values limit nothing."""
    numbers = (int(value) for value in values if value.isdecimal() and len(value) < 20)
    return min(numbers, default=None)
