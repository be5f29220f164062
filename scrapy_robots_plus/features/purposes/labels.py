"""Which label speaks to which purpose. The drafts still change, and only this table knows them."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from ...robotstxt.text import printable

LABELS: dict[str, dict[str, tuple[str, ...]]] = {
    "content-signal": {
        "search": ("search",),
        "ai-input": ("ai-input",),
        "ai-train": ("ai-train",),
    },
    "content-usage": {
        "search": ("search",),
        "ai-use": ("ai-input",),
        "train-ai": ("ai-train",),
    },
    "robots": {
        "noindex": ("search",),
        "unavailable_after": ("search",),
        "noai": ("ai-train",),
        "noml": ("ai-train",),
        "nosnippet": ("ai-input",),
    },
    "images": {
        "noimageai": ("ai-train",),
        "noimageindex": ("search",),
    },
    "tdm": {
        "tdm-reservation": ("ai-input", "ai-train"),
    },
}


class Preference(NamedTuple):
    """One thing that a site said about one purpose, and where it said it."""

    purpose: str
    allowed: bool
    source: str
    text: str
    line: int | None = None

    def __str__(self) -> str:
        place = f"{self.source} line {self.line}" if self.line else self.source
        verb = "allows" if self.allowed else "refuses"
        return f"{printable(self.text)} ({printable(place)}) {verb} {self.purpose}"


def first_refusal(said: Iterable[Preference], purposes: Collection[str]) -> Preference | None:
    """A no from any source outweighs every yes."""
    return next((one for one in said if not one.allowed and one.purpose in purposes), None)
