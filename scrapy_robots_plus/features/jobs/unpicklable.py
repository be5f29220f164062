"""Gets back the requests that a job cannot pickle, such as those with an ItemLoader or a lambda.

Scrapy's scheduler keeps them in memory, so a stop or a kill loses them. The job therefore stores a
copy of the page that led to them, which lists them. The next run fetches that page again, and of
all that it yields, keeps only what is listed. No item and no other request comes twice.
"""

import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler

from ...crawl.common.messages import is_safe_to_repeat
from ...crawl.common.pages import current_page
from ...crawl.compat import hooks
from ...crawl.compat.patches import around
from . import patches
from .job import Job

logger = logging.getLogger(__name__)

LISTED = "robots_plus_listed"
THE_PAGE = b""  # The key of the stored page itself.
MOST_LISTED = 10_000  # The list is written anew at each commit.
# Runs that are too short to get past the repeated pages would otherwise go on for ever.
MOST_STALLED_RUNS = 3


@dataclass(eq=False, slots=True)
class _Page:
    """A stored request, with the requests in memory that have come of it."""

    pickled: bytes
    is_safe_to_repeat: bool
    stalled_runs: int  # The earlier runs in a row that got nothing new from it.
    listed: dict[bytes, bool]  # The key of each unfinished step, and whether its callback has run.
    id_of_copy: int | None = None


@dataclass(eq=False, slots=True)
class _Step:
    """A request with its retries and redirects. It ends once its children have ended too."""

    page: _Page
    parent: "_Step | None"
    key: bytes
    tries: int = 1  # Those that are queued or under way.
    children: int = 0
    yielded: Counter[bytes] = field(default_factory=Counter)

    @property
    def has_been_parsed(self) -> bool:
        return self.page.listed.get(self.key, False)

    def key_of_child(self, fingerprint: bytes) -> bytes:
        """Equal requests may carry different loaders, so each gets a key of its own."""
        self.yielded[fingerprint] += 1
        number = str(self.yielded[fingerprint]).encode()
        return blake2b(self.key + fingerprint + number, digest_size=16).digest()


