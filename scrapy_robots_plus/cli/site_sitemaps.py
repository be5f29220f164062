"""The URLs in a source of `plan`'s, whose sitemaps are fetched as politely as pages."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryFile
from typing import IO
from urllib.parse import urljoin

import requests
from tqdm import tqdm

from ..client import RobotsClient
from ..client.download import login_in
from ..robotstxt.paths import path_of
from ..urls import Site, http_site_of, is_private, require_site, without_password
from .arguments import is_a_list, urls_in
from .lines import lines_of, opened, unpacked
from .sitemaps import MAX_BYTES, TOO_LARGE, looks_like_xml
from .terminal import CommandError, complain
from .url_lists import WHOLE_LINE, Listed, cleaned

MAX_SITEMAPS = 1000
TIMEOUT_SECONDS = 60


class Sources:
    def __init__(self, client: RobotsClient, session: requests.Session, column: str | None) -> None:
        self.has_unread = False  # Nothing could be read of one of the sources.
        self.is_partial = False  # Something could not be read, or was past a limit.
        self._client, self._session, self._column = client, client.protect(session), column
        self._seen: set[str] = set()
        self._logins: dict[Site, dict[str, str]] = {}  # The header for a login in a typed URL.
        self._has_failed = False  # A sitemap of the current source has failed.

    def urls_of(self, typed: str) -> Iterator[Listed]:
        sitemaps: deque[str] = deque()
        is_list, has_a_url, self._has_failed = is_a_list(typed), False, False
        with self._going_on_after_errors(is_source=True):
            if is_list:
                with opened(typed) as file:
                    yield from urls_in(file, typed, self._column, sitemaps.append)
            else:
                sitemaps += self._sitemaps_of(cleaned(typed))
        if not sitemaps:
            return
        is_local = is_list or is_private(require_site(cleaned(typed)).host)
        for url in self._with_progress(sitemaps):
            is_typed = not is_list and url == cleaned(typed)
            with (
                self._going_on_after_errors(is_typed, url),
                self._fetched(url, is_local) as (file, base),
            ):
                # A text sitemap has a URL on each line, but the user may have typed a table's URL.
                for listed in _read(file, base, sitemaps, self._column if is_typed else WHOLE_LINE):
                    has_a_url = True
                    yield listed
        self.has_unread |= not has_a_url and self._has_failed

    def _sitemaps_of(self, url: str) -> list[str]:
        if (site := http_site_of(url)) is None:
            raise CommandError(f"{without_password(url)} is no site, and there is no such file")
        self._logins[site] = login_in(url)
        if path_of(url) not in ("/", "/robots.txt"):
            return [url]
        listed = list(self._client.fetch(url).sitemaps) or ["/sitemap.xml"]
        return [one if "://" in one else urljoin(site.origin, one) for one in listed]

    def _with_progress(self, sitemaps: deque[str]) -> Iterator[str]:
        with tqdm(unit=" sitemaps", leave=False, disable=None) as bar:
            while sitemaps and bar.n < MAX_SITEMAPS:
                if (url := sitemaps.popleft()) not in self._seen:
                    self._seen.add(url)
                    bar.total = bar.n + 1 + len(sitemaps)
                    yield url
                    bar.n += 1
                    bar.refresh()
        if sitemaps:
            self.is_partial = True
            complain(
                f"only {MAX_SITEMAPS:,} sitemaps of a source are read, so {len(sitemaps):,} are not"
            )

    @contextmanager
    def _fetched(self, url: str, is_local: bool) -> Iterator[tuple[IO[bytes], str]]:
        """A sitemap's content, and its URL after any redirect."""
        name, site = without_password(url), require_site(url)
        get = partial(self._session.get, headers=self._logins.get(site), timeout=TIMEOUT_SECONDS)
        if is_private(site.host) and not is_local:
            raise CommandError(f"{name} is a private address, which a public site may not list")
        with TemporaryFile() as sent, TemporaryFile() as plain:
            with get(url, stream=True) as response:
                if not response.ok:
                    raise CommandError(f"{name} answered {response.status_code}, and is no sitemap")
                # After an error, use the part that did arrive. Only the last chunk is lost.
                with self._going_on_after_errors(is_source=False, url=url):
                    _copy(response.iter_content(512), sent, name)
            with self._going_on_after_errors(is_source=False), unpacked(sent, name) as content:
                _copy(iter(partial(content.read1, 65536), b""), plain, name)  # type: ignore[attr-defined]
            yield plain, response.url

    @contextmanager
    def _going_on_after_errors(self, is_source: bool, url: str = "") -> Iterator[None]:
        try:
            yield
        except (CommandError, OSError, ValueError) as error:
            self._has_failed, self.has_unread = True, self.has_unread or is_source
            self.is_partial = True
            name, message = without_password(url), str(error)
            complain(message if name in message else f"{name}: {message}")


def _read(file: IO[bytes], url: str, sitemaps: deque[str], column: str | None) -> Iterator[Listed]:
    name, known, has_a_url = without_password(url), len(sitemaps), False
    has_an_entry = False
    for listed in urls_in(file, name, column, sitemaps.append, url):
        has_an_entry = True
        has_a_url |= http_site_of(listed.url) is not None
        if has_a_url or len(sitemaps) > known:
            yield listed
    if has_a_url or len(sitemaps) > known:
        return
    with unpacked(file, name) as content:
        # An XML sitemap may be empty. XML of any other kind has been refused by now.
        if has_an_entry or not looks_like_xml(lines_of(content, name)):
            raise CommandError(f"{name} lists no URL, and so is no sitemap")


def _copy(chunks: Iterator[bytes], file: IO[bytes], name: str) -> None:
    for chunk in chunks:
        if file.tell() + len(chunk) > MAX_BYTES:
            raise CommandError(f"{name} {TOO_LARGE}, so its end is not read")
        file.write(chunk)
