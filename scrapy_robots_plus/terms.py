"""What the user says of a site, over and above its robots.txt."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any

from .robotstxt.paths import path_of, patterns_of, spellings_of
from .robotstxt.patterns import NO_MATCH, TOO_COSTLY, Matcher
from .robotstxt.text import printable

PURPOSES = ("search", "ai-input", "ai-train")
TDMREP_PATH = "/.well-known/tdmrep.json"


class TermsError(ValueError):
    """The message names the mistake and its fix."""


@dataclass(frozen=True, slots=True)
class Terms:
    """One entry of ROBOTS_PLUS_SITES, or all that apply to a site. None is a term left out."""

    allow: tuple[str, ...] | None = None
    disallow: tuple[str, ...] = ()
    delay: float | None = None
    min_delay: float = 0
    if_unreachable: str | None = None
    licensed: tuple[str, ...] | None = None
    max_pages: int | None = None
    max_bytes: int | None = None
    hours: str | None = None
    note: str | None = None

    @classmethod
    def from_json(cls, stated: dict[str, Any]) -> "Terms":
        values: Any = {
            name: tuple(one) if type(one) is list else one for name, one in stated.items()
        }
        return cls(**values)

    def refined_by(self, specific: "Terms") -> "Terms":
        return replace(
            replace(self, **specific.stated()),
            disallow=self.disallow + specific.disallow,
            min_delay=max(self.min_delay, specific.min_delay),
            max_pages=_smaller(self.max_pages, specific.max_pages),
            max_bytes=_smaller(self.max_bytes, specific.max_bytes),
        )

    def without_waivers(self) -> "Terms":
        waivers: dict[str, Any] = dict.fromkeys(("allow", "delay", "if_unreachable", "licensed"))
        return replace(self, min_delay=self.own_delay, **waivers)

    def stated(self) -> dict[str, Any]:
        values = ((one.name, getattr(self, one.name), one.default) for one in fields(self))
        return {name: value for name, value, default in values if value != default}

    @property
    def excludes_everything(self) -> bool:
        return any(pattern.strip("*") in ("", "/") for pattern in self.disallow)

    @property
    def has_a_budget(self) -> bool:
        return self.max_pages is not None or self.max_bytes is not None

    @property
    def own_delay(self) -> float:
        return max(self.delay or 0, self.min_delay)

    @property
    def does_without_rules(self) -> bool:
        return self.if_unreachable == "allow"

    def delay_instead_of(self, asked: float) -> float:
        """The delay that holds on a site which has `asked` for one."""
        return max(asked if self.delay is None else self.delay, self.min_delay)

    def allows(self, url: str) -> bool:
        return _match(self.allow or (), url, allows=True) not in (NO_MATCH, TOO_COSTLY)

    def excluding(self, url: str) -> str | None:
        """The pattern that excludes a URL."""
        for spelling in spellings_of(url) if self.disallow else ():
            if pattern := _match(self.disallow, spelling, allows=False):
                return pattern
        return None

    def excludes_fetch(self, url: str) -> bool:
        """A site's own files of rules are excluded only with the whole site. A redirect is not."""
        is_of_rules = path_of(url) in ("/robots.txt", TDMREP_PATH)
        return self.excludes_everything if is_of_rules else self.excluding(url) is not None

    def binding(self, purposes: Sequence[str]) -> Sequence[str]:
        """The purposes for which the site's opt-outs count."""
        return [one for one in purposes if one not in self.licensed] if self.licensed else purposes

    def __str__(self) -> str:
        stated = self.stated()
        note = stated.pop("note", None)
        shown = "; ".join(
            f"{name} {', '.join(value) if isinstance(value, tuple) else value}"
            for name, value in stated.items()
        )
        return printable(f"{shown} ({note})" if note else shown)


NO_TERMS = Terms()


def _smaller(*budgets: int | None) -> int | None:
    return min((one for one in budgets if one is not None), default=None)


def _match(patterns: tuple[str, ...], url: str, allows: bool) -> str:
    return _matcher(patterns, allows).best_for_escaped(path_of(url)) if patterns else NO_MATCH


@lru_cache(maxsize=1024)
def _matcher(values: tuple[str, ...], allows: bool) -> Matcher:
    return Matcher(pattern for value in values for pattern in patterns_of(value, allows))