class RequestsInMemory:
    def __init__(self, crawler: Crawler, job: Job, claims: Mapping[Request, int]) -> None:
        self._crawler, self._job, self._claims = crawler, job, claims
        self._steps: WeakKeyDictionary[Request, _Step] = WeakKeyDictionary()
        self._changed: set[_Page] = set()
        self._copied: set[_Page] = set()
        self._held: dict[Request, _Step] = {}  # The finished requests whose items wait for a feed.
        # The request that is about to be queued, its source, and whether it is a retry or redirect.
        self._next: tuple[object, Request | None, bool] = None, None, False
        self._next_key: bytes | None = None
        engine = hooks.engine_of(crawler)
        patches.before_scheduling(engine, self._yielded, self._tried_again)
        around(engine, "download_async", self._download)

    def claimed(self, request: Request) -> None:
        """The list is taken out of the meta, which spiders copy to other requests."""
        if LISTED in request.meta:
            self._new_page(request, *request.meta.pop(LISTED))

    def add(self, request: Request) -> None:
        """The job could not store this request."""
        noted, source, is_another_try = self._next
        if noted is not request or source is None or not (step := self._step_of(source)):
            return
        request.meta.pop(LISTED, None)
        listed = step.page.listed
        is_new_child = not (is_another_try or self._step_under_way(request))
        if is_another_try and request.method == source.method:
            step.tries += 1
            self._steps[request] = step
        elif is_new_child and is_safe_to_repeat(source) and len(listed) < MOST_LISTED:
            key = self._next_key or step.key_of_child(self._fingerprint(request))
            listed.setdefault(key, False)
            step.children += 1
            self._steps[request] = _Step(step.page, step, key)
        self._changed.add(step.page)

    def finished(self, request: Request, waits_for_feed: bool) -> None:
        if step := self._step_under_way(request):
            # The job itself holds a stored request whose items wait.
            if waits_for_feed and request not in self._claims and request not in self._held:
                self._held[request] = step
            else:
                self._end_try(step)

    def items_stored(self, request: Request) -> None:
        if step := self._held.pop(request, None):
            self._end_try(step)

    def write_copies(self) -> None:
        """Call this before each commit."""
        while self._changed:
            page = self._changed.pop()
            if page.id_of_copy:
                self._job.file.remove(page.id_of_copy)
                self._copied.remove(page)
            page.id_of_copy = None
            if page.listed and page.is_safe_to_repeat and page.stalled_runs < MOST_STALLED_RUNS:
                with suppress(Exception):  # Unpickling can raise anything.
                    copy = self._job.rebuild(page.pickled).replace(dont_filter=True)
                    copy.meta.pop("is_start_request", None)  # It must not stand in for a new one.
                    copy.meta[LISTED] = page.stalled_runs + 1, page.listed
                    page.id_of_copy = self._job.store(copy)
                    self._copied.add(page)

    def close(self, has_feed_failed: bool) -> None:
        if not has_feed_failed:  # Scrapy is about to store the last batches.
            for request in list(self._held):
                self.items_stored(request)
        self.write_copies()
        for id in sorted(page.id_of_copy or 0 for page in self._copied):
            self._job.keep(id)
        if self._copied:
            logger.info(
                "The next run fetches %d pages again, for their requests that cannot be pickled.",
                sum(sum(page.listed.values()) for page in self._copied),
            )

    def _yielded(self, output: Any, source: Request | None) -> Any:
        """What Scrapy gets in place of a callback's output. It ignores None."""
        step, key = self._step_under_way(source), None
        if step and isinstance(output, Request):
            key = step.key_of_child(self._fingerprint(output))
        self._next, self._next_key = (output, source, False), key
        if step and key in step.page.listed:
            output.dont_filter = True  # An earlier run has noted it as seen, and its redirects too.
            return output
        return None if step and step.has_been_parsed else output

    def _tried_again(self, request: Request, source: Request) -> None:
        self._next = request, source, True
        step = self._step_under_way(source)
        if step and step.key == THE_PAGE:
            request.meta[LISTED] = step.page.stalled_runs, step.page.listed

    def _download(self, download: hooks.Send, request: Request) -> Any:
        """A callback that awaits a POST would send it again."""
        source = None if is_safe_to_repeat(request) else getattr(current_page(), "request", None)
        if source and (step := self._step_of(source)):
            step.page.is_safe_to_repeat = False
            self._changed.add(step.page)
        return download(request)

    def _step_under_way(self, request: Request | None) -> _Step | None:
        step = self._steps.get(request) if request else None
        return step if step and step.tries else None

    def _step_of(self, request: Request) -> _Step | None:
        step = self._step_under_way(request)
        is_new_page = step is None and request in self._claims
        return self._new_page(request, 0, {THE_PAGE: False}) if is_new_page else step

    def _new_page(self, request: Request, stalled_runs: int, listed: dict[bytes, bool]) -> _Step:
        pickled = self._job.file.read(self._claims[request])
        page = _Page(pickled, is_safe_to_repeat(request), stalled_runs, listed)
        self._steps[request] = step = _Step(page, None, THE_PAGE)
        return step

    def _end_try(self, tried: _Step) -> None:
        tried.tries -= 1
        if tried.tries:
            return
        page = tried.page
        self._changed.add(page)
        if not tried.has_been_parsed:
            page.listed[tried.key], page.stalled_runs = True, 0
        tried.yielded.clear()
        step: _Step | None = tried
        while step and not (step.tries or step.children):
            page.listed.pop(step.key, None)
            if step := step.parent:
                step.children -= 1
            else:
                page.listed.clear()  # The page no longer yields what is left.

    def _fingerprint(self, request: Request) -> bytes:
        assert self._crawler.request_fingerprinter
        return self._crawler.request_fingerprinter.fingerprint(request)
