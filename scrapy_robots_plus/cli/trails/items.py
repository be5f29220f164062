"""Ties the items of a feed to the requests that fetched them."""

from collections.abc import Iterator
from functools import partial

from w3lib.url import safe_url_string

from ...urls import without_credentials
from ..lines import lines_of, opened, unpacked
from ..sitemaps import looks_like_xml
from ..terminal import CommandError
from ..url_lists import read_list
from . import Event, Problem


class Items:
    def __init__(self, feed: str, column: str | None) -> None:
        self.count, self._feed = 0, feed
        self._unread: list[Problem] = []
        self._lines: dict[str, int] = {}
        self._fetched: set[tuple[str, str]] = set()  # Pairs of a URL and a run.
        self._dropped: set[tuple[str, str]] = set()
        with opened(feed) as saved, unpacked(saved, feed) as file:
            lines = partial(lines_of, file, feed)
            if looks_like_xml(lines()):
                raise CommandError(f"{feed} is XML. Give a feed in JSON Lines, JSON or CSV")
            for listed in read_list(lines, column):
                self.count += 1
                if listed.problem:
                    self._unread.append(Problem(feed, listed.line, listed.problem))
                else:
                    self._lines.setdefault(_spelt(listed.url), listed.line)

    def add(self, event: Event) -> None:
        """Note a fetch or a drop. `Audit` checks whether the rules allowed the request."""
        is_fetch = event["event"] == "request" and not event.get("bypass")
        is_fetch = is_fetch and bool(event.get("status", True) or event.get("within_page"))
        if is_fetch or event["event"] == "dropped_item":
            url = _spelt(event["url"])
            if url in self._lines:
                (self._fetched if is_fetch else self._dropped).add((url, event.get("run", "")))

    def problems(self) -> Iterator[Problem]:
        """A page may be fetched in several runs, and one that kept its item is enough."""
        yield from self._unread
        kept = {url for url, _ in self._fetched - self._dropped}
        dropped = {url for url, _ in self._dropped}
        for url, line in self._lines.items():
            if url not in kept:
                why = (
                    "had its item dropped" if url in dropped else "was not fetched under any rules"
                )
                yield Problem(self._feed, line, f"{url} {why}")


def _spelt(url: str) -> str:
    return safe_url_string(without_credentials(url).partition("#")[0])
