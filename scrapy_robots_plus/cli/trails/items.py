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

_GETS, _REFUSALS = ("request", "cached"), ("opt_out", "dropped_item")
_WAS_REFUSED = "had its item dropped, or refuses the crawl's purpose"


class Items:
    def __init__(self, feed: str, column: str | None) -> None:
        self.count, self._feed = 0, feed
        self._unread: list[Problem] = []
        self._lines: dict[str, int] = {}
        self._fetched: set[str] = set()
        # Pairs of a URL and a run. A run may have got its page from the HTTP cache.
        self._got: set[tuple[str, str]] = set()
        self._refused: set[tuple[str, str]] = set()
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
        """Note what became of a page. `Audit` checks whether the rules allowed the request."""
        kind = event["event"]
        if kind not in (*_GETS, *_REFUSALS) or (url := _spelt(event["url"])) not in self._lines:
            return
        page = url, event.get("run", "")
        has_answer = event.get("status", True) or event.get("within_page")
        if kind in _REFUSALS:
            self._refused.add(page)
        elif has_answer and not event.get("bypass"):
            self._got.add(page)
            if kind == "request":
                self._fetched.add(url)

    def problems(self) -> Iterator[Problem]:
        """Several runs may get a page, and one that could use it is enough."""
        yield from self._unread
        kept = {url for url, _ in self._got - self._refused} & self._fetched
        refused = {url for url, _ in self._refused}
        for url, line in self._lines.items():
            if url not in kept:
                why = _WAS_REFUSED if url in refused else "was not fetched under any rules"
                yield Problem(self._feed, line, f"{url} {why}")


def _spelt(url: str) -> str:
    return safe_url_string(without_credentials(url).partition("#")[0])
