"""The requests that a job cannot pickle, such as those with an ItemLoader or a lambda.

Scrapy's scheduler keeps them in memory. Until they are done, the job has a copy of the stored page
that led to them, and does not note them as seen. The next run gets them from that page again.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler

from ...crawl.common.messages import copy_for_scheduler, is_safe_to_repeat
from ...crawl.common.pages import current_page
from ...crawl.compat import hooks
from . import patches
from .job import Job
from .seen_file import SeenFile

logger = logging.getLogger(__name__)

# The value names its URL, since spiders copy meta to other requests.
REPEATS = "robots_plus_repeats"
# Runs that are too short to get past such a page would otherwise repeat it for ever.
MOST_REPEATS = 3


@dataclass(eq=False, slots=True)
class _Step:
    """A stored page, or a request in memory. It ends once the steps that came of it have ended."""

    parent: "_Step | None" = None
    may_be_repeated: bool = False  # A safe way leads to it from a stored page, and on from it.
    fingerprint: bytes = b""  # Until the step ends, this is kept out of requests.seen.
    unfinished: int = 1  # The request itself counts too.


class Unpicklable:
    def __init__(
        self, crawler: Crawler, job: Job, claims: Mapping[Request, int], seen: SeenFile
    ) -> None:
        self._job, self._claims, self._seen = job, claims, seen
        self._steps: WeakKeyDictionary[Request, _Step] = WeakKeyDictionary()
        self._copies: dict[_Step, int] = {}  # The id of each page's copy in the job.
        self._held: dict[Request, _Step] = {}  # The finished requests whose items wait for a feed.
        self._about_to_queue: tuple[Request | None, Request | None] = None, None
        patches.before_scheduling(hooks.engine_of(crawler), self._note_source)

    @contextmanager
    def pushing(self, request: Request) -> Iterator[None]:
        """Wrap the storing of a request, which raises ValueError if it cannot be pickled."""
        fingerprint = self._seen.take_latest()
        if not is_safe_to_repeat(request):
            self._never_repeat(self._step_of(self._source_of(request)))
        try:
            yield
        except ValueError:
            self._add(request, fingerprint)
            raise
        self._seen.add(fingerprint)

    def finished(self, request: Request, waits_for_feed: bool) -> None:
        """Call this while a stored request is still claimed."""
        step = self._steps.get(request)
        if not (step and step.unfinished):
            return
        is_stored = request in self._claims
        if is_stored and step.may_be_repeated and step.unfinished > 1:
            self._store_copy(step, self._job.load(self._claims[request]))
        if waits_for_feed and not is_stored and request not in self._held:
            self._held[request] = step
        else:
            self._count_down(step)

    def items_stored(self, request: Request) -> None:
        self._count_down(self._held.pop(request, None))

    def close(self, has_feed_failed: bool) -> None:
        if not has_feed_failed:  # Scrapy is about to store the last batches.
            for request in list(self._held):
                self.items_stored(request)
        for id in self._copies.values():
            self._job.keep(id)
        if self._copies:
            logger.warning(
                "To get back requests that cannot be pickled, the next run repeats the way to "
                "them from %d stored pages. The items on that way will come twice.",
                len(self._copies),
            )

    def _note_source(self, request: Request, source: Request | None) -> None:
        self._about_to_queue = request, source

    def _source_of(self, request: Request) -> Request | None:
        noted, source = self._about_to_queue
        # A request that was not noted has been given to `engine.crawl`.
        return source if noted is request else getattr(current_page(), "request", None)

    def _step_of(self, request: Request | None) -> _Step | None:
        step = self._steps.get(request) if request else None
        if step and step.unfinished:
            return step
        if request and request in self._claims:
            self._steps[request] = step = _Step(may_be_repeated=is_safe_to_repeat(request))
            return step
        return None

    def _add(self, request: Request, fingerprint: bytes) -> None:
        source = self._source_of(request)
        if step := self._step_of(request):  # A middleware has returned the very same request.
            step.unfinished += 1
            step.fingerprint += fingerprint
            return
        self._steps[request] = step = _Step(fingerprint=fingerprint)
        if source and (parent := self._step_of(source)):
            # Even without a stored page, start() may yield a request again that is not yet seen.
            is_safe_retry = request.url == source.url and is_safe_to_repeat(source)
            if parent.may_be_repeated or (is_safe_retry and is_safe_to_repeat(request)):
                step.parent, step.may_be_repeated = parent, parent.may_be_repeated
                parent.unfinished += 1

    def _store_copy(self, step: _Step, page: Request) -> None:
        url, repeats = page.meta.get(REPEATS, (page.url, 0))
        repeats = repeats if url == page.url else 0
        if repeats < MOST_REPEATS and step not in self._copies:
            page.meta[REPEATS] = page.url, repeats + 1
            self._copies[step] = self._job.store(copy_for_scheduler(page))

    def _count_down(self, step: _Step | None) -> None:
        while step:
            step.unfinished -= 1
            if step.unfinished:
                return
            self._release(step)
            step = step.parent

    def _never_repeat(self, step: _Step | None) -> None:
        """Fetching the way to a POST again could send that twice, with a new token."""
        while step and (step.may_be_repeated or step.fingerprint):
            self._release(step)
            step = step.parent

    def _release(self, step: _Step) -> None:
        self._seen.add(step.fingerprint)
        step.fingerprint, step.may_be_repeated = b"", False
        if step in self._copies:
            self._job.file.remove(self._copies.pop(step))
